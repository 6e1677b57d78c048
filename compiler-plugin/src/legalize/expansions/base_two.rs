//! `exp2` and `log2`, by ops that both pipelines have. Each is exact where its result is a whole power or exponent.

use crate::ir::{Kind, Op, Rewrite, Tensor};
use std::f64::consts::LOG2_E;

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.exp2", "stablehlo.log2"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let x = op.is_plain().then(|| op.tensor(0).at_least_f32())?;
    let result = if op.is("stablehlo.exp2") {
        x.filled(2).binary("power", x)
    } else if x.element().kind == Kind::Complex {
        Tensor::from_parts(x.unary("log").parts().map(from_natural))
    } else {
        let (close, width) = (from_natural(x.unary("log")), x.element().bits);
        let (bits, mantissa) =
            (x.bitcast(x.convert_to(Kind::Signed, width).element()), if width == 32 { 23 } else { 52 });
        let is_power = (bits & bits.filled((1 << mantissa) - 1)).compare("EQ", bits.filled(0));
        is_power.select(close.unary("round_nearest_even"), close)
    };
    Some(vec![result.convert(op.declared(0).element())])
}

fn from_natural(logarithm: Tensor) -> Tensor {
    logarithm * logarithm.filled_with(LOG2_E)
}
