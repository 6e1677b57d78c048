//! Puts a call of tiles in the place of their region's ops.

use super::{
    facts::{Facts, in_one_step},
    region::Surroundings,
};
use crate::{
    edit::Editor,
    graph::{BlockId, Fold, Graph, NodeId, Op, Type, Value},
    scalar_op::ScalarOp,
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
        let mut editor = Editor { nodes: before, depth, location };
        let given = editor.call(graph, Work::Tiles(self.tiles), &self.operands, &types);
        for (&old, &new) in self.results.iter().zip(&given) {
            let new = facts.range_to_keep(old).map_or(new, |range| clamp(&mut editor, graph, new, range));
            editor.redefine(graph, old, new);
        }
        for node in after {
            match self.partials.iter().position(|(partial, _)| *partial == node) {
                Some(at) => fold_partials(&mut editor, graph, self.partials[at], given[self.results.len() + at]),
                None => editor.nodes.extend((!replaced.contains(&node)).then_some(node)),
            }
        }
        graph.blocks[id.0 as usize].nodes = [&editor.nodes, &block.nodes[end..]].concat();
    }
}

fn clamp(editor: &mut Editor, graph: &mut Graph, value: Value, (least, greatest): (i128, i128)) -> Value {
    let raised = editor.apply_with(graph, ScalarOp::Maximum, value, least);
    editor.apply_with(graph, ScalarOp::Minimum, raised, greatest)
}

/// In the order of the tiles, and from the node's own start or array.
fn fold_partials(editor: &mut Editor, graph: &mut Graph, (id, op): (NodeId, ScalarOp), partials: Value) {
    let node = in_one_step(graph, id).into_owned();
    let result = graph[node.results[0]].clone();
    let start = node.as_reduction().map(|it| it.starts[0]).unwrap_or_else(|| {
        let identity = op.identity(result.element).expect("it has one");
        editor.add(graph, Op::Scalar(identity), &[], Type::new(result.element, &[]))
    });
    let fold = Op::Reduce { axes: vec![0], fold: Fold::Plain(vec![op]), parts: 1 };
    let mut folded = editor.add(graph, fold, &[partials, start], result.clone());
    if let Some(update) = node.as_update() {
        folded = editor.add(graph, Op::Elementwise(op), &[update.arrays[0], folded], result);
    }
    editor.redefine(graph, node.results[0], folded);
}
