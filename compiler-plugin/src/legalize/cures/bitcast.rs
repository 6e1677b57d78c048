//! Drops a `bitcast_convert` to the same type, on which IREE crashes if that is complex.

use crate::ir::{Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.bitcast_convert"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    (Tensor::types(&op.tensors()) == op.result_types()).then(|| op.tensors())
}
