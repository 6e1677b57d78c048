//! Walks a graph: each value is defined once, before its uses and in a block that encloses them.

use super::{
    bounds::Bounds,
    fault::{Result, require},
    types,
};
use crate::graph::{BlockId, Fold, Graph, NodeId, Op, Value};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    Visible,
    OutOfScope,
}

struct Walk<'a> {
    graph: &'a Graph,
    states: Vec<State>,
    bounds: Bounds,
}

pub fn verify_graph(graph: &Graph, function: BlockId) -> Result {
    Walk { graph, states: vec![State::Undefined; graph.values.len()], bounds: Bounds::default() }.block(function, 0, 0)
}

impl Walk<'_> {
    fn define(&mut self, values: &[Value], node: Option<NodeId>, depth: usize) -> Result {
        for &value in values {
            require(self.states[value.0 as usize] == State::Undefined, "a value is defined twice")?;
            let is_recorded = self.graph.node_of(value) == node && self.graph.depth(value) == depth;
            require(is_recorded, "a value is not where its definition says")?;
            self.states[value.0 as usize] = State::Visible;
        }
        Ok(())
    }

    fn are_visible(&self, values: &[Value]) -> Result {
        let is_visible = |value: &Value| self.states[value.0 as usize] == State::Visible;
        require(values.iter().all(is_visible), "a use is not dominated by its definition")
    }

    fn block(&mut self, id: BlockId, depth: usize, exits: usize) -> Result {
        let (graph, block) = (self.graph, &self.graph[id]);
        let found = block.nodes.iter().filter(|node| graph[**node].op == Op::Exit).count();
        require(found == exits, "a loop has one exit, and another block none")?;
        self.define(&block.parameters, None, depth)?;
        for &id in &block.nodes {
            let node = &graph[id];
            let own = self.are_visible(&node.operands).and_then(|()| types::check(graph, node));
            own.and_then(|()| self.bounds.check(graph, node)).map_err(|fault| fault.at(graph, id))?;
            for &inner in node.op.blocks() {
                self.block(inner, depth + 1, usize::from(matches!(node.op, Op::While(_))))?;
            }
            if let Some(fold) = node.fold().and_then(Fold::block) {
                // It keeps the depth at which it was built, though its node may have been hoisted out of a loop.
                let built_at = graph[fold].parameters.first().map_or(0, |parameter| graph.depth(*parameter));
                self.block(fold, built_at.max(depth + 1), 0)?;
            }
            self.define(&node.results, Some(id), depth)?;
        }
        self.are_visible(&block.yields)?;
        let own = block.nodes.iter().flat_map(|node| &graph[*node].results).chain(&block.parameters);
        own.for_each(|value| self.states[value.0 as usize] = State::OutOfScope);
        Ok(())
    }
}
