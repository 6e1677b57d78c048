//! What each op's operands and results must be.

use super::fault::{Result, require};
use crate::{
    element::Element,
    graph::{BlockId, Fold, Graph, Node, Op, Reduction, Type, Update, Value},
    scalar_op::ScalarOp,
};
use manifest::native::Work;

pub fn check(graph: &Graph, node: &Node) -> Result {
    let (operands, results) = (types(graph, &node.operands), types(graph, &node.results));
    let suits = match (&node.op, &operands[..], &results[..]) {
        (Op::Scalar(_), [], [result]) => result.shape.is_empty(),
        (Op::Constant(index), [], [result]) => graph.constants[*index].len() == result.bytes(),
        (Op::Undefined, [], [_]) => true,
        (Op::Iota, [], [result]) => result.shape.len() == 1 && !result.element.is_float(),
        (Op::Elementwise(op), _, [result]) => {
            let elements = Vec::from_iter(operands.iter().map(|operand| operand.element));
            operands.iter().all(|operand| operand.shape == result.shape) && takes(*op, &elements, result.element)
        }
        (Op::View(view), [operand], [result]) => {
            operand.element == result.element
                && view.steps.len() == result.shape.len()
                && view.steps.iter().chain([&view.origin]).all(|index| index.len() == operand.shape.len())
        }
        (Op::Reshape, [operand], [result]) => operand.element == result.element && operand.count() == result.count(),
        (Op::Concatenate(axis), pieces, [result]) => are_pieces_of(pieces, *axis, result),
        (Op::Take(strides), [array, offsets], [result]) => {
            array.element == result.element && is_offsets(offsets, &result.shape, strides)
        }
        (Op::Reduce { .. }, ..) => node.as_reduction().is_some_and(|it| is_reduction(graph, it, node)),
        (Op::Update { .. }, ..) => node.as_update().is_some_and(|it| is_update(graph, it, node)),
        (Op::Reinterpret, [operand], [result]) => operand.bytes() == result.bytes(),
        (Op::Barrier | Op::Private, [operand], [result]) => operand == result,
        (Op::Call(call), ..) => is_call(&graph.calls[*call], &operands, &results),
        (Op::While(body), ..) => operands == results && has_signature(graph, *body, &results, &results),
        (Op::Exit, [goes_on], []) => **goes_on == Type::new(Element::Bool, &[]),
        (Op::Case(branches), [index], _) => {
            **index == Type::new(Element::I32, &[])
                && !branches.is_empty()
                && branches.iter().all(|branch| has_signature(graph, *branch, &[], &results))
        }
        _ => false,
    };
    require(suits, "the operands and results do not suit the op")
}

fn types<'a>(graph: &'a Graph, values: &[Value]) -> Vec<&'a Type> {
    values.iter().map(|value| &graph[*value]).collect()
}

fn has_signature(graph: &Graph, block: BlockId, parameters: &[&Type], yields: &[&Type]) -> bool {
    types(graph, &graph[block].parameters) == parameters && types(graph, &graph[block].yields) == yields
}

fn takes(op: ScalarOp, operands: &[Element], result: Element) -> bool {
    use ScalarOp::*;
    let are_like_result = |count: usize| operands.len() == count && operands.iter().all(|operand| *operand == result);
    match op {
        Bitcast => matches!(operands, [from] if from.bits() == result.bits()),
        Convert => operands.len() == 1 && result != Element::Bool,
        Compare(_) => matches!(operands, [left, right] if left == right) && result == Element::Bool,
        IsFinite => matches!(operands, [only] if only.is_float()) && result == Element::Bool,
        Select => operands == [Element::Bool, result, result],
        Abs | Negate | Sign => are_like_result(1),
        Add | Divide | Maximum | Minimum | Multiply | Remainder | Subtract => are_like_result(2),
        CountLeadingZeros | Not | Popcnt => are_like_result(1) && !result.is_float(),
        And | Or | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical | Xor => {
            are_like_result(2) && !result.is_float()
        }
        Cbrt
        | Ceil
        | Cosine
        | Digamma
        | Exponential
        | ExponentialMinusOne
        | Floor
        | Lgamma
        | Log
        | LogPlusOne
        | Logistic
        | ReducePrecision { .. }
        | RoundNearestAfz
        | RoundNearestEven
        | Rsqrt
        | Sine
        | Sqrt
        | Tan
        | Tanh => are_like_result(1) && result.is_float(),
        Atan2 | CopySign | Power => are_like_result(2) && result.is_float(),
        MultiplyAdd => are_like_result(3) && result.is_float(),
    }
}

fn are_pieces_of(pieces: &[&Type], axis: usize, whole: &Type) -> bool {
    let fits = |piece: &&Type| {
        piece.element == whole.element
            && piece.shape.len() == whole.shape.len()
            && (0..whole.shape.len()).all(|other| other == axis || piece.shape[other] == whole.shape[other])
    };
    axis < whole.shape.len()
        && pieces.iter().all(fits)
        && pieces.iter().map(|piece| piece.shape[axis]).sum::<usize>() == whole.shape[axis]
}

