//! Lets IREE compile a loop in a branch that is kept only for its collectives or streams.
//!
//! IREE does not look into a branch that gives no tensor, so a wait stays in front of each loop there. It then tries to move that
//! wait into the loop, over and over, and gives up on the program. A barrier hides the wait.

use super::dynamic_loops::hide_computed_tensors;
use crate::ir::Op;
use std::collections::HashSet;

pub fn hide(module: Op) {
    // Barriers are what keeps such a branch. Which of its results are dead is known only later.
    let barriers = module.find_all("util.optimization_barrier");
    let around_barriers = barriers.into_iter().flat_map(Op::ancestors);
    let kept: HashSet<usize> = around_barriers.filter(|op| op.name().starts_with("scf.")).map(Op::id).collect();
    let loops = module.walk().filter(|op| op.is("scf.for") || op.is("scf.while"));
    for op in loops.filter(|op| op.ancestors().any(|outer| kept.contains(&outer.id()))) {
        hide_computed_tensors(op);
    }
}
