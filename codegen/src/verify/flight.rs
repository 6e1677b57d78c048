//! Nothing reads a value that is still on its way, but for the interior of a nest, and each start has its wait.

use super::fault::{Result, require};
use crate::{
    graph::{Graph, Value},
    plan::{Body, Step},
};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;

/// Of the body's own steps. `owner` gives the value whose bytes an alias names.
pub fn check(graph: &Graph, body: &Body, owner: impl Fn(Value) -> Value) -> Result {
    let (mut in_flight, mut unfinished) = (VecDeque::new(), FxHashSet::<Value>::default());
    for step in &body.steps {
        match step {
            Step::Nest(nest) if nest.is_interior() => {
                unfinished.extend(&nest.outputs);
                continue;
            }
            Step::Nest(nest) if nest.is_border() => {
                require(nest.outputs.iter().all(|it| unfinished.remove(it)), "a border has no interior")?
            }
            Step::Wait(node) => {
                require(in_flight.pop_front() == Some(node), "a wait is not for the oldest start")?;
                unfinished.remove(&graph[*node].results[0]);
            }
            Step::Exit(_) => require(unfinished.is_empty(), "a loop ends with a collective in flight")?,
            _ => {}
        }
        let is_finished = |value: Value| !unfinished.contains(&owner(value));
        require(
            unfinished.is_empty() || step.uses(graph).into_iter().all(is_finished),
            "a value is read before its wait",
        )?;
        if let Step::Start(node) = step {
            in_flight.push_back(node);
            unfinished.extend(&graph[*node].results);
        }
    }
    require(unfinished.is_empty(), "a block ends with a collective in flight")
}
