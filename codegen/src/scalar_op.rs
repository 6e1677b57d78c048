//! What is done to single elements. The names and the meanings are StableHLO's, or C's where it has no such op.

use crate::element::Element;
use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarOp {
    Abs,
    Add,
    And,
    Atan2,
    /// Between types of one width.
    Bitcast,
    Cbrt,
    Ceil,
    Compare(Direction),
    Convert,
    CopySign,
    Cosine,
    CountLeadingZeros,
    Digamma,
    Divide,
    Exponential,
    ExponentialMinusOne,
    Floor,
    IsFinite,
    Lgamma,
    Log,
    LogPlusOne,
    Logistic,
    Maximum,
    Minimum,
    Multiply,
    /// `a * b + c`, with one rounding.
    MultiplyAdd,
    Negate,
    Not,
    Or,
    Popcnt,
    /// Of floats.
    Power,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    Remainder,
    RoundNearestAfz,
    RoundNearestEven,
    Rsqrt,
    Select,
    ShiftLeft,
    ShiftRightArithmetic,
    ShiftRightLogical,
    Sign,
    Sine,
    Sqrt,
    Subtract,
    Tan,
    Tanh,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Direction {
    /// Of two numbers in this order, which is `None` if one is a NaN.
    pub fn holds(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Eq => order.is_some_and(Ordering::is_eq),
            Self::Ne => order.is_none_or(Ordering::is_ne),
            Self::Lt => order.is_some_and(Ordering::is_lt),
            Self::Le => order.is_some_and(Ordering::is_le),
            Self::Gt => order.is_some_and(Ordering::is_gt),
            Self::Ge => order.is_some_and(Ordering::is_ge),
        }
    }
}

impl ScalarOp {
    /// Roughly, in vector instructions.
    pub fn cost(self) -> usize {
        use ScalarOp::*;
        match self {
            Digamma | Lgamma | Power => 90,
            Atan2 | Cbrt => 60,
            Cosine | Sine | Tan | Tanh | Log | LogPlusOne => 30,
            Exponential | ExponentialMinusOne | Logistic | Remainder => 20,
            Divide | Rsqrt | Sqrt | ReducePrecision { .. } => 6,
            _ => 1,
        }
    }

    /// The bits of the element that this leaves every other as it is, if the order of a fold with it does not matter.
    pub fn identity(self, element: Element) -> Option<u64> {
        let float = |number: f64| match element {
            Element::F32 => Some((number as f32).to_bits().into()),
            Element::F64 => Some(number.to_bits()),
            _ => None,
        };
        let integer = |number: i128| Some(element.encode(number));
        match (self, element.is_float()) {
            (Self::Add, true) => float(-0.0),
            (Self::Multiply, true) => float(1.0),
            (Self::Maximum, true) => float(f64::NEG_INFINITY),
            (Self::Minimum, true) => float(f64::INFINITY),
            (Self::Add | Self::Or | Self::Xor, false) => integer(0),
            (Self::Multiply, false) => integer(1),
            (Self::And, false) => integer(-1),
            (Self::Maximum, false) => integer(element.range().0),
            (Self::Minimum, false) => integer(element.range().1),
            _ => None,
        }
    }

    /// Its result on integers, before that wraps, for the ops that compute indices.
    pub fn on_integers(self, operands: &[i128]) -> Option<i128> {
        Some(match (self, operands) {
            (Self::Add, [a, b]) => a + b,
            (Self::Subtract, [a, b]) => a - b,
            (Self::Multiply, [a, b]) => a.wrapping_mul(*b),
            (Self::And, [a, b]) => a & b,
            (Self::Or, [a, b]) => a | b,
            (Self::Xor, [a, b]) => a ^ b,
            (Self::Maximum, [a, b]) => *a.max(b),
            (Self::Minimum, [a, b]) => *a.min(b),
            (Self::Convert | Self::Bitcast, [a]) => *a,
            (Self::Compare(direction), [a, b]) => direction.holds(Some(a.cmp(b))).into(),
            _ => return None,
        })
    }
}
