//! A `map` whose region needs a kernel becomes that region's ops on whole tensors.

use super::math;
use crate::ir::{Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.map"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let body = op.blocks()[0];
    (op.is_plain() && math::needs_lifting(body)).then(|| body.lift(&op.tensors()))
}
