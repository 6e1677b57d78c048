//! Elementary functions. They come from the `libm` crate, not the system, so all hosts get the same bits.

mod complex;

use crate::{
    number::Number,
    tensor::{Operand, Output},
};
use manifest::{ElementType, MathFunction, native::LibraryFunction};
use num_complex::{Complex32, Complex64};

pub fn apply(function: MathFunction, operands: &[Operand], result: &mut Output) {
    let (x, y) = (&operands[0], &operands[operands.len() - 1]);
    match (x.element, function) {
        (ElementType::F32, _) => map(x, y, result, single(function)),
        (ElementType::F64, _) => map(x, y, result, double(function)),
        (ElementType::Complex64, MathFunction::Abs) => map(x, y, result, |z: Complex32, _| libm::hypotf(z.re, z.im)),
        (ElementType::Complex128, MathFunction::Abs) => map(x, y, result, |z: Complex64, _| libm::hypot(z.re, z.im)),
        (ElementType::Complex64, _) => {
            let wide = complex::function(function);
            map(x, y, result, |z: Complex32, w| Complex32::narrow(wide(z.widen(), w.widen())))
        }
        (ElementType::Complex128, _) => map(x, y, result, complex::function(function)),
        (other, _) => panic!("there is no {function:?} of {other}"),
    }
}

/// For native code's vectors. `others` has the second operands, and then any third ones.
pub fn apply_in_place(function: LibraryFunction, x: &mut [f64], others: &[f64]) {
    let (y, z) = others.split_at(x.len());
    let function = double(match function {
        LibraryFunction::Cbrt => MathFunction::Cbrt,
        LibraryFunction::Cos => MathFunction::Cos,
        LibraryFunction::Power => MathFunction::Power,
        LibraryFunction::Remainder => MathFunction::Remainder,
        LibraryFunction::Sin => MathFunction::Sin,
        LibraryFunction::Tan => MathFunction::Tan,
        LibraryFunction::SingleFma => {
            return fused(x, y, z, |x, y, z| libm::fmaf(x as f32, y as f32, z as f32).into());
        }
        LibraryFunction::DoubleFma => return fused(x, y, z, libm::fma),
    });
    x.iter_mut().zip(y).for_each(|(x, y)| *x = function(*x, *y));
}

fn fused(x: &mut [f64], y: &[f64], z: &[f64], multiply_add: impl Fn(f64, f64, f64) -> f64) {
    x.iter_mut().zip(y).zip(z).for_each(|((x, y), z)| *x = multiply_add(*x, *y, *z));
}

/// A function of one argument ignores the second.
fn map<T: Number, U: Number>(x: &Operand, y: &Operand, result: &mut Output, function: impl Fn(T, T) -> U) {
    for ((x, y), z) in x.values().iter().zip(y.values()).zip(result.values()) {
        *z = function(*x, *y);
    }
}

macro_rules! real_functions {
    ($name:ident: $type:ty) => {
        fn $name(function: MathFunction) -> fn($type, $type) -> $type {
            type Libm = libm::Libm<$type>;
            match function {
                MathFunction::Atan2 => Libm::atan2,
                MathFunction::Cbrt => |x, _| Libm::cbrt(x),
                MathFunction::Cos => |x, _| Libm::cos(x),
                MathFunction::Exp => |x, _| Libm::exp(x),
                MathFunction::Expm1 => |x, _| Libm::expm1(x),
                MathFunction::Log => |x, _| Libm::log(x),
                MathFunction::Log1p => |x, _| Libm::log1p(x),
                MathFunction::Logistic => |x, _| 1.0 / (1.0 + Libm::exp(-x)),
                MathFunction::Power => Libm::pow,
                MathFunction::Remainder => Libm::fmod,
                MathFunction::Sin => |x, _| Libm::sin(x),
                MathFunction::Tan => |x, _| Libm::tan(x),
                MathFunction::Tanh => |x, _| Libm::tanh(x),
                other => panic!("compiled code does the real {other:?} itself"),
            }
        }
    };
}

real_functions!(single: f32);
real_functions!(double: f64);
