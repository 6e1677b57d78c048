//! Elementary functions go to a kernel where IREE's own are missing or inaccurate.
//!
//! For f64 it links to a libm that is not there, or computes `log1p(x)` as `log(1 + x)`. Its `sin` and
//! `cos` lose digits as the angle grows, its `pow` is `exp(y log x)` and so NaN for a negative base, and
//! its complex division and `abs` overflow early. Its f32 `exp`, `log` and `tanh` are good, and fuse.

use crate::{
    ir::{Block, Kind, Op, Rewrite, Tensor},
    legalize::kernel::{self, Call},
};
use manifest::{Kernel, MathFunction};

pub const REWRITE: Rewrite = Rewrite {
    home: module_path!(),
    roots: &[
        "stablehlo.abs",
        "stablehlo.atan2",
        "stablehlo.cbrt",
        "stablehlo.cosine",
        "stablehlo.divide",
        "stablehlo.exponential",
        "stablehlo.exponential_minus_one",
        "stablehlo.log",
        "stablehlo.log_plus_one",
        "stablehlo.logistic",
        "stablehlo.power",
        "stablehlo.remainder",
        "stablehlo.rsqrt",
        "stablehlo.sign",
        "stablehlo.sine",
        "stablehlo.sqrt",
        "stablehlo.tan",
        "stablehlo.tanh",
    ],
    apply,
};

/// The kernel's function for `op`, if IREE's own will not do.
fn function_for(op: Op) -> Option<MathFunction> {
    use MathFunction::*;
    let element = op.tensors().first().filter(|_| op.is_plain())?.element();
    let (is_complex, is_real) = (element.kind == Kind::Complex, element.kind == Kind::Float);
    let (any, double) = (is_complex || is_real, is_complex || (is_real && element.bits == 64));
    let (function, is_needed) = match op.name().strip_prefix("stablehlo.")? {
        "atan2" => (Atan2, any),
        "cbrt" => (Cbrt, any),
        "cosine" => (Cos, any),
        "power" => (Power, any),
        "sine" => (Sin, any),
        "tan" => (Tan, any),
        "remainder" => (Remainder, is_real),
        "exponential" => (Exp, double),
        "exponential_minus_one" => (Expm1, double),
        "log" => (Log, double),
        "log_plus_one" => (Log1p, double),
        "logistic" => (Logistic, double),
        "tanh" => (Tanh, double),
        "abs" => (Abs, is_complex),
        "divide" => (Divide, is_complex),
        "rsqrt" => (Rsqrt, is_complex),
        "sign" => (Sign, is_complex),
        "sqrt" => (Sqrt, is_complex),
        _ => return None,
    };
    is_needed.then_some(function)
}

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let function = function_for(op).filter(|_| kernel::can_replace(op))?;
    let (operands, result) = (op.tensors(), op.declared(0));
    if function == MathFunction::Power && operands[1].splat() == Some(2.0) {
        return Some(vec![operands[0] * operands[0]]);
    }
    let operands: Vec<Tensor> = operands.into_iter().map(Tensor::at_least_f32).collect();
    let wide = if result.element().is_narrow_float() { operands[0].element() } else { result.element() };
    let computed =
        Call::new(Kernel::Math(function), &operands).batched(result.rank()).results(&[result.type_with(wide)]);
    Some(vec![computed[0].convert(result.element())])
}

/// Whether `body` has to be applied to whole tensors, because a kernel does one of its ops.
pub fn needs_lifting(body: Block) -> bool {
    body.can_lift() && body.ops().into_iter().any(|op| function_for(op).is_some())
}
