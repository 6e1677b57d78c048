//! Puts a barrier before each loop on tensors. IREE may otherwise schedule what makes the loop's input together
//! with what uses its result, and then finds that it has made a cycle.

use crate::{
    ir::{Builder, Op, Shaped},
    legalize::unknown,
};

pub fn insert(module: Op) {
    let is_on_tensors = |op: &Op| op.results().into_iter().any(|result| Shaped::try_of(result).is_some());
    for op in ["scf.for", "scf.while"].into_iter().flat_map(|name| module.find_all(name)).filter(is_on_tensors) {
        let builder = Builder::before(op);
        builder.opaque(unknown::zero(builder));
    }
}
