//! Programs that older releases of JAX exported end some functions with `stablehlo.return`, which crashes the inliner.

use crate::ir::{Builder, Op};

pub fn end_functions_properly(module: Op) {
    let ends_function = |op: &Op| op.is("stablehlo.return") && op.parent().is_some_and(|it| it.is("func.func"));
    for op in Vec::from_iter(module.walk().filter(ends_function)) {
        Builder::before(op).op("func.return", &op.operands()).insert(&[]);
        op.erase();
    }
}
