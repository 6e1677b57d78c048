//! For each op: what a tile of its results needs of its operands.

use super::facts::Facts;
use crate::{
    analysis::as_scatter_sum,
    graph::{Fold, Graph, Node, Op, Value},
    scalar_op::ScalarOp,
    view::{View, strides},
};
use manifest::{Kernel, KernelCall, Loop, native::Work};

/// The axis of a value that is divided into equal stretches, one for each member. With `None`, a tile needs it whole.
pub type Cut = Option<usize>;

/// Bounds the search through an offset's sum.
const MOST_TERMS: usize = 16;

/// How a computed offset stands to the cut axis of its array.
#[derive(Clone, Copy, PartialEq)]
pub enum Offsets {
    /// It moves only along later axes, so it is the same in a tile.
    Inner,
    /// It moves only along earlier ones, so it shrinks with the tile.
    Outer,
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub graph: &'a Graph,
    pub facts: &'a Facts,
    pub members: usize,
}

pub fn kernel_of<'a>(graph: &'a Graph, node: &Node) -> Option<&'a KernelCall> {
    if let Some(Work::Kernel(call)) = graph.work(node) { Some(call) } else { None }
}

/// The call on a part of its tensors. `part` gives the length of an axis that is cut.
pub fn shortened(call: &KernelCall, (cuts, cut): (&[Cut], Cut), part: impl Fn(usize) -> usize) -> KernelCall {
    let mut call = call.clone();
    let results = call.results.iter_mut().map(|tensor| (tensor, cut));
    for (tensor, cut) in call.operands.iter_mut().zip(cuts.iter().copied()).chain(results) {
        cut.and_then(|axis| tensor.shape[axis].as_mut()).into_iter().for_each(|length| *length = part(*length));
    }
    call
}

/// The first `count` operands are cut along `axis`.
fn first(node: &Node, count: usize, axis: usize) -> Vec<Cut> {
    (0..node.operands.len()).map(|position| (position < count).then_some(axis)).collect()
}

