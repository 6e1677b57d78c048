//! Counts the trips of a loop that counts up from a constant to a constant.

use crate::{
    graph::{Graph, Node, Op},
    scalar_op::{Direction, ScalarOp},
};

/// For any other loop.
pub const GUESSED_TRIPS: u64 = 16;

pub fn trip_count(graph: &Graph, node: &Node) -> Option<usize> {
    let Op::While(body) = node.op else { return None };
    let exit = graph[body].nodes.iter().map(|inner| &graph[*inner]).find(|inner| inner.op == Op::Exit)?;
    let test = graph.definition(exit.operands[0])?;
    (test.op == Op::Elementwise(ScalarOp::Compare(Direction::Lt))).then_some(())?;
    let position = graph[body].parameters.iter().position(|parameter| *parameter == test.operands[0])?;
    let next = graph.definition(graph[body].yields[position])?;
    let counts_up = next.op == Op::Elementwise(ScalarOp::Add)
        && next.operands[0] == test.operands[0]
        && graph.integer(next.operands[1]) == Some(1);
    let trips = graph.integer(test.operands[1])? - graph.integer(node.operands[position])?;
    usize::try_from(trips.max(0)).ok().filter(|_| counts_up)
}
