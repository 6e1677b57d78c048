//! A product with a converted boolean is a `select` in XLA, so it is 0 wherever that is false, even for a NaN. Programs
//! rely on that. XLA does so only where nothing but reshapes lies between the two, and not in bf16 or narrower floats.

use crate::ir::{Kind, Op, Rewrite, Tensor};
use std::iter::successors;

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.multiply"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (side, mask) = (0..2).find_map(|side| Some((side, mask_of(op.definition_of(op.operand(side))?)?)))?;
    let (other, element) = (op.tensor(1 - side), op.declared(0).element());
    let is_served = element.kind == Kind::Complex
        || (element.kind == Kind::Float && (element.bits >= 32 || element.to_string() == "f16"));
    let mask = other.builder.tensor(mask.operand(0));
    is_served
        .then(|| vec![if op.is_static() { mask.reshape(&other.shape()) } else { mask }.select(other, other.filled(0))])
}

/// The conversion of booleans that `op` is, or is a reshape of.
fn mask_of(op: Op) -> Option<Op> {
    let is_reshape = |op: &Op| op.is("stablehlo.reshape") && op.is_static();
    let source = successors(Some(op), |op| is_reshape(op).then(|| op.definition_of(op.operand(0)))?).last()?;
    (source.is("stablehlo.convert") && source.is_plain() && source.tensor(0).element().kind == Kind::Bool)
        .then_some(source)
}
