//! Chooses the values that are stored. Every other is computed anew, element by element, wherever it is read.
//!
//! Users are decided before their operands, so each value knows the nests that would evaluate it, and how often.

use super::access::{Accesses, reads_as_one};
use crate::{
    graph::{BlockId, Graph, Node, NodeId, Op, Value},
    scalar_op::ScalarOp,
};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// A reduction of no more terms is unrolled, and then fuses as an elementwise op does.
const MOST_TERMS_UNROLLED: usize = 6;
const MOST_COPIES: usize = 4;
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
    /// By node: its number in the order of the function, and its innermost loop.
    of_nodes: Vec<(usize, Option<NodeId>)>,
    /// By value: from which position on something that it is computed from may have been overwritten.
    deadlines: Vec<usize>,
}

/// Whether a node's elements can be computed one by one.
pub fn can_fuse(graph: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::Reduce { parts: 1, .. } => node.results.len() == 1 && terms(graph, node) <= MOST_TERMS_UNROLLED,
        Op::Scalar(_) | Op::Iota | Op::View(_) | Op::Reshape => true,
        Op::Elementwise(_) | Op::Concatenate(_) | Op::Take(_) | Op::Private => true,
        Op::Barrier => graph[node.results[0]].fits_registers(),
        _ => false,
    }
}

pub fn terms(graph: &Graph, node: &Node) -> usize {
    let Op::Reduce { axes, .. } = &node.op else { return 1 };
    axes.iter().map(|axis| graph[node.operands[0]].shape[*axis]).product()
}

/// Whether nothing is gained by fusing it. That is so in registers, for all but views.
fn is_always_stored(graph: &Graph, value: Value) -> bool {
    graph.definition(value).is_none_or(|node| {
        !can_fuse(graph, node) || node.op == Op::Private || (graph[value].fits_registers() && !node.op.is_free())
    })
}

/// Whether this operand is computed, and then scattered by a long loop that has neither vectors nor helpers.
fn is_scattered_one_by_one(graph: &Graph, node: &Node, position: usize) -> bool {
    let (Op::Update { strides, .. }, operand) = (&node.op, node.operands[position]) else { return false };
    position >= node.results.len()
        && graph[operand].count() >= FEWEST_ELEMENTS_STORED_FOR_A_SCATTER
        && strides.iter().zip(graph[operand].shape.iter()).all(|(stride, length)| *stride == 0 || *length == 1)
        && graph.definition(operand).is_some_and(|it| matches!(it.op, Op::Elementwise(_)))
}