impl Batch<'_> {
    /// Those along which it could be cut.
    pub fn axes(self, value: Value) -> impl Iterator<Item = usize> {
        let shape = &self.graph[value].shape;
        (0..shape.len()).filter(move |axis| !shape.contains(&0) && shape[*axis].is_multiple_of(self.members))
    }

    pub fn can_cut(self, value: Value, cut: Cut) -> bool {
        cut.is_none_or(|axis| self.axes(value).any(|it| it == axis))
    }

    /// `None` if the results mix members. A gather reads the arrays that `is_outside` where they are.
    pub fn operand_cuts(self, node: &Node, cut: Cut, is_outside: impl Fn(Value) -> bool) -> Option<Vec<Cut>> {
        let (graph, all) = (self.graph, node.operands.len());
        let Some(axis) = cut else {
            return (!matches!(node.op, Op::Call(_)) || kernel_of(graph, node).is_some()).then(|| vec![None; all]);
        };
        node.results.iter().all(|result| self.can_cut(*result, cut)).then_some(())?;
        let shape = &graph[node.results[0]].shape;
        match &node.op {
            Op::Iota | Op::Undefined | Op::Elementwise(_) | Op::Barrier | Op::Private => Some(first(node, all, axis)),
            Op::Concatenate(along) => (*along != axis).then(|| first(node, all, axis)),
            Op::View(view) => self.through_view(view, &graph[node.operands[0]].shape, shape, axis).map(|it| vec![it]),
            Op::Reshape | Op::Reinterpret => {
                let (rows, from) = (shape[..axis].iter().product::<usize>(), &graph[node.operands[0]].shape);
                let same = self.axes(node.operands[0]).find(|it| from[..*it].iter().product::<usize>() == rows)?;
                Some(vec![Some(same)])
            }
            Op::Take(apart) => {
                let (array, offsets) = (node.operands[0], node.operands[1]);
                let in_step = self.axes(array).find(|it| self.runs_along(array, *it, offsets, apart) == Some(axis));
                Some(vec![in_step.filter(|_| !is_outside(array)), cut])
            }
            Op::Reduce { axes, parts: 1, .. } => {
                let kept = (0..graph[node.operands[0]].shape.len()).filter(|it| !axes.contains(it)).nth(axis)?;
                Some(first(node, node.results.len(), kept))
            }
            Op::Update { .. } => {
                let (update, count) = (node.as_update()?, node.results.len());
                let own = self.runs_along(update.arrays[0], axis, update.offsets, update.strides)?;
                let mut cuts = first(node, 2 * count + 2, own);
                cuts[..count].fill(cut);
                Some(cuts)
            }
            Op::Call(_) => self.through_kernel(node, kernel_of(graph, node)?, axis),
            _ => None,
        }
    }

    /// Each way in which the node folds the members away, so that the tiles can each fold their own.
    pub fn partial_cuts(self, node: &Node) -> Vec<Vec<Cut>> {
        let graph = self.graph;
        // Workers share a large scatter better than by a copy of its array for each tile.
        if self.partial_fold(node).is_none() || as_scatter_sum(graph, node).is_some() {
            return Vec::new();
        }
        if let Some(reduction) = node.as_reduction() {
            let folded = self.axes(reduction.inputs[0]).filter(|axis| reduction.axes.contains(axis));
            return folded.map(|axis| first(node, 1, axis)).collect();
        }
        if let Some(update) = node.as_update() {
            let listed = self.axes(update.offsets).filter(|axis| update.strides[*axis] == 0);
            return listed.map(|axis| vec![None, Some(axis), Some(axis), Some(axis)]).collect();
        }
        let Some(KernelCall { kernel: Kernel::Product(loops), .. }) = kernel_of(graph, node) else { return Vec::new() };
        let is_term = |it: &&Loop| it.result.is_none() && it.left.is_some();
        loops.iter().filter(is_term).filter_map(|it| self.along_loop(node, loops, it)).collect()
    }

    /// The op that folds the tiles' partial results.
    pub fn partial_fold(self, node: &Node) -> Option<ScalarOp> {
        let op = match (node.fold(), kernel_of(self.graph, node).map(|call| &call.kernel)) {
            (Some(Fold::Plain(ops)), _) if ops.len() == 1 => ops[0],
            (_, Some(Kernel::Product(_))) => ScalarOp::Add,
            _ => return None,
        };
        op.identity(self.graph[node.results[0]].element).map(|_| op)
    }

    fn through_view(self, view: &View, from: &[usize], to: &[usize], axis: usize) -> Option<Cut> {
        let step = &view.steps[axis];
        let Some(moved) = step.iter().position(|far| *far != 0) else { return Some(None) };
        let (own, theirs) = (to[axis] / self.members, (from[moved] / self.members) as i64);
        let mut one_member = to.to_vec();
        one_member[axis] = own;
        let (least, greatest) = view.reach(moved, &one_member);
        let stays_in_its_member = from[moved].is_multiple_of(self.members)
            && step[moved + 1..].iter().all(|far| *far == 0)
            && step[moved] * own as i64 == theirs
            && least >= 0
            && greatest < theirs;
        stays_in_its_member.then_some(Some(moved))
    }

    /// The axis of a gather's or an update's index that runs along all of the array's `axis`, if nothing else does.
    fn runs_along(self, array: Value, axis: usize, offsets: Value, apart: &[i64]) -> Option<usize> {
        let (shape, lengths) = (&self.graph[array].shape, &self.graph[offsets].shape);
        let stride = strides(shape)[axis];
        let own = (0..apart.len()).find(|it| apart[*it] == stride && lengths[*it] == shape[axis])?;
        let leaves_it_alone =
            |other: usize| (0..stride).contains(&apart[other]) || apart[other] % (stride * shape[axis] as i64) == 0;
        ((0..apart.len()).all(|other| other == own || leaves_it_alone(other))).then_some(())?;
        self.offsets(array, axis, offsets).map(|_| own)
    }

    /// An offset is a sum of positions along the array's axes, each times that axis's stride.
    pub fn offsets(self, array: Value, axis: usize, offsets: Value) -> Option<Offsets> {
        let (graph, shape) = (self.graph, &self.graph[array].shape);
        let stride = i128::from(strides(shape)[axis]);
        if self.facts.ranges.known(offsets).is_some_and(|(least, greatest)| least >= 0 && greatest < stride) {
            return Some(Offsets::Inner);
        }
        // A term from across the edge of a tile could be a whole sum, and not one position.
        let (mut pending, mut factors, mut may_hide_terms) = (vec![offsets], Vec::new(), self.facts.is_tile);
        while let Some(term) = pending.pop().map(|term| graph.source(term)) {
            let parts = graph.definition(term).map(|node| (&node.op, &node.operands[..]));
            match (graph.integer(term), parts) {
                (Some(0), _) => {}
                (Some(known), _) => factors.push(known),
                (_, Some((Op::Elementwise(ScalarOp::Add), terms))) => pending.extend(terms),
                (_, Some((Op::Elementwise(ScalarOp::Multiply), &[_, by]))) => {
                    factors.push(graph.integer(by).unwrap_or(1))
                }
                _ => factors.push(1),
            }
            if let Some((Op::Private, _)) = parts {
                may_hide_terms = true;
            }
            (pending.len() + factors.len() <= MOST_TERMS).then_some(())?;
        }
        if !may_hide_terms && factors.iter().all(|factor| (0..stride).contains(factor)) {
            return Some(Offsets::Inner);
        }
        factors.iter().all(|factor| factor % (stride * shape[axis] as i128) == 0).then_some(Offsets::Outer)
    }

    fn through_kernel(self, node: &Node, call: &KernelCall, axis: usize) -> Option<Vec<Cut>> {
        let is_independent = match (&call.kernel, call.batch_axes) {
            (Kernel::Product(loops), _) => {
                return self.along_loop(node, loops, loops.iter().find(|it| it.result == Some(axis))?);
            }
            (Kernel::Scan { .. } | Kernel::Sort(_), Some(along)) => axis != along,
            (Kernel::Math(_) | Kernel::Fourier { .. } | Kernel::Linalg(_), Some(batch_axes)) => axis < batch_axes,
            _ => false,
        };
        // A complex tensor has one more axis here than in the call.
        let length = self.graph[node.results[0]].shape[axis];
        let tensors = node.operands.iter().chain(&node.results).zip(call.operands.iter().chain(&call.results));
        let mut lengths = tensors
            .map(|(value, it)| [self.graph[*value].shape.get(axis).copied(), *it.shape.get(axis).unwrap_or(&None)]);
        (is_independent && call.shared_operand.is_none() && lengths.all(|it| it == [Some(length); 2]))
            .then(|| first(node, node.operands.len(), axis))
    }

    /// The operands' axes in one of a product's loops, unless that is a convolution's.
    fn along_loop(self, node: &Node, loops: &[Loop], along: &Loop) -> Option<Vec<Cut>> {
        let tensors =
            [(node.operands[0], along.left), (node.operands[1], along.right), (node.results[0], along.result)];
        let lengths =
            Vec::from_iter(tensors.iter().filter_map(|(value, axis)| Some(self.graph[*value].shape[(*axis)?])));
        let is_alone = along.left.is_none() || loops.iter().filter(|it| it.left == along.left).count() == 1;
        let is_even = lengths.iter().all(|length| *length == lengths[0] && length.is_multiple_of(self.members));
        (is_alone && is_even && along.step == 1).then(|| vec![along.left, along.right])
    }
}
