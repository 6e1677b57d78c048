//! Makes conversion to an integer saturate, and give 0 for NaN, as in XLA. IREE's gives any bits there.

use crate::{
    ir::{Kind, Op, Rewrite, Tensor},
    legalize::saturation::{IS_GUARDED, saturate},
};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.convert"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (operand, target) = (op.tensor(0), op.is_plain().then(|| op.declared(0).element())?);
    let is_inexact = matches!(operand.element().kind, Kind::Float | Kind::Complex);
    (is_inexact && target.is_integer() && !op.flag(IS_GUARDED)).then(|| vec![saturate(operand, target, target.range())])
}
