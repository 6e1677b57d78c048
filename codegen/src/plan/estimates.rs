//! Guesses how long a block's code is, and how long it runs.

use super::steps::{Body, Step};
use crate::{
    analysis::{GUESSED_TRIPS, trip_count},
    graph::Graph,
};

/// In the instructions of one function, roughly. A longer block is cut into several.
pub const MOST_WEIGHT: usize = 600;
const WEIGHT_OF_A_CALL: usize = 4;
const WEIGHT_OF_A_LOOP: usize = 8;
const CYCLES_OF_A_CALL: u64 = 1000;

/// Sets the weight and the cycles of this body, and of those in it.
pub fn fill_in(graph: &Graph, body: &mut Body) {
    body.steps.iter_mut().flat_map(Step::bodies_mut).for_each(|inner| fill_in(graph, inner));
    body.weight = body.steps.iter().map(weight).sum::<usize>().min(MOST_WEIGHT) + WEIGHT_OF_A_CALL * body.moves.len();
    body.cycles = body.steps.iter().map(|step| cycles(graph, step)).fold(1, u64::saturating_add);
}

pub fn weight(step: &Step) -> usize {
    match step {
        Step::Nest(nest) if nest.is_inline => nest.cost + nest.leaves.len(),
        Step::Alias(_) => 0,
        Step::While(_, body) => WEIGHT_OF_A_LOOP + body.weight,
        Step::Case(_, branches) => WEIGHT_OF_A_CALL + branches.iter().map(|branch| branch.weight).sum::<usize>(),
        _ => WEIGHT_OF_A_CALL,
    }
}

fn cycles(graph: &Graph, step: &Step) -> u64 {
    match step {
        Step::Nest(nest) => nest.cycles,
        Step::While(node, body) => {
            body.cycles.saturating_mul(trip_count(graph, &graph[*node]).map_or(GUESSED_TRIPS, |trips| trips as u64))
        }
        Step::Case(_, branches) => branches.iter().map(|branch| branch.cycles).max().unwrap_or(0),
        Step::Call(_) | Step::Wait(_) => CYCLES_OF_A_CALL,
        _ => 0,
    }
}
