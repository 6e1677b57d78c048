//! Chooses the values that are stored. Every other is computed anew, element by element, wherever it is read.
//!
//! Users are decided before their operands, so each value knows the nests that would evaluate it, and how often.

use super::access::{Accesses, reads_as_one};
use crate::{
    analysis::Overwrites,
    graph::{BlockId, Graph, LONGEST_AXIS_OF_LANES, Node, NodeId, Op, Value},
    scalar_op::ScalarOp,
};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// A reduction of no more terms is unrolled, and then fuses as an elementwise op does.
const MOST_TERMS_UNROLLED: usize = 6;
/// Of a cheap value's code, in all the nests that read it. A concatenation may have more.
const MOST_COPIES: usize = 4;
const MOST_COPIES_OF_A_CONCATENATION: usize = 8;
const MOST_READS_OF_A_CONCATENATION: usize = 4;
/// A value that is cheap, and is made of much smaller ones, is not stored if it has more elements.
const MOST_ELEMENTS_INFLATED: usize = 1 << 16;
/// Bounds a nest's code, and with it the depth of every recursion through one.
const MOST_NODES_IN_A_NEST: usize = 500;
const FEWEST_ELEMENTS_STORED_FOR_A_SCATTER: usize = 4096;
const NEVER: usize = usize::MAX;

/// By value.
pub struct Fusion {
    decisions: Vec<Decision>,
}

#[derive(Clone, Copy, Default)]
struct Decision {
    /// Something other than a nest's loops needs it.
    is_needed_whole: bool,
    /// Nests read it.
    is_leaf: bool,
    /// It must have bytes of its own, because its operand's are about to be overwritten.
    is_snapshot: bool,
}

/// One way in which a nest reaches a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    nest: NodeId,
    /// A hash of the views on the way, which is equal where the index is.
    path: u64,
    evaluations: usize,
    /// How many times the nest's code would have it.
    copies: usize,
}

/// Where the nodes stand in the function.
struct Positions {
    /// By node: its number in the order of the function,
    numbers: Vec<usize>,
    /// and its innermost loop.
    loops: Vec<Option<NodeId>>,
    /// By value: from which position on something that it is computed from may have been overwritten.
    deadlines: Vec<usize>,
}

/// Whether a node's elements can be computed one by one.
pub fn can_fuse(graph: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::Reduce { parts: 1, .. } => node.results.len() == 1 && graph.terms(node) <= MOST_TERMS_UNROLLED,
        Op::Scalar(_) | Op::Iota | Op::View(_) | Op::Reshape => true,
        Op::Elementwise(_) | Op::Concatenate(_) | Op::Take(_) | Op::Private => true,
        Op::Barrier => graph[node.results[0]].fits_registers(),
        _ => false,
    }
}

/// Whether nothing is gained by fusing it. That is so in registers, for all but views.
fn is_always_stored(graph: &Graph, value: Value) -> bool {
    graph.definition(value).is_none_or(|node| {
        !can_fuse(graph, node) || node.op == Op::Private || (graph[value].fits_registers() && !node.op.is_free())
    })
}

/// Whether this operand is computed, and then scattered by a long loop that has neither vectors nor helpers.
fn is_scattered_one_by_one(graph: &Graph, node: &Node, position: usize) -> bool {
    let (Some(update), operand) = (node.as_update(), node.operands[position]) else { return false };
    position >= update.arrays.len()
        && graph[operand].count() >= FEWEST_ELEMENTS_STORED_FOR_A_SCATTER
        && update.strides.iter().all(|stride| *stride == 0)
        && graph.definition(operand).is_some_and(|it| matches!(it.op, Op::Elementwise(_)))
}

impl Fusion {
    pub fn of(graph: &Graph, function: BlockId, overwrites: &Overwrites) -> Self {
        let nodes = graph.walk(function);
        let positions = Positions::of(graph, function, &nodes, overwrites);
        let mut fusion = Self { decisions: vec![Decision::default(); graph.values.len()] };
        let blocks = nodes.iter().flat_map(|node| graph[*node].op.blocks()).chain([&function]);
        for block in blocks.map(|block| &graph[*block]) {
            block.yields.iter().for_each(|value| fusion.at(*value).is_needed_whole = true);
            block.parameters.iter().for_each(|value| fusion.at(*value).is_leaf = true);
        }
        fusion.store_before_joining_axes(graph, &nodes);

        let (mut uses, mut sizes) = (vec![Vec::<Use>::new(); graph.values.len()], vec![0; graph.nodes.len()]);
        for &id in nodes.iter().rev() {
            let node = &graph[id];
            let reaching = if can_fuse(graph, node) {
                let mut reaching = std::mem::take(&mut uses[node.results[0].0 as usize]);
                reaching.sort_unstable();
                reaching.dedup();
                fusion.decide(graph, id, reaching, &positions, &mut sizes)
            } else {
                node.results.iter().for_each(|result| fusion.at(*result).is_leaf = true);
                vec![Use { nest: id, path: 0, evaluations: 1, copies: 1 }]
            };
            for (position, &operand) in node.operands.iter().enumerate() {
                let is_renamed = fusion.is_alias(graph, node) && graph.renames(node);
                let is_whole = match node.op {
                    Op::Take(_) => position == 0,
                    Op::Update { .. } => position < node.results.len(),
                    Op::Reduce { .. } => false,
                    _ => is_renamed || !can_fuse(graph, node),
                };
                fusion.at(operand).is_needed_whole |= is_whole;
                fusion.at(operand).is_leaf |= is_scattered_one_by_one(graph, node, position);
                if !is_always_stored(graph, operand) {
                    let further = reaching.iter().filter(|it| !is_whole || (is_renamed && it.nest != id));
                    uses[operand.0 as usize].extend(further.map(|it| it.through(graph, id, position)));
                }
            }
        }
        fusion
    }

