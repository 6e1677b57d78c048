//! A conversion of floats to integers that saturates, and gives 0 for NaN, as in XLA.

use crate::ir::{Element, Kind, Tensor};

/// On a conversion whose result is used only where its operand is in range.
pub const IS_GUARDED: &str = "collectives.guarded";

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
