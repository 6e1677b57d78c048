//! A power of integers, by squaring. IREE's own looks only at the low six bits of the exponent.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.power"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (base, exponent) = (op.tensor(0), op.tensor(1));
    let element = op.is_plain().then(|| base.element()).filter(|element| element.is_integer())?;
    let (zero, one) = (base.filled(0), base.filled(1));
    let (mut power, mut square, mut bits) = (one, base, exponent);
    for _ in 0..element.bits {
        power = (bits & one).compare("EQ", one).select(power * square, power);
        (square, bits) = (square * square, bits.binary("shift_right_logical", one));
    }
    if element.kind == Kind::Signed {
        // Only 1 and -1 have reciprocals that do not truncate to zero.
        power = (exponent.compare("LT", zero) & base.unary("abs").compare("NE", one)).select(zero, power);
    }
    Some(vec![power])
}
