//! Computes a value's elements at an index, through all that is fused into it.
//!
//! An index is a whole tile: each coordinate is a sum of multiples of the loops' counters, plus a constant for each
//! lane. Views keep that form, so every load knows how its lanes lie.

use super::{
    arithmetic::apply,
    memory::{Array, Offsets, assemble},
    writer::{I32, I64, Lanes, Scalar, Writer},
};
use crate::{
    element::Element,
    graph::{Fold, Graph, Node, Op, Reduction, Value},
    scalar_op::ScalarOp,
    view::{View, strides},
};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Differences of positions along it still fit.
pub const LONGEST_AXIS_IN_I32: i64 = 1 << 30;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Coordinate {
    /// By counter.
    pub steps: Vec<i64>,
    pub lanes: Vec<i64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Index {
    pub axes: Vec<Coordinate>,
    pub lanes: usize,
    /// Whether some lanes may be outside the tensor. Nothing uses what those give.
    pub may_stray: bool,
}

/// Where a nest finds the values that are stored.
pub trait Leaves<'w> {
    fn has(&self, value: Value) -> bool;
    fn in_registers(&self, value: Value) -> Option<Lanes<'w>>;
    fn in_memory(&self, value: Value) -> Array<'w>;
}

pub struct Evaluator<'a, 'w> {
    pub graph: &'a Graph,
    pub writer: &'w Writer<'w>,
    pub leaves: &'a dyn Leaves<'w>,
    /// Each loop's position, and the greatest that it has.
    pub counters: Vec<(Lanes<'w>, i64)>,
    known: FxHashMap<(Value, Rc<Index>), Lanes<'w>>,
}

impl Index {
    pub fn of_scalar() -> Rc<Self> {
        Rc::new(Self { axes: Vec::new(), lanes: 1, may_stray: false })
    }

    /// The sum of its coordinates, each times a coefficient.
    fn combined(&self, coefficients: impl Iterator<Item = i64>, counters: usize) -> Coordinate {
        let mut sum = Coordinate { steps: vec![0; counters], lanes: vec![0; self.lanes] };
        for (axis, coefficient) in self.axes.iter().zip(coefficients).filter(|(_, it)| *it != 0) {
            sum.steps.iter_mut().zip(&axis.steps).for_each(|(sum, step)| *sum += coefficient * step);
            sum.lanes.iter_mut().zip(&axis.lanes).for_each(|(sum, lane)| *sum += coefficient * lane);
        }
        sum
    }

    /// With one lane, if all are alike.
    fn narrowed(mut self) -> Rc<Self> {
        if self.axes.iter().all(|axis| axis.lanes.iter().all(|lane| *lane == axis.lanes[0])) {
            self.axes.iter_mut().for_each(|axis| axis.lanes.truncate(1));
            self.lanes = 1;
        }
        Rc::new(self)
    }
}

impl<'a, 'w> Evaluator<'a, 'w> {
    pub fn new(graph: &'a Graph, writer: &'w Writer<'w>, leaves: &'a dyn Leaves<'w>) -> Self {
        Self { graph, writer, leaves, counters: Vec::new(), known: FxHashMap::default() }
    }

    /// Call this on leaving a block, whose values are then out of reach.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// The result has the index's lanes, or one that stands for all.
    pub fn element(&mut self, value: Value, index: &Rc<Index>) -> Lanes<'w> {
        let key = (value, index.clone());
        if let Some(known) = self.known.get(&key) {
            return *known;
        }
        let graph = self.graph;
        let lanes = match graph.definition(value).filter(|_| !self.leaves.has(value)) {
            Some(node) => self.computed(node, index),
            None => self.read(value, index),
        };
        self.known.insert(key, lanes);
        lanes
    }

