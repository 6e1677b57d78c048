//! Finds the nodes, and the state of loops and branches, that a function's results and effects need.

use crate::{
    build::Builder,
    graph::{BlockId, Fold, Graph, NodeId, Op, Value},
    target::Target,
};
use manifest::native::Work;
use rustc_hash::FxHashMap;

pub struct Liveness {
    values: Vec<bool>,
    nodes: Vec<bool>,
    /// How many live nodes and blocks use each value.
    uses: Vec<u32>,
}

struct Marker<'a> {
    graph: &'a Graph,
    found: Liveness,
    pending: Vec<Value>,
    parents: FxHashMap<NodeId, NodeId>,
    /// The loop of each parameter, and its position.
    loops: FxHashMap<Value, (NodeId, usize)>,
    /// Of each result of a loop or a branch.
    positions: FxHashMap<Value, usize>,
}

/// Removes the nodes that are not needed, and the state that is not.
pub fn sweep(builder: &mut Builder, function: BlockId, _: &Target) -> BlockId {
    Liveness::of(builder, function).sweep(&mut builder.graph, function);
    function
}

impl Liveness {
    pub fn of(graph: &Graph, function: BlockId) -> Self {
        let (values, nodes) = (graph.values.len(), graph.walk(function));
        let found = Self { values: vec![false; values], nodes: vec![false; graph.nodes.len()], uses: vec![0; values] };
        let pending = graph[function].yields.clone();
        let (parents, loops, positions) = Default::default();
        let mut marker = Marker { graph, found, pending, parents, loops, positions };
        for &node in &nodes {
            for &block in graph[node].op.blocks() {
                marker.positions.extend(graph[node].results.iter().copied().zip(0..));
                marker.parents.extend(graph[block].nodes.iter().map(|inner| (*inner, node)));
                marker.loops.extend(graph[block].parameters.iter().enumerate().map(|(at, it)| (*it, (node, at))));
            }
        }
        let is_effect = |node: &NodeId| match graph.work(&graph[*node]) {
            Some(Work::Exchange(_)) => graph.keeps_exchanges,
            _ => graph.communicates(&graph[*node]),
        };
        nodes.into_iter().filter(is_effect).for_each(|node| marker.mark_node(node));
        while let Some(value) = marker.pending.pop() {
            marker.mark_value(value);
        }
        marker.found
    }

    pub fn needs(&self, value: Value) -> bool {
        self.values[value.0 as usize]
    }

    pub fn runs(&self, node: NodeId) -> bool {
        self.nodes[node.0 as usize]
    }

    pub fn is_used_once(&self, value: Value) -> bool {
        self.uses[value.0 as usize] == 1
    }

    fn sweep(&self, graph: &mut Graph, block: BlockId) {
        graph.blocks[block.0 as usize].nodes.retain(|node| self.runs(*node));
        for node in graph[block].nodes.clone() {
            if let Some(fold) = graph[node].fold().and_then(Fold::block) {
                self.sweep(graph, fold);
            }
            let (op, results) = (graph[node].op.clone(), graph[node].results.clone());
            let keep = |values: &mut Vec<Value>| {
                let mut results = results.iter();
                values.retain(|_| results.next().is_some_and(|result| self.needs(*result)));
            };
            for &inner in op.blocks() {
                self.sweep(graph, inner);
                keep(&mut graph.blocks[inner.0 as usize].parameters);
                keep(&mut graph.blocks[inner.0 as usize].yields);
            }
            if matches!(op, Op::While(_)) {
                keep(&mut graph.nodes[node.0 as usize].operands);
            }
            if !op.blocks().is_empty() {
                keep(&mut graph.nodes[node.0 as usize].results);
            }
        }
    }
}

impl Marker<'_> {
    fn mark_value(&mut self, value: Value) {
        let graph = self.graph;
        self.found.uses[value.0 as usize] += 1;
        if std::mem::replace(&mut self.found.values[value.0 as usize], true) {
            return;
        }
        if let Some(&(node, position)) = self.loops.get(&value) {
            return self.pending.push(graph[node].results[position]);
        }
        let Some(node) = graph.node_of(value) else { return };
        self.mark_node(node);
        for &block in graph[node].op.blocks() {
            let position = self.positions[&value];
            self.pending.push(graph[block].yields[position]);
            if matches!(graph[node].op, Op::While(_)) {
                self.pending.push(graph[node].operands[position]);
            }
        }
    }

    fn mark_node(&mut self, node: NodeId) {
        let graph = self.graph;
        if std::mem::replace(&mut self.found.nodes[node.0 as usize], true) {
            return;
        }
        match &graph[node].op {
            Op::While(body) => {
                let exit = graph[*body].nodes.iter().find(|inner| graph[**inner].op == Op::Exit);
                self.mark_node(*exit.expect("a loop has an exit"));
            }
            _ => self.pending.extend(&graph[node].operands),
        }
        if let Some(block) = graph[node].fold().and_then(Fold::block) {
            self.pending.extend(&graph[block].yields);
        }
        if let Some(&parent) = self.parents.get(&node) {
            self.mark_node(parent);
        }
    }
}