    pub fn is_leaf(&self, value: Value) -> bool {
        self.decisions[value.0 as usize].is_leaf
    }

    pub fn is_needed_whole(&self, value: Value) -> bool {
        self.decisions[value.0 as usize].is_needed_whole
    }

    pub fn is_stored(&self, value: Value) -> bool {
        self.is_leaf(value) || self.is_needed_whole(value)
    }

    /// Whether the node's result is stored, and may simply be some bytes of its operand's.
    pub fn is_alias(&self, graph: &Graph, node: &Node) -> bool {
        graph.start_in_operand(node).is_some()
            && (node.op == Op::Reinterpret || !graph[node.results[0]].fits_registers())
            && self.is_stored(node.results[0])
            && (graph.renames(node) || !self.decisions[node.results[0].0 as usize].is_snapshot)
    }

    fn at(&mut self, value: Value) -> &mut Decision {
        &mut self.decisions[value.0 as usize]
    }

    /// No index is ever divided, so a reshape can join only axes that all of its operand reads as one. That must hold
    /// whichever values beneath it are stored later.
    fn store_before_joining_axes(&mut self, graph: &Graph, nodes: &[NodeId]) {
        let mut accesses = Accesses::before_fusion();
        for node in nodes.iter().map(|node| &graph[*node]).filter(|node| can_fuse(graph, node)) {
            let mut reads_stored = false;
            if node.op == Op::Reshape {
                let (operand, view) = (node.operands[0], graph.view_of(node).expect("it is a reshape"));
                let (shape, inner) =
                    (&graph[operand].shape, accesses.of(graph, operand, &|it| is_always_stored(graph, it)));
                let can_join = view.joined_axes(shape).into_iter().all(|pair| reads_as_one(&inner, pair, shape));
                self.at(operand).is_leaf |= !can_join;
                reads_stored = self.is_leaf(operand);
            }
            // Each is asked about after its operands, which keeps the recursion shallow.
            let result = node.results[0];
            accesses.of(graph, result, &|it| is_always_stored(graph, it) || (it == result && reads_stored));
        }
    }

    /// Gives the uses that evaluate the node, its own nest's among them.
    fn decide(
        &mut self,
        graph: &Graph,
        id: NodeId,
        mut uses: Vec<Use>,
        positions: &Positions,
        sizes: &mut [usize],
    ) -> Vec<Use> {
        let (node, value) = (&graph[id], graph[id].results[0]);
        let (position, own_loop) = (positions.numbers[id.0 as usize], positions.loops[id.0 as usize]);
        let (count, deadline) = (graph[value].count(), positions.deadlines[value.0 as usize]);
        let is_late = position < deadline && uses.iter().any(|it| positions.numbers[it.nest.0 as usize] >= deadline);
        let is_in_loop = uses.iter().any(|it| positions.loops[it.nest.0 as usize] != own_loop);
        let is_reused = is_in_loop || uses.iter().any(|it| it.evaluations > count + count / 2);
        let is_shared = uses.len() > MOST_COPIES
            || (uses.len() > 1 && uses.iter().map(|it| it.evaluations).fold(0, usize::saturating_add) > count);
        let has_room = uses.iter().all(|it| sizes[it.nest.0 as usize] + it.copies <= MOST_NODES_IN_A_NEST);

        let large = Vec::from_iter(
            node.operands.iter().filter(|it| graph[graph.source(**it)].count() >= count && !is_iota(graph, **it)),
        );
        let is_light = large.iter().map(|it| graph[**it].bytes()).sum::<usize>() <= graph[value].bytes()
            && uses.len() <= MOST_COPIES;
        let widens = node.operands.iter().all(|it| graph[*it].bytes() < graph[value].bytes());
        let is_worth_repeating = match node.op {
            Op::Elementwise(ScalarOp::Convert) if widens && count > MOST_ELEMENTS_INFLATED && !is_reused => true,
            Op::Elementwise(ScalarOp::Convert | ScalarOp::Bitcast) => is_light && (is_in_loop || !is_reused),
            Op::Elementwise(op) if op.cost() == 1 => {
                // As each half of a concatenation is, when nibbles are unpacked.
                let is_read_twice = !is_in_loop && uses.iter().all(|it| it.evaluations <= 2 * count);
                is_light && (!is_reused || ((large.is_empty() || is_read_twice) && count > MOST_ELEMENTS_INFLATED))
            }
            Op::Concatenate(_) => {
                uses.len() <= MOST_COPIES_OF_A_CONCATENATION
                    && !is_in_loop
                    && uses.iter().all(|it| it.evaluations <= MOST_READS_OF_A_CONCATENATION * count)
            }
            _ => false,
        };
        let is_needed_whole = self.is_needed_whole(value);
        let decision = self.at(value);
        decision.is_snapshot = position < deadline && deadline != NEVER;
        decision.is_leaf |= is_late
            || is_always_stored(graph, value)
            || match node.op {
                Op::Scalar(_) | Op::Iota => false,
                Op::View(_) | Op::Reshape => is_needed_whole && graph[node.operands[0]].count() >= count,
                _ => is_needed_whole || !has_room || ((is_reused || is_shared) && !is_worth_repeating),
            };
        if decision.is_leaf {
            uses.clear();
        }
        uses.extend(self.is_stored(value).then_some(Use { nest: id, path: 0, evaluations: count, copies: 1 }));
        uses.iter().filter(|_| !node.op.is_free()).for_each(|it| sizes[it.nest.0 as usize] += it.copies);
        uses
    }
}

