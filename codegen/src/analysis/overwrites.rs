//! Finds the arrays that nodes would like to overwrite.

use crate::graph::{BlockId, Graph, Node, Op, Value};
use rustc_hash::FxHashMap;

/// By result, the array whose place it would take.
pub struct Overwrites(FxHashMap<Value, Value>);

#[derive(Clone, Copy)]
pub struct Overwrite {
    pub array: Value,
    pub result: Value,
}

impl Overwrites {
    pub fn of(graph: &Graph, function: BlockId) -> Self {
        let mut found = Self(FxHashMap::default());
        // What is in a branch comes before the branch, which builds on it.
        for node in graph.walk(function).into_iter().rev().map(|node| &graph[node]) {
            match (&node.op, graph.work(node)) {
                (Op::Update { .. } | Op::While(_), _) => {
                    found.0.extend(node.results.iter().copied().zip(node.operands.iter().copied()));
                }
                (_, Some(work)) => {
                    found.0.extend(
                        work.aliases().iter().map(|[operand, result]| (node.results[*result], node.operands[*operand])),
                    );
                }
                (Op::Case(branches), _) => {
                    for (position, &result) in node.results.iter().enumerate() {
                        let yields = branches.iter().map(|branch| graph[*branch].yields[position]);
                        let mut arrays = yields.filter_map(|it| found.before_updates(graph, it, graph.depth(result)));
                        let array = arrays.find(|array| graph[*array].bytes() == graph[result].bytes());
                        found.0.extend(array.map(|array| (result, array)));
                    }
                }
                _ => {}
            }
        }
        found
    }

    pub fn array_of(&self, result: Value) -> Option<Value> {
        self.0.get(&result).copied()
    }

    pub fn by(&self, node: &Node) -> impl Iterator<Item = Overwrite> {
        node.results.iter().filter_map(|&result| Some(Overwrite { array: self.array_of(result)?, result }))
    }

    /// The array from at most this depth that `value` is, or has been made from in place.
    fn before_updates(&self, graph: &Graph, mut value: Value, depth: usize) -> Option<Value> {
        while graph.depth(value) > depth {
            let node = graph.definition(value)?;
            value = if graph.renames(node) { node.operands[0] } else { self.array_of(value)? };
        }
        Some(value)
    }
}