fn is_offsets(offsets: &Type, shape: &[usize], strides: &[i64]) -> bool {
    [Element::I32, Element::I64].contains(&offsets.element) && *offsets.shape == *shape && strides.len() == shape.len()
}

fn is_reduction(graph: &Graph, Reduction { inputs, starts, axes, fold, parts }: Reduction, node: &Node) -> bool {
    let Some(whole) = inputs.first().map(|input| &graph[*input].shape) else { return false };
    let kept = (0..whole.len()).filter(|axis| !axes.contains(axis)).map(|axis| whole[axis]);
    let shape = Vec::from_iter((parts > 1).then_some(parts).into_iter().chain(kept));
    let agree = |((&input, &start), &result): ((&Value, &Value), &Value)| {
        let element = graph[input].element;
        graph[input].shape == *whole
            && graph[start] == Type::new(element, &[])
            && graph[result] == Type::new(element, &shape)
    };
    axes.is_sorted_by(|a, b| a < b)
        && axes.iter().all(|axis| *axis < whole.len())
        && inputs.iter().zip(starts).zip(&node.results).all(agree)
        && (parts == 1 || matches!(fold, Fold::Plain(_)))
        && is_fold(graph, fold, node)
}

fn is_update(graph: &Graph, update: Update, node: &Node) -> bool {
    let shape = &graph[update.offsets].shape;
    let agree = |(array, update): (&Value, &Value)| graph[*update] == Type::new(graph[*array].element, shape);
    types(graph, update.arrays) == types(graph, &node.results)
        && update.arrays.windows(2).all(|pair| graph[pair[0]].shape == graph[pair[1]].shape)
        && update.arrays.iter().zip(update.updates).all(agree)
        && is_offsets(&graph[update.offsets], shape, update.strides)
        && graph[update.is_inside] == Type::new(Element::Bool, shape)
        && update.fold.is_none_or(|fold| is_fold(graph, fold, node))
}

/// What its block takes from outside must be among the node's operands.
fn is_fold(graph: &Graph, fold: &Fold, node: &Node) -> bool {
    let scalars = Vec::from_iter(node.results.iter().map(|result| Type::new(graph[*result].element, &[])));
    let block = match fold {
        Fold::Plain(ops) => {
            let has_identity = |(op, scalar): (&ScalarOp, &Type)| op.identity(scalar.element.widened()).is_some();
            return ops.len() == scalars.len() && ops.iter().zip(&scalars).all(has_identity);
        }
        Fold::Ordered(block) | Fold::Selection { block, .. } => *block,
    };
    let (scalars, nodes) = (Vec::from_iter(&scalars), || graph[block].nodes.iter().map(|inner| &graph[*inner]));
    let is_known = |value: &Value| graph.depth(*value) > graph.depth(node.results[0]) || node.operands.contains(value);
    has_signature(graph, block, &scalars.repeat(2), &scalars)
        && nodes().all(|inner| matches!(inner.op, Op::Elementwise(_)) && graph[inner.results[0]].shape.is_empty())
        && nodes().flat_map(|inner| &inner.operands).chain(&graph[block].yields).all(is_known)
}

/// The runtime takes the sizes from the work.
fn is_call(work: &Work, operands: &[&Type], results: &[&Type]) -> bool {
    let sizes = || operands.iter().chain(results).map(|it| it.bytes());
    match (work, operands, results) {
        (Work::Kernel(call), ..) => sizes().eq(call.operands.iter().chain(&call.results).map(|it| it.bytes())),
        (Work::Tiles(tiles), ..) => sizes().eq(tiles.portions().map(|portion| tiles.bytes_in_all(portion))),
        (Work::Exchange(it), [sent, ..], [received]) => {
            [sent.bytes(), received.bytes()] == it.counts.map(|count| count * it.scalar.bytes())
        }
        (Work::ScatterSum { scalar, elements, terms }, ..) => {
            let [array, given] = [elements, terms].map(|count| count * scalar.bytes());
            sizes().eq([array, terms * size_of::<i32>(), given, array])
        }
        (Work::Foreign { aliases, .. }, ..) => aliases.iter().all(|&[operand, result]| {
            operands.get(operand).zip(results.get(result)).is_some_and(|(from, to)| from.bytes() == to.bytes())
        }),
        (Work::ReplicaId | Work::PartitionId, [], [id]) => id.bytes() == size_of::<i32>(),
        (Work::Seed, [], [seed]) => seed.bytes() == size_of::<[u64; 2]>(),
        (Work::IsRoot { .. }, [_], [_]) | (Work::Read { .. }, [], [_]) | (Work::Write { .. }, [_], []) => true,
        _ => false,
    }
}
