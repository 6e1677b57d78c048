//! Makes conversion to an integer saturate, and give 0 for NaN, as in XLA. IREE's gives any bits there.

use crate::ir::{Element, Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.convert"], apply };

/// On a conversion whose result is used only where its operand is in range.
const IS_GUARDED: &str = "collectives.guarded";

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (operand, target) = (op.tensor(0), op.is_plain().then(|| op.declared(0).element())?);
    let is_inexact = matches!(operand.element().kind, Kind::Float | Kind::Complex);
    (is_inexact && target.is_integer() && !op.flag(IS_GUARDED)).then(|| vec![saturate(operand, target, target.range())])
}

/// Converts to `target`, within `range`.
pub fn saturate<'c>(operand: Tensor<'c>, target: Element<'c>, (least, greatest): (i128, i128)) -> Tensor<'c> {
    let real = if operand.element().kind == Kind::Complex { operand.parts()[0] } else { operand.at_least_f32() };
    let plain = Tensor::op("convert", &[real]).attr(IS_GUARDED, "unit").tensor(real.type_with(target));
    let integer = |number| real.builder.scalar(number, target).spread_like(real);
    // Both bounds are powers of two, or zero, so every float has them exactly.
    let low = real.compare("GT", real.filled(least)).select(plain, integer(least));
    let bounded = real.compare("GE", real.filled(greatest + 1)).select(integer(greatest), low);
    real.compare("EQ", real).select(bounded, integer(0))
}
