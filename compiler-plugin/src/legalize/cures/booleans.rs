//! IREE adds booleans as one-bit integers, so that true and true give false. The spec's sum is their `or`.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.add"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    (op.is_plain() && op.tensor(0).element().kind == Kind::Bool).then(|| vec![op.tensor(0) | op.tensor(1)])
}
