//! Keeps a loop that takes no trip, or a branch, from giving the wrong bytes in a program with dynamic shapes.
//!
//! IREE packs several tensors into one buffer, and carries each through control flow as a buffer, its size
//! and an offset. Its range analysis knows nothing about the size of a dynamic pack, and takes that to mean
//! that it equals the size on the other path. Then it drops the offset. A barrier makes the tensor a buffer
//! of its own.

use crate::ir::{Builder, Op, Shaped};

const CARRIERS: [&str; 4] = ["scf.for", "scf.while", "scf.yield", "scf.condition"];

pub fn unpack_carried_tensors(module: Op) {
    let is_dynamic = |value| Shaped::try_of(value).is_some_and(|tensor| tensor.element_count().is_none());
    if !module.walk().flat_map(Op::results).any(is_dynamic) {
        return;
    }
    module.walk().filter(|op| CARRIERS.iter().any(|name| op.is(name))).for_each(hide_computed_tensors);
}

/// Passes its operands through barriers. What only passes through a block has had one where it came in.
pub fn hide_computed_tensors(op: Op) {
    let hidden = |value| {
        let is_computed = Shaped::try_of(value).is_some() && op.definition_of(value).is_some();
        if is_computed { Builder::before(op).opaque_tensor(value) } else { value }
    };
    op.set_operands(&op.operands().into_iter().map(hidden).collect::<Vec<_>>());
}
