//! Which collectives may run beside computation, and how much memory that may take.

use crate::graph::{Graph, Node};
use manifest::native::{FEWEST_BYTES_OVERLAPPED, Transfer, Work};

const LEAST_CAP: usize = 64 << 20;
/// The cap has room for so many of the largest collective.
const LARGEST_IN_FLIGHT: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Overlap {
    Nothing,
    Large,
    /// So that small tests reach the code for large programs.
    All,
}

impl Overlap {
    pub fn is_worth_it(self, graph: &Graph, node: &Node) -> bool {
        let least = if self == Self::All { 1 } else { FEWEST_BYTES_OVERLAPPED };
        self != Self::Nothing && reorderable(graph, node).is_some() && bytes_exchanged(graph, node) >= least
    }
}

/// A collective that every rank runs at the same place in the program, so that all may move it alike.
pub fn reorderable<'a>(graph: &'a Graph, node: &Node) -> Option<&'a Transfer> {
    let Some(Work::Exchange(transfer)) = graph.work(node) else { return None };
    let is_whole = transfer.route.as_ref().is_none_or(|route| route.sends && route.receives);
    (is_whole && !graph.keeps_exchanges).then_some(transfer)
}

/// Those of a collective's operand or of its result, whichever are more.
pub fn bytes_exchanged(graph: &Graph, node: &Node) -> usize {
    graph[node.operands[0]].bytes().max(graph[node.results[0]].bytes())
}

/// The most bytes that overlap may add to what a block holds at any time, given its collectives.
pub fn cap_for<'a>(graph: &Graph, exchanges: impl Iterator<Item = &'a Node>) -> usize {
    exchanges.map(|node| LARGEST_IN_FLIGHT * bytes_exchanged(graph, node)).fold(LEAST_CAP, usize::max)
}
