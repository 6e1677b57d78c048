//! Elementwise ops on vectors. Where the spec leaves a result open, it is XLA's.

use super::{
    conversion::{convert, reduce_precision},
    gamma,
    math::{self, floor, nearest_even},
    power,
    writer::{Lanes, Scalar},
};
use crate::{
    element::Element,
    scalar_op::{Direction, ScalarOp},
};
use manifest::native::LibraryFunction;

/// `from` is the element type of the last operand.
pub fn apply<'w>(op: ScalarOp, operands: &[Lanes<'w>], from: Element, to: Element) -> Lanes<'w> {
    match (op, from) {
        (ScalarOp::Select, _) => operands[0].select(operands[1], operands[2]),
        (ScalarOp::Bitcast, _) => operands[0].cast("bitcast", Scalar::of(to)),
        (ScalarOp::Convert, _) => convert(operands[0], from, to),
        (_, Element::Narrow(_)) => {
            let wide = Vec::from_iter(operands.iter().map(|operand| convert(*operand, from, Element::F32)));
            convert(on_floats(op, &wide), to.widened(), to)
        }
        (_, Element::F32 | Element::F64) => on_floats(op, operands),
        _ => on_integers(op, operands, from),
    }
}

fn relation(direction: Direction) -> &'static str {
    match direction {
        Direction::Eq => "eq",
        Direction::Ne => "ne",
        Direction::Lt => "lt",
        Direction::Le => "le",
        Direction::Gt => "gt",
        Direction::Ge => "ge",
    }
}

fn on_floats<'w>(op: ScalarOp, operands: &[Lanes<'w>]) -> Lanes<'w> {
    use ScalarOp::*;
    let (x, y) = (operands[0], *operands.get(1).unwrap_or(&operands[0]));
    match op {
        Abs => x.abs(),
        Add => x + y,
        Atan2 => math::atan2(x, y),
        Cbrt => power::cube_root(x),
        Ceil => -floor(-x),
        Compare(Direction::Ne) => x.compare("une", y),
        Compare(direction) => x.compare(&format!("o{}", relation(direction)), y),
        CopySign => x.with_sign_of(y),
        Cosine => math::circular(LibraryFunction::Cos, x),
        Digamma => gamma::digamma(x),
        Divide => x / y,
        Exponential => math::exp(x),
        ExponentialMinusOne => math::expm1(x),
        Floor => floor(x),
        IsFinite => x.abs().compare("olt", x.float(f64::INFINITY)),
        Lgamma => gamma::lgamma(x),
        Log => math::log(x),
        LogPlusOne => math::log1p(x),
        Logistic => math::logistic(x),
        Maximum => x.intrinsic("maximum", &[y], ""),
        Minimum => x.intrinsic("minimum", &[y], ""),
        Multiply => x * y,
        MultiplyAdd if x.writer.target.has_fma() => x.intrinsic("fma", &operands[1..], ""),
        MultiplyAdd if x.scalar == Scalar::Float => math::from_library(LibraryFunction::SingleFma, operands),
        MultiplyAdd => math::from_library(LibraryFunction::DoubleFma, operands),
        Negate => -x,
        Power => power::power(x, y),
        ReducePrecision { exponent_bits, mantissa_bits } => reduce_precision(x, exponent_bits, mantissa_bits),
        Remainder => math::remainder(x, y),
        RoundNearestAfz => {
            let below_half = if x.scalar == Scalar::Float { 0.5f32.next_down().into() } else { 0.5f64.next_down() };
            floor(x.abs() + x.float(below_half)).with_sign_of(x)
        }
        RoundNearestEven => nearest_even(x),
        Rsqrt => x.float(1.0) / x.intrinsic("sqrt", &[], ""),
        Sign => x
            .compare("uno", x)
            .select(x, x.compare("oeq", x.float(0.0)).select(x.float(0.0), x.float(1.0)).with_sign_of(x)),
        Sine => math::circular(LibraryFunction::Sin, x),
        Sqrt => x.intrinsic("sqrt", &[], ""),
        Subtract => x - y,
        Tan => math::circular(LibraryFunction::Tan, x),
        Tanh => math::tanh(x),
        other => unreachable!("{other:?} takes no floats"),
    }
}

fn on_integers<'w>(op: ScalarOp, operands: &[Lanes<'w>], element: Element) -> Lanes<'w> {
    use ScalarOp::*;
    let (x, y, bits) = (operands[0], operands[operands.len() - 1], element.bits() as i64);
    let signed = |name: &str| format!("{}{name}", if element.is_signed() { 's' } else { 'u' });
    let shifted = |name| y.compare("ult", y.integer(bits)).select(x.binary(name, y), x.integer(0));
    match op {
        Abs if element.is_signed() => x.intrinsic("abs", &[], ", i1 false"),
        Abs => x,
        Add => x + y,
        And => x & y,
        Compare(direction @ (Direction::Eq | Direction::Ne)) => x.compare(relation(direction), y),
        Compare(direction) => x.compare(&signed(relation(direction)), y),
        CountLeadingZeros => x.intrinsic("ctlz", &[], ", i1 false"),
        Divide | Remainder => {
            // The CPU traps on both of these. Dividing by 1 gives what the second should.
            let by_zero = y.compare("eq", y.integer(0));
            let overflows = || x.compare("eq", x.integer(element.range().0 as i64)) & y.compare("eq", y.integer(-1));
            let divisor = if element.is_signed() { by_zero | overflows() } else { by_zero }.select(y.integer(1), y);
            let (name, undefined) = if op == Divide { ("div", x.integer(-1)) } else { ("rem", x) };
            by_zero.select(undefined, x.binary(&signed(name), divisor))
        }
        Maximum => x.intrinsic(&signed("max"), &[y], ""),
        Minimum => x.intrinsic(&signed("min"), &[y], ""),
        Multiply => x * y,
        Negate => -x,
        Not => x ^ x.integer(-1),
        Or => x | y,
        Popcnt => x.intrinsic("ctpop", &[], ""),
        ShiftLeft => shifted("shl"),
        ShiftRightArithmetic => x.binary("ashr", y.intrinsic("umin", &[y.integer(bits - 1)], "")),
        ShiftRightLogical => shifted("lshr"),
        Sign if element.is_signed() => x.clamp(-1, 1),
        Sign => x.intrinsic("umin", &[x.integer(1)], ""),
        Subtract => x - y,
        Xor => x ^ y,
        other => unreachable!("{other:?} takes no integers"),
    }
}
