//! `sinh` and `cosh`. CHLO's expansions add a constant to the exponent, which costs hundreds of units in the last place.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["chlo.sinh", "chlo.cosh"], apply };

/// `exp` overflows a little above these, before the functions do.
const LARGEST_EXPONENT_F32: i128 = 88;
const LARGEST_EXPONENT_F64: i128 = 709;

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (x, is_sinh) = (op.is_plain().then(|| op.tensor(0).at_least_f32())?, op.is("chlo.sinh"));
    let result = match x.element().kind {
        Kind::Complex if is_sinh => times_minus_i(times_i(x).unary("sine")),
        Kind::Complex => times_i(x).unary("cosine"),
        _ => of_real(x, is_sinh),
    };
    Some(vec![result.convert(op.declared(0).element())])
}

fn of_real(x: Tensor, is_sinh: bool) -> Tensor {
    let (size, half, one) = (x.unary("abs"), x.filled_with(0.5), x.filled(1));
    let largest = if x.element().bits == 32 { LARGEST_EXPONENT_F32 } else { LARGEST_EXPONENT_F64 };
    let is_huge = size.compare("GT", x.filled(largest));
    let exponent = is_huge.select(size * half, size);
    if is_sinh {
        let less_one = exponent.unary("exponential_minus_one");
        let power = less_one + one;
        x.unary("sign") * is_huge.select(half * power * power, half * (less_one + less_one / power))
    } else {
        let power = exponent.unary("exponential");
        is_huge.select(half * power * power, half * power + half / power)
    }
}

fn times_i(z: Tensor) -> Tensor {
    let [real, imaginary] = z.parts();
    Tensor::from_parts([imaginary.unary("negate"), real])
}

fn times_minus_i(z: Tensor) -> Tensor {
    let [real, imaginary] = z.parts();
    Tensor::from_parts([imaginary, real.unary("negate")])
}
