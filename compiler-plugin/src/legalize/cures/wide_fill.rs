//! Keeps apart two paddings of 64-bit elements that have one size and one value.
//!
//! IREE turns a fill that wide into a dispatch, merges equal ones, and then writes both contents into the one.

use crate::ir::{Builder, Element, Op, Shaped};
use std::collections::HashSet;

pub fn keep_apart(module: Op) {
    let mut sizes = HashSet::new();
    for op in module.walk().filter(|op| op.is("tensor.pad") || op.is("linalg.fill")) {
        let (result, is_pad) = (Shaped::of(op.result(0)), op.is("tensor.pad"));
        let is_padding = is_pad || op.users_of(op.result(0)).iter().any(|user| user.is("tensor.insert_slice"));
        if is_padding && Element::of(result.element).bits == 64 && !sizes.insert(result.element_count()) {
            let user = if is_pad { op.blocks()[0].terminator() } else { op };
            let mut operands = user.operands();
            operands[0] = Builder::before(op).opaque(operands[0]);
            user.set_operands(&operands);
        }
    }
}