fn is_iota(graph: &Graph, value: Value) -> bool {
    graph.definition(graph.source(value)).is_some_and(|node| node.op == Op::Iota)
}

impl Use {
    /// As it reaches the operand at `position` of a node that it evaluates.
    fn through(self, graph: &Graph, id: NodeId, position: usize) -> Self {
        let (node, operand) = (&graph[id], &graph[graph[id].operands[position]]);
        let path = FxBuildHasher.hash_one((self.path, &node.op, &operand.shape));
        match node.op {
            _ if !can_fuse(graph, node) => Self { evaluations: operand.count(), ..self },
            Op::View(_) | Op::Reshape => Self { path, ..self },
            // Along a short last axis, a piece is evaluated only in its own lanes.
            Op::Concatenate(axis)
                if graph[node.results[0]].shape[axis..].iter().product::<usize>() <= LONGEST_AXIS_OF_LANES =>
            {
                Self {
                    path,
                    evaluations: self.evaluations.saturating_mul(operand.shape[axis])
                        / graph[node.results[0]].shape[axis],
                    ..self
                }
            }
            Op::Concatenate(_) => Self { path: FxBuildHasher.hash_one((path, id, position)), ..self },
            Op::Reduce { .. } => {
                let terms = graph.terms(node);
                Self { path, evaluations: self.evaluations.saturating_mul(terms), copies: self.copies * terms, ..self }
            }
            _ => self,
        }
    }
}

impl Positions {
    fn of(graph: &Graph, function: BlockId, nodes: &[NodeId], overwrites: &Overwrites) -> Self {
        let (mut numbers, mut loops) = (vec![0; graph.nodes.len()], vec![None; graph.nodes.len()]);
        // By value: where it is last used, and where it is first overwritten.
        let (mut last_uses, mut overwritten_at) = (vec![0; graph.values.len()], vec![NEVER; graph.values.len()]);
        let inner_nodes = |id: NodeId| graph[id].op.blocks().iter().flat_map(|block| &graph[*block].nodes);
        for (position, &id) in nodes.iter().enumerate() {
            numbers[id.0 as usize] = position;
            let inner_loop = if matches!(graph[id].op, Op::While(_)) { Some(id) } else { loops[id.0 as usize] };
            inner_nodes(id).for_each(|inner| loops[inner.0 as usize] = inner_loop);
            graph[id].operands.iter().for_each(|operand| last_uses[operand.0 as usize] = position);
        }
        graph[function].yields.iter().for_each(|value| last_uses[value.0 as usize] = NEVER);
        // By node: the position of the last node that is nested in it, or its own.
        let mut ends = numbers.clone();
        for (position, &id) in nodes.iter().enumerate().rev() {
            let node = &graph[id];
            ends[id.0 as usize] = inner_nodes(id).last().map_or(position, |last| ends[last.0 as usize]);
            // A branch may still read what it overwrites.
            let last_read = if matches!(node.op, Op::Case(_)) { ends[id.0 as usize] } else { position };
            for array in overwrites.by(node).map(|it| it.array).filter(|array| !graph[*array].fits_registers()) {
                if last_uses[array.0 as usize] <= last_read {
                    overwritten_at[array.0 as usize] = if last_read > position { last_read + 1 } else { position };
                }
            }
            if graph.renames(node) {
                let [operand, result] = [node.operands[0], node.results[0]].map(|it| it.0 as usize);
                overwritten_at[operand] = overwritten_at[operand].min(overwritten_at[result]);
            }
        }
        let mut deadlines = vec![NEVER; graph.values.len()];
        for node in nodes.iter().map(|node| &graph[*node]).filter(|node| can_fuse(graph, node)) {
            if !is_always_stored(graph, node.results[0]) {
                let each = node.operands.iter().map(|it| overwritten_at[it.0 as usize].min(deadlines[it.0 as usize]));
                deadlines[node.results[0].0 as usize] = each.min().unwrap_or(NEVER);
            }
        }
        Self { numbers, loops, deadlines }
    }
}
