//! The code generator's values with operators, so that a formula reads as one.

use codegen::{Builder, Direction, Element, ScalarOp, Value};
use std::{cell::RefCell, ops};

/// A tensor of floats, or of the booleans that compare them.
#[derive(Clone, Copy)]
pub struct Real<'a, 'b> {
    builder: &'a RefCell<&'b mut Builder>,
    value: Value,
}

impl<'a, 'b> Real<'a, 'b> {
    pub fn compute<const N: usize>(
        builder: &'b mut Builder,
        operands: &[Value; N],
        formula: impl for<'c> FnOnce([Real<'c, 'b>; N]) -> Option<Vec<Real<'c, 'b>>>,
    ) -> Option<Vec<Value>> {
        let builder = &RefCell::new(builder);
        Some(formula(operands.map(|value| Real { builder, value }))?.iter().map(|it| it.value).collect())
    }

    fn built(self, build: impl FnOnce(&mut Builder) -> Value) -> Self {
        Self { value: build(&mut self.builder.borrow_mut()), ..self }
    }

    pub fn element(self) -> Element {
        self.builder.borrow()[self.value].element
    }

    /// A scalar of this one's type.
    pub fn number(self, number: f64) -> Self {
        self.built(|builder| builder.number(builder[self.value].element, number))
    }

    pub fn convert(self, element: Element) -> Self {
        self.built(|builder| builder.convert(self.value, element))
    }

    pub fn unary(self, op: ScalarOp) -> Self {
        self.built(|builder| builder.apply(op, &[self.value]))
    }

    pub fn binary(self, op: ScalarOp, other: Self) -> Self {
        self.built(|builder| builder.apply(op, &[self.value, other.value]))
    }

    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        self.built(|builder| builder.apply(ScalarOp::Select, &[self.value, if_true.value, if_false.value]))
    }

    pub fn compare(self, direction: Direction, other: Self) -> Self {
        self.binary(ScalarOp::Compare(direction), other)
    }

    pub fn is(self, direction: Direction, number: f64) -> Self {
        self.compare(direction, self.number(number))
    }

    pub fn is_infinite(self) -> Self {
        self.abs().is(Direction::Eq, f64::INFINITY)
    }

    pub fn is_nan(self) -> Self {
        self.compare(Direction::Ne, self)
    }

    pub fn abs(self) -> Self {
        self.unary(ScalarOp::Abs)
    }

    pub fn with_sign_of(self, other: Self) -> Self {
        self.binary(ScalarOp::CopySign, other)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),+) => {$(
        impl ops::$trait for Real<'_, '_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(ScalarOp::$op, other)
            }
        }

        impl ops::$trait<f64> for Real<'_, '_> {
            type Output = Self;

            fn $method(self, number: f64) -> Self {
                self.binary(ScalarOp::$op, self.number(number))
            }
        }
    )+};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, BitAnd bitand And, BitOr bitor Or);

impl ops::Neg for Real<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(ScalarOp::Negate)
    }
}