    /// Where the lanes of `index` are, in an array with these strides.
    pub fn offsets(&self, index: &Index, strides: &[i64]) -> Offsets<'w> {
        let sum = index.combined(strides.iter().copied(), self.counters.len());
        Offsets {
            base: self.common_part(&sum),
            reach: Some(self.reach(&sum)),
            may_stray: index.may_stray,
            lanes: sum.lanes,
        }
    }

    /// The new accumulators. A selection takes along any that follow its block's own.
    pub fn fold(&mut self, fold: &Fold, elements: &[Element], old: &[Lanes<'w>], new: &[Lanes<'w>]) -> Vec<Lanes<'w>> {
        let block = match fold {
            Fold::Plain(ops) => {
                return (0..ops.len())
                    .map(|it| apply(ops[it], &[old[it], new[it]], elements[it], elements[it]))
                    .collect();
            }
            Fold::Ordered(block) | Fold::Selection { block, .. } => &self.graph[*block],
        };
        let count = block.yields.len();
        let arguments = old[..count].iter().chain(&new[..count]).copied();
        let mut own = FxHashMap::from_iter(block.parameters.iter().copied().zip(arguments));
        let (graph, scalar) = (self.graph, Index::of_scalar());
        let mut find = |own: &FxHashMap<_, _>, value: &Value| {
            own.get(value).copied().unwrap_or_else(|| self.element(*value, &scalar))
        };
        for node in block.nodes.iter().map(|node| &graph[*node]) {
            let Op::Elementwise(op) = node.op else { unreachable!("a fold is on scalars") };
            let operands = Vec::from_iter(node.operands.iter().map(|operand| find(&own, operand)));
            own.insert(node.results[0], applied(graph, op, node, &operands));
        }
        let mut folded = Vec::from_iter(block.yields.iter().map(|value| find(&own, value)));
        if let Fold::Selection { leader, .. } = *fold {
            let select = graph.definition(block.yields[leader]).expect("the leader is a select");
            let (choice, keeps_old) = (own[&select.operands[0]], select.operands[1] == block.parameters[leader]);
            let (if_true, if_false) = if keeps_old { (old, new) } else { (new, old) };
            folded.extend(if_true.iter().zip(if_false).skip(count).map(|(a, b)| choice.select(*a, *b)));
        }
        folded
    }

    /// The two factors of a float product that is fused, so that a sum can take it in with one rounding.
    pub fn factors(&mut self, value: Value, index: &Rc<Index>) -> Option<[Lanes<'w>; 2]> {
        let node = self
            .graph
            .definition(value)
            .filter(|it| it.op == Op::Elementwise(ScalarOp::Multiply) && !self.leaves.has(value))?;
        matches!(self.graph[value].element, Element::F32 | Element::F64)
            .then(|| [0, 1].map(|it| self.element(node.operands[it], index)))
    }

    /// What all lanes of a coordinate have from the counters.
    fn common_part(&self, coordinate: &Coordinate) -> Lanes<'w> {
        let terms = self.counters.iter().zip(&coordinate.steps).filter(|(_, step)| **step != 0);
        let terms =
            terms.map(|((counter, _), step)| if *step == 1 { *counter } else { *counter * counter.integer(*step) });
        terms.reduce(|sum, term| sum + term).unwrap_or(self.writer.index(0))
    }

    /// The least and the greatest common part.
    fn reach(&self, coordinate: &Coordinate) -> [i64; 2] {
        let ends = self.counters.iter().zip(&coordinate.steps).map(|((_, greatest), step)| greatest * step);
        ends.fold([0, 0], |[low, high], end| [low + end.min(0), high + end.max(0)])
    }

    fn read(&mut self, value: Value, index: &Index) -> Lanes<'w> {
        let offsets = self.offsets(index, &strides(&self.graph[value].shape));
        match self.leaves.in_registers(value).filter(|_| offsets.base.known().is_some()) {
            Some(whole) if whole.count == 1 => whole,
            Some(whole) => whole.shuffle(
                None,
                &Vec::from_iter(offsets.lanes.iter().map(|it| *it.clamp(&0, &(whole.count as i64 - 1)))),
            ),
            None => self.leaves.in_memory(value).load(&offsets),
        }
    }

    fn computed(&mut self, node: &Node, index: &Rc<Index>) -> Lanes<'w> {
        let (graph, writer) = (self.graph, self.writer);
        let scalar = Scalar::of(graph[node.results[0]].element);
        match &node.op {
            Op::Scalar(bits) => writer.constant(scalar, *bits),
            Op::Iota => {
                self.common_part(&index.axes[0]).resize(scalar, true) + writer.constants(scalar, &index.axes[0].lanes)
            }
            Op::Elementwise(op) => {
                let operands = Vec::from_iter(node.operands.iter().map(|operand| self.element(*operand, index)));
                applied(graph, *op, node, &operands)
            }
            Op::View(view) => self.viewed(node.operands[0], view, index),
            Op::Reshape => self.viewed(node.operands[0], &graph.view_of(node).expect("it is a reshape"), index),
            Op::Private | Op::Barrier => self.element(node.operands[0], index),
            Op::Concatenate(axis) => self.concatenated(&node.operands, *axis, index),
            Op::Take(strides) => {
                let (array, start) = (self.leaves.in_memory(node.operands[0]), self.element(node.operands[1], index));
                let offsets = self.offsets(index, strides);
                if start.count == 1 {
                    return array.load(&offsets.after(start));
                }
                let start = if index.may_stray { start.resize(I64, true) } else { start };
                array.gather(
                    start + offsets.base.resize(start.scalar, true) + writer.constants(start.scalar, &offsets.lanes),
                    index.may_stray,
                )
            }
            Op::Reduce { .. } => self.unrolled(node.as_reduction().expect("it is one"), index),
            other => unreachable!("{other:?} is always stored"),
        }
    }

    fn viewed(&mut self, operand: Value, view: &View, index: &Index) -> Lanes<'w> {
        let coordinate = |(axis, origin): (usize, &i64)| {
            let mut sum = index.combined(view.steps.iter().map(|step| step[axis]), self.counters.len());
            sum.lanes.iter_mut().for_each(|lane| *lane += origin);
            sum
        };
        let axes = Vec::from_iter(view.origin.iter().enumerate().map(coordinate));
        let may_stray = index.may_stray && !axes.is_empty();
        self.element(operand, &Index { axes, lanes: index.lanes, may_stray }.narrowed())
    }

    fn concatenated(&mut self, pieces: &[Value], axis: usize, index: &Index) -> Lanes<'w> {
        let (graph, position) = (self.graph, &index.axes[axis]);
        let ([low, high], mut end) = (self.reach(position), 0);
        let (mut parts, mut chosen) = (Vec::new(), None::<Lanes>);
        for (number, &piece) in pieces.iter().enumerate() {
            let first = end;
            end += graph[piece].shape[axis] as i64;
            // The outermost pieces also take the lanes that have strayed past them.
            let reaches = |lane: &usize| {
                (number == 0 || position.lanes[*lane] + high >= first)
                    && (number == pieces.len() - 1 || position.lanes[*lane] + low < end)
            };
            let mut lanes = Vec::from_iter((0..index.lanes).filter(reaches));
            if lanes.is_empty() {
                continue;
            } else if low != high {
                lanes = (0..index.lanes).collect();
            }
            let picked = |it: &Coordinate| Coordinate {
                steps: it.steps.clone(),
                lanes: lanes.iter().map(|lane| it.lanes[*lane]).collect(),
            };
            let mut axes = Vec::from_iter(index.axes.iter().map(picked));
            axes[axis].lanes.iter_mut().for_each(|lane| *lane -= first);
            let value = self.element(
                piece,
                &Index { axes, lanes: lanes.len(), may_stray: index.may_stray || low != high }.narrowed(),
            );
            if low == high {
                parts.push((value, lanes.into_iter().enumerate().map(Into::into).collect()));
                continue;
            }
            chosen = Some(chosen.map_or(value, |earlier| {
                let scalar = if low.abs().max(high).max(end) < LONGEST_AXIS_IN_I32 { I32 } else { I64 };
                let mut starts = Vec::from_iter(position.lanes.iter().map(|lane| first - lane));
                if starts.iter().all(|start| *start == starts[0]) {
                    starts.truncate(1);
                }
                self.common_part(position)
                    .resize(scalar, true)
                    .compare("sge", self.writer.constants(scalar, &starts))
                    .select(value, earlier)
            }));
        }
        chosen.unwrap_or_else(|| assemble(parts, index.lanes))
    }

    /// A reduction of a few terms, in their order.
    fn unrolled(
        &mut self,
        Reduction { inputs, starts, axes: reduced, fold, .. }: Reduction,
        index: &Index,
    ) -> Lanes<'w> {
        let (input, element) = (inputs[0], self.graph[starts[0]].element);
        let (shape, mut kept) = (self.graph[input].shape.clone(), 0..);
        let mut view = View::along(
            (0..shape.len()).map(|axis| (!reduced.contains(&axis)).then(|| kept.next()).flatten()),
            index.axes.len(),
        );
        let mut sum = self.element(starts[0], &Index::of_scalar());
        for term in 0..reduced.iter().map(|axis| shape[*axis]).product() {
            reduced.iter().rev().fold(term, |rest, axis| {
                view.origin[*axis] = (rest % shape[*axis]) as i64;
                rest / shape[*axis]
            });
            let next = self.viewed(input, &view, index);
            sum = self.fold(fold, &[element], &[sum], &[next])[0];
        }
        sum
    }
}

fn applied<'w>(graph: &Graph, op: ScalarOp, node: &Node, operands: &[Lanes<'w>]) -> Lanes<'w> {
    apply(op, operands, graph[node.operands[operands.len() - 1]].element, graph[node.results[0]].element)
}