impl Fusion {
    pub fn of(graph: &Graph, function: BlockId) -> Self {
        let nodes = graph.walk(function);
        let positions = Positions::of(graph, function, &nodes);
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

    /// No index is ever divided, so a reshape can join only axes that all of its operand reads as one.
    fn store_before_joining_axes(&mut self, graph: &Graph, nodes: &[NodeId]) {
        let mut accesses = Accesses::default();
        for node in nodes.iter().map(|node| &graph[*node]).filter(|node| can_fuse(graph, node)) {
            if node.op == Op::Reshape {
                let (operand, view) = (node.operands[0], graph.view_of(node).expect("it is a reshape"));
                let (shape, inner) =
                    (&graph[operand].shape, accesses.of(graph, operand, &|it| is_always_stored(graph, it)));
                let axes = Vec::from_iter((0..shape.len()).filter(|axis| shape[*axis] > 1));
                let mut joined = axes.windows(2).filter(|pair| view.steps.iter().all(|step| step[pair[0]] == 0));
                self.at(operand).is_leaf |= !joined.all(|pair| reads_as_one(&inner, [pair[0], pair[1]], shape));
            }
            let is_read = |it: Value| {
                is_always_stored(graph, it)
                    || (node.op == Op::Reshape && it == node.results[0] && self.is_leaf(node.operands[0]))
            };
            accesses.of(graph, node.results[0], &is_read);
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
        let ((position, own_loop), deadline) =
            (positions.of_nodes[id.0 as usize], positions.deadlines[value.0 as usize]);
        let count = graph[value].count();
        let is_late = position < deadline && uses.iter().any(|it| positions.of_nodes[it.nest.0 as usize].0 >= deadline);
        let is_in_loop = uses.iter().any(|it| positions.of_nodes[it.nest.0 as usize].1 != own_loop);
        let is_reused = is_in_loop || uses.iter().any(|it| it.evaluations > count + count / 2);
        let is_shared =
            uses.len() > MOST_COPIES || (uses.len() > 1 && uses.iter().map(|it| it.evaluations).sum::<usize>() > count);
        let has_room = uses.iter().all(|it| sizes[it.nest.0 as usize] + it.copies <= MOST_NODES_IN_A_NEST);

        let large = Vec::from_iter(
            node.operands.iter().filter(|it| graph[graph.source(**it)].count() >= count && !is_iota(graph, **it)),
        );
        let is_light = large.iter().map(|it| graph[**it].bytes()).sum::<usize>() <= graph[value].bytes()
            && uses.len() <= MOST_COPIES;
        let is_worth_repeating = match node.op {
            Op::Elementwise(ScalarOp::Convert | ScalarOp::Bitcast) => is_light && (is_in_loop || !is_reused),
            Op::Elementwise(op) if op.cost() == 1 => is_light && (!is_reused || (large.is_empty() && count > 1 << 16)),
            Op::Concatenate(_) => {
                uses.len() <= 2 * MOST_COPIES && !is_in_loop && uses.iter().all(|it| it.evaluations <= 4 * count)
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
            Op::Concatenate(axis) if graph[node.results[0]].shape[axis..].iter().product::<usize>() <= 8 => Self {
                path,
                evaluations: self.evaluations * operand.shape[axis] / graph[node.results[0]].shape[axis],
                ..self
            },
            Op::Concatenate(_) => Self { path: FxBuildHasher.hash_one((path, id, position)), ..self },
            Op::Reduce { .. } => {
                let terms = terms(graph, node);
                Self { path, evaluations: self.evaluations.saturating_mul(terms), copies: self.copies * terms, ..self }
            }
            _ => self,
        }
    }
}

impl Positions {
    fn of(graph: &Graph, function: BlockId, nodes: &[NodeId]) -> Self {
        let mut of_nodes = vec![(0, None); graph.nodes.len()];
        // By value: where it is last used, and where it is first overwritten.
        let (mut last_uses, mut overwrites) = (vec![0; graph.values.len()], vec![NEVER; graph.values.len()]);
        for (position, &id) in nodes.iter().enumerate() {
            of_nodes[id.0 as usize].0 = position;
            let inner_loop = if matches!(graph[id].op, Op::While(_)) { Some(id) } else { of_nodes[id.0 as usize].1 };
            graph[id]
                .op
                .blocks()
                .iter()
                .flat_map(|it| &graph[*it].nodes)
                .for_each(|it| of_nodes[it.0 as usize].1 = inner_loop);
            graph[id].operands.iter().for_each(|operand| last_uses[operand.0 as usize] = position);
        }
        graph[function].yields.iter().for_each(|value| last_uses[value.0 as usize] = NEVER);
        for (position, &id) in nodes.iter().enumerate().rev() {
            let node = &graph[id];
            let inside = if matches!(node.op, Op::Case(_)) {
                node.op.blocks().iter().map(|it| graph.walk(*it).len()).sum()
            } else {
                0
            };
            for (array, _) in graph.overwritten(node).into_iter().filter(|it| !graph[it.0].fits_registers()) {
                if last_uses[array.0 as usize] <= position + inside {
                    overwrites[array.0 as usize] = position + inside + usize::from(inside > 0);
                }
            }
            if graph.renames(node) {
                let [operand, result] = [node.operands[0], node.results[0]].map(|it| it.0 as usize);
                overwrites[operand] = overwrites[operand].min(overwrites[result]);
            }
        }
        let mut deadlines = vec![NEVER; graph.values.len()];
        for node in nodes.iter().map(|node| &graph[*node]).filter(|node| can_fuse(graph, node)) {
            if !is_always_stored(graph, node.results[0]) {
                let each = node.operands.iter().map(|it| overwrites[it.0 as usize].min(deadlines[it.0 as usize]));
                deadlines[node.results[0].0 as usize] = each.min().unwrap_or(NEVER);
            }
        }
        Self { of_nodes, deadlines }
    }
}
