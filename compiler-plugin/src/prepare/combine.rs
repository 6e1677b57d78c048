//! Makes one exchange of small, independent ones of the same kind, group and type.
//!
//! Reducers work element by element, so this changes no result's bits.

use crate::{
    ir::{Block, Builder, Op, Shaped, Size, SizedTensor, Tensor, ValueExt},
    placeholder::{Exchange, Placeholder, wire_scalar},
};
use manifest::{Kind, Manifest};
use melior::ir::Type;
use rustc_hash::FxHashSet;

/// Above this, copying a tensor in and out costs more than its own collective (docs/performance.md).
const MOST_BYTES: usize = 4096;
const MOST_MEMBERS: usize = 64;
/// Bounds the compile time in long blocks.
const MOST_STEPS_SEARCHED: usize = 2000;

/// An op of a block, or the exchanges that will be one.
struct Step<'c> {
    ops: Vec<Op<'c>>,
    /// The ids of values.
    uses: Vec<usize>,
    defines: Vec<usize>,
    /// Whether no exchange may be moved past it.
    is_barrier: bool,
    /// Of an exchange that can still join others.
    key: Option<Key<'c>>,
}

/// Exchanges with equal keys can be one.
#[derive(PartialEq)]
struct Key<'c> {
    exchange: Exchange,
    element: Type<'c>,
    root: Option<Root>,
}

#[derive(PartialEq)]
enum Root {
    Constant(i64),
    Value(usize),
}

/// The positions, from a first exchange on, of those that can join it, and of the steps among them that need a result.
struct Set {
    members: Vec<usize>,
    dependents: Vec<usize>,
}

pub fn merge_small_exchanges(module: Op, manifest: &Manifest) {
    let mut blocks = Vec::new();
    for block in module.walk().filter(|op| Exchange::of(*op).is_some()).map(Op::block) {
        if !blocks.contains(&block) {
            blocks.push(block);
        }
    }
    blocks.into_iter().for_each(|block| merge_in(block, manifest));
}

fn merge_in(block: Block, manifest: &Manifest) {
    let end = block.terminator();
    let mut steps = Vec::from_iter(block.ops().into_iter().filter(|op| *op != end).map(Step::of));
    let mut at = 0;
    while at < steps.len() {
        match gather(&steps[at..]) {
            Some(set) => bring_together(&mut steps, at, &set),
            None => at += 1,
        }
    }
    steps.iter().flat_map(|step| &step.ops).for_each(|op| op.move_before(end));
    steps.iter().filter(|step| step.ops.len() > 1).for_each(|step| merge(&step.ops, manifest));
}

impl<'c> Step<'c> {
    fn of(op: Op<'c>) -> Self {
        let is_stream =
            matches!(Placeholder::of(op), Some(Placeholder::HostRead { .. } | Placeholder::HostWrite { .. }));
        let runs_other_code =
            ["stablehlo.while", "stablehlo.if", "stablehlo.case", "func.call"].iter().any(|it| op.is(it));
        let is_barrier = is_stream || runs_other_code || op.flag("has_side_effect");
        let operands = if is_barrier { Vec::new() } else { op.walk().flat_map(Op::operands).collect() };
        let [uses, defines] = [operands, op.results()].map(|values| values.into_iter().map(ValueExt::id).collect());
        Self { ops: vec![op], uses, defines, is_barrier, key: Key::of(op) }
    }
}

impl<'c> Key<'c> {
    fn of(op: Op<'c>) -> Option<Self> {
        let exchange = Exchange::of(op)?;
        let (operand, result) = (Shaped::of(op.operand(0)), Shaped::of(op.result(0)));
        let (scalar, lanes) = wire_scalar(&operand, exchange.unsigned)?;
        let bytes = operand.element_count()?.max(result.element_count()?) * lanes * scalar.bytes();
        let root = exchange.root(op).map(|root| {
            let constant = op.definition_of(root).filter(|source| source.is("arith.constant"));
            constant.and_then(|it| it.integer("value")).map_or(Root::Value(root.id()), Root::Constant)
        });
        (bytes <= MOST_BYTES).then_some(Self { exchange, element: operand.element, root })
    }
}

fn gather(steps: &[Step]) -> Option<Set> {
    let key = steps[0].key.as_ref()?;
    let (mut members, mut dependents) = (vec![0], Vec::new());
    let mut pending = FxHashSet::from_iter(&steps[0].defines);
    for (position, step) in steps.iter().enumerate().skip(1).take(MOST_STEPS_SEARCHED) {
        if step.is_barrier || members.len() == MOST_MEMBERS {
            break;
        } else if step.uses.iter().any(|value| pending.contains(value)) {
            dependents.push(position);
        } else if step.key.as_ref() == Some(key) {
            members.push(position);
        } else {
            continue;
        }
        pending.extend(&step.defines);
    }
    (members.len() > 1).then_some(Set { members, dependents })
}

/// Makes the members one step, where the last of them is, and puts their dependents after it.
fn bring_together(steps: &mut Vec<Step>, first: usize, set: &Set) {
    let mut joined = Step { ops: Vec::new(), uses: Vec::new(), defines: Vec::new(), is_barrier: false, key: None };
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for (position, step) in steps.drain(first..=first + set.members[set.members.len() - 1]).enumerate() {
        if set.members.contains(&position) {
            joined.ops.extend(step.ops);
            joined.uses.extend(step.uses);
            joined.defines.extend(step.defines);
        } else if set.dependents.binary_search(&position).is_ok() {
            after.push(step);
        } else {
            before.push(step);
        }
    }
    steps.splice(first..first, before.into_iter().chain([joined]).chain(after));
}

/// The tensors lie side by side in a matrix, which has a row for each member where the exchange splits or joins.
fn merge<'c>(members: &[Op<'c>], manifest: &Manifest) {
    let (builder, exchange) = (Builder::before(members[0]), Exchange::of(members[0]).expect("it has a key"));
    let group_size =
        || manifest.groupings[exchange.grouping].common_size(manifest.grid).expect("its shapes are static");
    let (rows_sent, rows_received) = match exchange.kind {
        Kind::AllGather => (1, group_size()),
        Kind::ReduceScatter => (group_size(), 1),
        Kind::AllToAll => (group_size(), group_size()),
        _ => (1, 1),
    };
    let reshape = |tensor: Tensor<'c>, shape: &[usize]| {
        let sizes = Vec::from_iter(shape.iter().copied().map(Size::Static));
        builder.tensor(SizedTensor::of(builder, tensor.value).reshape(builder, &sizes).value)
    };
    let pieces =
        members.iter().map(|member| reshape(member.tensor(0), &[rows_sent, member.tensor(0).count() / rows_sent]));
    let pieces = Vec::from_iter(pieces);
    let packed = Tensor::concatenate(&pieces, 1);
    let (width, operands) =
        (packed.shape()[1], Vec::from_iter([packed.value].into_iter().chain(exchange.root(members[0]))));

    let combined = Placeholder::Exchange(Exchange { tensors: members.len(), ..exchange });
    let received = combined.insert(builder, &operands, &[packed.type_shaped(&[rows_received * width])]);
    let (received, mut start) = (reshape(builder.tensor(received.result(0)), &[rows_received, width]), 0);
    let results = pieces.iter().map(|piece| {
        let columns = received.slice(1, start..start + piece.shape()[1], 1);
        start += piece.shape()[1];
        reshape(columns, &[columns.count()])
    });
    for (member, result) in members.iter().zip(Vec::from_iter(results)) {
        member.replace_with(&[result.value]);
    }
}
