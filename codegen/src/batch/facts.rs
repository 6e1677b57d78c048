//! What every attempt at a batch asks of the function.

use crate::{
    analysis::{GUESSED_TRIPS, Overwrites, Ranges, trip_count},
    graph::{BlockId, Graph, Node, NodeId, Op, Value},
    plan::{Fusion, can_fuse},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;

pub struct Facts {
    fusion: Fusion,
    /// Later values are the results of tiles.
    values_known: usize,
    /// The loop of each parameter, and its position.
    pub loops: FxHashMap<Value, (NodeId, usize)>,
    /// The nodes that communicate, or have some in them that do.
    effects: FxHashSet<NodeId>,
    /// A guess at how often each node runs in one call.
    runs: FxHashMap<NodeId, f64>,
    /// Of each loop and branch: the values from outside that it uses.
    captures: FxHashMap<NodeId, Vec<Value>>,
    pub ranges: Ranges,
    /// The offsets of gathers and updates, and what their ranges follow from.
    offsets: FxHashSet<Value>,
    /// Whether the function is a tile's, whose operands may be any part of an offset.
    pub is_tile: bool,
}

impl Facts {
    pub fn of(graph: &Graph, function: BlockId, is_tile: bool) -> Self {
        let fusion = Fusion::of(graph, function, &Overwrites::of(graph, function));
        let (loops, effects, runs, captures, ranges, offsets) = Default::default();
        let mut facts =
            Self { fusion, values_known: graph.values.len(), loops, effects, runs, captures, ranges, offsets, is_tile };
        facts.note_block(graph, function, 1.0);
        facts
    }

    fn note_block(&mut self, graph: &Graph, block: BlockId, runs: f64) {
        for &id in &graph[block].nodes {
            let (node, mut captures) = (&graph[id], Vec::new());
            self.runs.insert(id, runs);
            self.ranges.note(graph, node);
            self.note_offsets(graph, node);
            let trips = match node.op {
                Op::While(_) => trip_count(graph, node).map_or(GUESSED_TRIPS as f64, |trips| trips.max(1) as f64),
                _ => 1.0,
            };
            for &inner in node.op.blocks() {
                self.note_block(graph, inner, runs * trips);
                self.loops.extend(graph[inner].parameters.iter().enumerate().map(|(at, it)| (*it, (id, at))));
                captures.extend(graph[inner].nodes.iter().flat_map(|it| self.uses(graph, *it)));
                captures.extend(&graph[inner].yields);
                if graph[inner].nodes.iter().any(|it| self.has_effects(*it)) {
                    self.effects.insert(id);
                }
            }
            if graph.communicates(node) {
                self.effects.insert(id);
            }
            if let Some(&result) = node.results.first() {
                captures.retain(|value| graph.depth(*value) <= graph.depth(result));
            }
            if !captures.is_empty() {
                captures.sort_unstable();
                captures.dedup();
                self.captures.insert(id, captures);
            }
        }
    }

    fn note_offsets(&mut self, graph: &Graph, node: &Node) {
        let own =
            if let Op::Take(_) = node.op { Some(node.operands[1]) } else { node.as_update().map(|it| it.offsets) };
        let mut pending = Vec::from_iter(own);
        while let Some(value) = pending.pop() {
            let is_bounded = self.ranges.known(value).is_some_and(|range| range != graph[value].element.range());
            if is_bounded && self.offsets.insert(value) {
                pending.extend(graph.definition(value).into_iter().flat_map(|node| &node.operands));
            }
        }
    }

    /// That to which a value must be clamped again once it has entered or left a tile, so that offsets can be verified.
    pub fn range_to_keep(&self, value: Value) -> Option<(i128, i128)> {
        self.ranges.known(value).filter(|_| self.offsets.contains(&value))
    }

    /// With what its blocks capture. A reduction in parts counts as one with the node that folds those.
    pub fn uses(&self, graph: &Graph, id: NodeId) -> Vec<Value> {
        [&in_one_step(graph, id).operands[..], self.captures.get(&id).map_or(&[], Vec::as_slice)].concat()
    }

    pub fn has_effects(&self, node: NodeId) -> bool {
        self.effects.contains(&node)
    }

    pub fn runs(&self, node: NodeId) -> Option<f64> {
        self.runs.get(&node).copied()
    }

    /// Without tiles.
    pub fn is_stored(&self, value: Value) -> bool {
        value.0 as usize >= self.values_known || self.fusion.is_stored(value)
    }

    /// Whether each of its readers would compute it anew, so that a tile may too.
    pub fn is_recomputed(&self, graph: &Graph, node: &Node) -> bool {
        let is_free = matches!(node.op, Op::Scalar(_) | Op::Iota | Op::View(_) | Op::Reshape);
        let is_new = matches!(node.op, Op::Elementwise(_)) && node.results[0].0 as usize >= self.values_known;
        is_free
            || matches!(node.op, Op::Private | Op::Undefined)
            || (can_fuse(graph, node) && (is_new || !self.is_stored(node.results[0])))
    }
}

pub fn is_in_parts(node: &Node) -> bool {
    node.as_reduction().is_some_and(|reduction| reduction.parts > 1)
}

/// The node, or for one that folds a reduction's parts, the whole reduction. A tile chooses its own parts.
pub fn in_one_step(graph: &Graph, id: NodeId) -> Cow<'_, Node> {
    let node = &graph[id];
    let first = node.as_reduction().and_then(|it| graph.definition(it.inputs[0])).filter(|first| is_in_parts(first));
    match first.and_then(Node::as_reduction) {
        Some(first) => Cow::Owned(Node {
            op: Op::Reduce { axes: first.axes.to_vec(), fold: first.fold.clone(), parts: 1 },
            operands: vec![first.inputs[0], node.operands[1]],
            ..node.clone()
        }),
        None => Cow::Borrowed(node),
    }
}
