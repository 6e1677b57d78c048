//! Recognises a batch of loops: one that runs while any member goes on, and leaves the others as they are.

use super::facts::in_one_step;
use crate::{
    graph::{BlockId, Fold, Graph, Node, Op, Value},
    scalar_op::ScalarOp,
};
use rustc_hash::FxHashSet;

/// Bounds the search through selects and conjunctions.
const DEEPEST: usize = 8;

pub struct Guard {
    /// For each member, whether it goes on.
    pub goes_on: Value,
    /// A scalar that must hold too, such as a limit on the trips.
    pub and: Option<Value>,
}

pub fn condition(graph: &Graph, body: BlockId) -> Value {
    let exit = graph[body].nodes.iter().map(|node| &graph[*node]).find(|node| node.op == Op::Exit);
    exit.expect("a loop has an exit").operands[0]
}

fn as_elementwise(graph: &Graph, value: Value, op: ScalarOp) -> Option<&[Value]> {
    graph.definition(value).filter(|node| node.op == Op::Elementwise(op)).map(|node| &node.operands[..])
}

/// The tensor of which `value` says whether any element holds.
fn any_of(graph: &Graph, value: Value) -> Option<Value> {
    let node = in_one_step(graph, graph.node_of(value)?);
    let it = node.as_reduction()?;
    (*it.fold == Fold::Plain(vec![ScalarOp::Or]) && graph.integer(it.starts[0]) == Some(0)).then(|| it.inputs[0])
}

impl Guard {
    /// `None` unless a member that has stopped stays so.
    pub fn of(graph: &Graph, body: BlockId) -> Option<Self> {
        let condition = condition(graph, body);
        let guard = match as_elementwise(graph, condition, ScalarOp::And) {
            Some(&[left, right]) => [(left, right), (right, left)]
                .into_iter()
                .find_map(|(any, other)| Some(Self { goes_on: any_of(graph, any)?, and: Some(other) }))?,
            _ => Self { goes_on: any_of(graph, condition)?, and: None },
        };
        let (block, depth) = (&graph[body], graph.depth(*graph[body].parameters.first()?));
        let (mut pending, mut seen) = (vec![guard.goes_on], FxHashSet::default());
        while let Some(value) = pending.pop() {
            match graph.definition(value) {
                _ if graph.depth(value) < depth || !seen.insert(value) => {}
                Some(Node { op, operands, .. }) if op.blocks().is_empty() => pending.extend(operands),
                Some(_) => return None,
                None => {
                    guard.freezes(graph, body, block.parameters.iter().position(|it| *it == value)?).then_some(())?
                }
            }
        }
        Some(guard)
    }

    /// Whether a trip in which no member goes on leaves the state at `position` as it is.
    pub fn freezes(&self, graph: &Graph, body: BlockId, position: usize) -> bool {
        let (old, mut new) = (graph[body].parameters[position], graph[body].yields[position]);
        while let Some(&[_, _, if_false]) =
            as_elementwise(graph, new, ScalarOp::Select).filter(|it| self.rules_out(graph, it[0], DEEPEST))
        {
            new = if_false;
        }
        new == old || (old == self.goes_on && self.rules_out(graph, new, DEEPEST))
    }

    /// Whether all of `value` is false when no member goes on.
    fn rules_out(&self, graph: &Graph, value: Value, depth: usize) -> bool {
        let source = graph.source(value);
        let terms = as_elementwise(graph, source, ScalarOp::And).filter(|_| depth > 0).unwrap_or_default();
        source == self.goes_on || terms.iter().any(|term| self.rules_out(graph, *term, depth - 1))
    }
}
