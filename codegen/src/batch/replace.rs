//! Puts a call of tiles in the place of their region's ops.

use super::{
    facts::{Facts, in_one_step},
    region::Surroundings,
};
use crate::{
    graph::{BlockId, Fold, Graph, NodeId, Op, Type, Value},
    scalar_op::ScalarOp,
    view::View,
};
use manifest::native::{Tiles, Work};
use rustc_hash::FxHashSet;

pub struct Replacement {
    pub tiles: Tiles,
    pub operands: Vec<Value>,
    pub nodes: Vec<NodeId>,
    pub results: Vec<Value>,
    /// Each with the op that folds the tiles' own results.
    pub partials: Vec<(NodeId, ScalarOp)>,
}

impl Replacement {
    /// Each value that the block still needs is defined anew, as a `Private` of what stands for it.
    pub fn put_in(self, graph: &mut Graph, facts: &Facts, id: BlockId, block: &Surroundings) {
        let replaced = FxHashSet::from_iter(self.nodes.iter().copied());
        let (mut waiting, mut has_later_effect) = (FxHashSet::<Value>::default(), false);
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let end = 1 + self.nodes.iter().filter_map(|node| block.position(*node)).max().expect("a region has a node");
        for &node in &block.nodes[..end] {
            let uses = facts.uses(graph, node).into_iter().chain(graph[node].operands.iter().copied());
            let waits = replaced.contains(&node)
                || uses.into_iter().any(|value| waiting.contains(&value))
                || (has_later_effect && facts.has_effects(node));
            if waits {
                waiting.extend(&graph[node].results);
                has_later_effect |= facts.has_effects(node);
            }
            if waits { &mut after } else { &mut before }.push(node);
        }

        let (count, location, depth) = (self.tiles.count(), graph[self.nodes[0]].location, block.depth);
        let stacked = |(id, _): &(NodeId, ScalarOp)| {
            let result = &graph[graph[*id].results[0]];
            Type::new(result.element, &[&[count], &result.shape[..]].concat())
        };
        let types =
            Vec::from_iter(self.results.iter().map(|it| graph[*it].clone()).chain(self.partials.iter().map(stacked)));
        graph.calls.push(Work::Tiles(self.tiles));
        let call = graph.add_node(Op::Call(graph.calls.len() - 1), &self.operands, &types, depth, location);
        let (mut editor, given) = (Editor { nodes: before, depth, location }, graph[call].results.clone());
        editor.nodes.push(call);
        for (&old, &new) in self.results.iter().zip(&given) {
            let new = facts.range_to_keep(old).map_or(new, |range| editor.clamp(graph, new, range));
            editor.redefine(graph, old, new);
        }
        for node in after {
            match self.partials.iter().position(|(partial, _)| *partial == node) {
                Some(at) => editor.fold_partials(graph, self.partials[at], given[self.results.len() + at]),
                None => editor.nodes.extend((!replaced.contains(&node)).then_some(node)),
            }
        }
        graph.blocks[id.0 as usize].nodes = [&editor.nodes, &block.nodes[end..]].concat();
    }
}

/// A block's new nodes so far.
struct Editor {
    nodes: Vec<NodeId>,
    depth: usize,
    location: usize,
}

impl Editor {
    fn add(&mut self, graph: &mut Graph, op: Op, operands: &[Value], result: Type) -> Value {
        let node = graph.add_node(op, operands, &[result], self.depth, self.location);
        self.nodes.push(node);
        graph[node].results[0]
    }

    fn clamp(&mut self, graph: &mut Graph, mut value: Value, (least, greatest): (i128, i128)) -> Value {
        let tensor = graph[value].clone();
        for (op, bound) in [(ScalarOp::Maximum, least), (ScalarOp::Minimum, greatest)] {
            let scalar = self.add(graph, Op::Scalar(tensor.element.encode(bound)), &[], Type::new(tensor.element, &[]));
            let everywhere = View::along([], tensor.shape.len());
            let bound = self.add(graph, Op::View(everywhere), &[scalar], tensor.clone());
            value = self.add(graph, Op::Elementwise(op), &[value, bound], tensor.clone());
        }
        value
    }

    fn redefine(&mut self, graph: &mut Graph, old: Value, new: Value) {
        let node = graph.add_node(Op::Private, &[new], &[], self.depth, self.location);
        graph.nodes[node.0 as usize].results.push(old);
        graph.values[old.0 as usize].node = Some(node);
        self.nodes.push(node);
    }

    /// In the order of the tiles, and from the node's own start or array.
    fn fold_partials(&mut self, graph: &mut Graph, (id, op): (NodeId, ScalarOp), partials: Value) {
        let node = in_one_step(graph, id).into_owned();
        let result = graph[node.results[0]].clone();
        let start = node.as_reduction().map(|it| it.starts[0]).unwrap_or_else(|| {
            let identity = op.identity(result.element).expect("it has one");
            self.add(graph, Op::Scalar(identity), &[], Type::new(result.element, &[]))
        });
        let fold = Op::Reduce { axes: vec![0], fold: Fold::Plain(vec![op]), parts: 1 };
        let mut folded = self.add(graph, fold, &[partials, start], result.clone());
        if let Some(update) = node.as_update() {
            folded = self.add(graph, Op::Elementwise(op), &[update.arrays[0], folded], result);
        }
        self.redefine(graph, node.results[0], folded);
    }
}
