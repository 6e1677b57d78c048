//! Keeps a padding apart from one with another value inside it.
//!
//! IREE fuses both into the dispatch that computes what they pad, and then cannot compile that.

use crate::ir::{Builder, Op};
use std::iter::successors;

/// These may be folded away before IREE forms its dispatches.
const VIEWS: [&str; 4] = ["tensor.cast", "tensor.collapse_shape", "tensor.expand_shape", "tensor.extract_slice"];

pub fn keep_apart<'c>(module: Op<'c>) {
    let source = |op: &Op<'c>| op.definition_of(op.operand(0));
    let fill = |pad: Op<'c>| pad.blocks()[0].terminator().operand(0);
    for outer in module.find_all("tensor.pad") {
        let is_view = |op: &Op| VIEWS.iter().any(|name| op.is(name));
        let inner = successors(source(&outer), |op| is_view(op).then(|| source(op))?).last();
        if inner.is_some_and(|inner| inner.is("tensor.pad") && fill(inner) != fill(outer)) {
            let mut operands = outer.operands();
            operands[0] = Builder::before(outer).opaque_tensor(operands[0]);
            outer.set_operands(&operands);
        }
    }
}
