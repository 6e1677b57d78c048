//! Counts the trips of a loop that counts up from a constant to a constant.

use crate::{
    graph::{Graph, Node, Op},
    scalar_op::{Direction, ScalarOp},
};

/// For any other loop.
pub const GUESSED_TRIPS: u64 = 16;

#[derive(Clone, Copy)]
pub struct Counter {
    /// In the loop's state.
    pub position: usize,
    pub first: i128,
    pub trips: usize,
}

pub fn trip_count(graph: &Graph, node: &Node) -> Option<usize> {
    counter_of(graph, node).map(|counter| counter.trips)
}

pub fn counter_of(graph: &Graph, node: &Node) -> Option<Counter> {
    let Op::While(body) = node.op else { return None };
    let exit = graph[body].nodes.iter().map(|inner| &graph[*inner]).find(|inner| inner.op == Op::Exit)?;
    let test = graph.definition(exit.operands[0])?;
    (test.op == Op::Elementwise(ScalarOp::Compare(Direction::Lt))).then_some(())?;
    let position = graph[body].parameters.iter().position(|parameter| *parameter == test.operands[0])?;
    let next = graph.definition(graph[body].yields[position])?;
    let counts_up = next.op == Op::Elementwise(ScalarOp::Add)
        && next.operands[0] == test.operands[0]
        && graph.integer(next.operands[1]) == Some(1);
    let first = graph.integer(node.operands[position])?;
    let trips = usize::try_from((graph.integer(test.operands[1])? - first).max(0)).ok()?;
    counts_up.then_some(Counter { position, first, trips })
}
