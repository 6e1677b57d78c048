//! Complex functions as ops on the parts, which fuse as any others do.
//!
//! The forms neither overflow early nor cancel near zero. Infinities, signed zeros and branch cuts are as in C.

use super::real::Real;
use codegen::{
    Direction::*,
    Element,
    ScalarOp::{self, *},
};
use std::f64::consts::LN_2;

/// Beyond this, the real part of `tanh` is 1.
const SATURATED: f64 = 22.0;

#[derive(Clone, Copy)]
struct Complex<'a, 'b> {
    re: Real<'a, 'b>,
    im: Real<'a, 'b>,
}

/// A number times a power of two, so that neither part's square is out of range while it still counts.
struct Scaled<'a, 'b> {
    number: Complex<'a, 'b>,
    squared_length: Real<'a, 'b>,
    is_infinite: Real<'a, 'b>,
    is_shrunk: Real<'a, 'b>,
    is_grown: Real<'a, 'b>,
}

/// Gives the result's parts. A function of one number ignores the second.
pub fn apply<'a, 'b>(op: ScalarOp, first: [Real<'a, 'b>; 2], second: [Real<'a, 'b>; 2]) -> Option<Vec<Real<'a, 'b>>> {
    let [z, w] = [first, second].map(|[re, im]| Complex { re, im });
    let result = match op {
        Abs => return Some(vec![z.length()]),
        Add | Subtract => Complex { re: z.re.binary(op, w.re), im: z.im.binary(op, w.im) },
        Atan2 => z.widened(w, |y, x| x.plus(y.times_i()).over(x.times(x).plus(y.times(y)).root()).log().over_i()),
        Cbrt => z.widened(z, |z, _| z.power(z.number(1.0 / 3.0))),
        Cosine => z.times_i().cosh(),
        Divide => z.over(w),
        Exponential => z.exp(),
        ExponentialMinusOne => z.expm1(),
        Log => z.log(),
        LogPlusOne => z.log1p(),
        Logistic => z.number(1.0).over(z.number(1.0).plus(z.map(|it| -it).exp())),
        Multiply => z.times(w),
        Negate => z.map(|it| -it),
        Power => z.widened(w, Complex::power),
        Rsqrt => z.number(1.0).over(z.root()),
        Sign => z.sign(),
        Sine => z.times_i().sinh().over_i(),
        Sqrt => z.root(),
        Tan => z.times_i().tanh().over_i(),
        Tanh => z.tanh(),
        _ => return None,
    };
    Some(vec![result.re, result.im])
}

/// The first for f32, and the second for f64.
fn by_type<T>(x: Real, single: T, double: T) -> T {
    if x.element() == Element::F32 { single } else { double }
}

/// A zero stays zero even beside an infinity, so that the axes map to the axes.
fn scale<'a, 'b>(factor: Real<'a, 'b>, by: Real<'a, 'b>) -> Real<'a, 'b> {
    factor * factor.is(Eq, 0.0).select(by.number(1.0).with_sign_of(by), by)
}

/// Whether the exponential is about to overflow, and `x`, or in that case half of it.
fn halved_if_huge<'a, 'b>(x: Real<'a, 'b>) -> [Real<'a, 'b>; 2] {
    let is_huge = x.is(Gt, by_type(x, 88.0, 709.0));
    [is_huge, is_huge.select(x * 0.5, x)]
}

/// `sinh` and `cosh`.
fn hyperbolic<'a, 'b>(x: Real<'a, 'b>) -> [Real<'a, 'b>; 2] {
    let [is_huge, exponent] = halved_if_huge(x.abs());
    let less_one = exponent.unary(ExponentialMinusOne);
    let power = less_one + 1.0;
    let (inverse, huge) = (x.number(1.0) / power, power * 0.5 * power);
    let sinh = is_huge.select(huge, (less_one + less_one * inverse) * 0.5);
    [sinh.with_sign_of(x), is_huge.select(huge, (power + inverse) * 0.5)]
}

impl<'a, 'b> Scaled<'a, 'b> {
    fn of(z: Complex<'a, 'b>) -> Self {
        let (size, limit) = (z.re.abs() + z.im.abs(), 2f64.powi(by_type(z.re, 40, 400)));
        let (is_shrunk, is_grown) = (size.is(Gt, limit), size.is(Lt, 1.0 / limit));
        let unscaled = Self { number: z, squared_length: size, is_infinite: z.is_infinite(), is_shrunk, is_grown };
        let factor = unscaled.undo(|exponent| 2f64.powi(-exponent));
        let number = z.map(|it| it * factor);
        let squares = number.re * number.re + number.im * number.im;
        Self { number, squared_length: unscaled.is_infinite.select(size.number(f64::INFINITY), squares), ..unscaled }
    }

    /// A function of the even exponent of two that gives the number back.
    fn undo(&self, function: fn(i32) -> f64) -> Real<'a, 'b> {
        let exponent = by_type(self.number.re, 80, 600);
        let [shrunk, grown, neither] = [exponent, -exponent, 0].map(|it| self.number.re.number(function(it)));
        self.is_shrunk.select(shrunk, self.is_grown.select(grown, neither))
    }

    /// The logarithm of the number's length. `excess` is the square of that less one, which counts only if it is small.
    fn log_length(&self, excess: Real<'a, 'b>) -> Real<'a, 'b> {
        let is_near = excess.is(Gt, -0.8) & excess.is(Lt, 1.5);
        let sum = is_near.select(excess + 1.0, self.squared_length);
        let lost = is_near.select((excess - (sum - 1.0)) / sum, self.undo(|it| 2.0 * LN_2 * f64::from(it)));
        (sum.unary(Log) + lost) * 0.5
    }
}

impl<'a, 'b> Complex<'a, 'b> {
    fn number(self, re: f64) -> Self {
        Self { re: self.re.number(re), im: self.re.number(0.0) }
    }

    fn map(self, function: impl Fn(Real<'a, 'b>) -> Real<'a, 'b>) -> Self {
        Self { re: function(self.re), im: function(self.im) }
    }

    /// This where the condition holds, and `other` elsewhere.
    fn provided(self, condition: Real<'a, 'b>, other: Self) -> Self {
        Self { re: condition.select(self.re, other.re), im: condition.select(self.im, other.im) }
    }

    /// For a function that magnifies its own rounding errors.
    fn widened(self, other: Self, function: fn(Self, Self) -> Self) -> Self {
        let [z, w] = [self, other].map(|it| it.map(|part| part.convert(Element::F64)));
        function(z, w).map(|part| part.convert(self.re.element()))
    }

    fn equals(self, re: f64) -> Real<'a, 'b> {
        self.re.is(Eq, re) & self.im.is(Eq, 0.0)
    }

    fn is_infinite(self) -> Real<'a, 'b> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    fn plus(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }

    fn times(self, other: Self) -> Self {
        Self { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }

    fn times_i(self) -> Self {
        Self { re: -self.im, im: self.re }
    }

    fn over_i(self) -> Self {
        Self { re: self.im, im: -self.re }
    }

    /// Smith's method.
    fn over(self, divisor: Self) -> Self {
        let is_flat = divisor.re.abs().compare(Ge, divisor.im.abs());
        let [z, w] = [self, divisor].map(|it| it.provided(is_flat, Self { re: it.im, im: it.re }));
        let ratio = w.im / w.re;
        let (length, across) = (w.re + w.im * ratio, z.re * ratio);
        let im = is_flat.select(z.im - across, across - z.im);
        let quotient = Self { re: (z.re + z.im * ratio) / length, im: im / length };
        self.over_at_limits(divisor).provided(quotient.re.is_nan() & quotient.im.is_nan(), quotient)
    }

    /// The quotient if the divisor is zero or just one of the two is infinite, and otherwise NaN.
    fn over_at_limits(self, divisor: Self) -> Self {
        let direction = |z: Self| {
            z.map(|part| part.is_infinite().convert(part.element()).with_sign_of(part)).provided(z.is_infinite(), z)
        };
        let [zero, infinity, nan] = [0.0, f64::INFINITY, f64::NAN].map(|it| self.re.number(it));
        let (z, w, is_vast) = (direction(self), direction(divisor), divisor.is_infinite());
        let size = self.is_infinite().select(is_vast.select(nan, infinity), is_vast.select(zero, nan));
        let at_infinity = z.times(Self { re: w.re, im: -w.im }).map(|part| part * size);
        self.map(|part| part * infinity.with_sign_of(divisor.re)).provided(divisor.equals(0.0), at_infinity)
    }

    fn length(self) -> Real<'a, 'b> {
        let scaled = Scaled::of(self);
        scaled.squared_length.unary(Sqrt) * scaled.undo(|it| 2f64.powi(it))
    }

    fn angle(self) -> Real<'a, 'b> {
        self.im.binary(Atan2, self.re)
    }

    fn sign(self) -> Self {
        let scaled = Scaled::of(self);
        self.provided(self.equals(0.0), scaled.number.map(|part| part / scaled.squared_length.unary(Sqrt)))
    }

    fn root(self) -> Self {
        let scaled = Scaled::of(self);
        let mean = (scaled.number.re.abs() + scaled.squared_length.unary(Sqrt)) * 0.5;
        let larger = mean.unary(Sqrt) * scaled.undo(|it| 2f64.powi(it / 2));
        let smaller = self.im.abs() / (larger * 2.0);
        let root = Self { re: larger, im: smaller }.provided(self.re.is(Ge, 0.0), Self { re: smaller, im: larger });
        let root = self.map(|_| self.im.abs()).provided(self.im.is_infinite() | self.equals(0.0), root);
        Self { re: root.re, im: root.im.with_sign_of(self.im) }
    }

    fn exp(self) -> Self {
        // Where the length overflows, the parts may not.
        let [is_huge, exponent] = halved_if_huge(self.re);
        let first = exponent.unary(Exponential);
        let second = is_huge.select(first, first.number(1.0));
        let im = self.im.is(Eq, 0.0).select(self.im, self.im.unary(Sine) * first * second);
        Self { re: self.im.unary(Cosine) * first * second, im }
    }

    fn expm1(self) -> Self {
        let (whole, half_sine) = (self.exp(), (self.im * 0.5).unary(Sine));
        let near_zero = self.re.unary(ExponentialMinusOne) * self.im.unary(Cosine) - half_sine * half_sine * 2.0;
        Self { re: self.re.abs().is(Lt, 1.0).select(near_zero, whole.re - 1.0), im: whole.im }
    }

    /// The square of the length less one, without cancellation on the axes.
    fn excess(self) -> Real<'a, 'b> {
        let sizes = self.map(Real::abs);
        let is_flat = sizes.re.compare(Ge, sizes.im);
        let (large, small) = (is_flat.select(sizes.re, sizes.im), is_flat.select(sizes.im, sizes.re));
        (large - 1.0) * (large + 1.0) + small * small
    }

    fn log(self) -> Self {
        Self { re: Scaled::of(self).log_length(self.excess()), im: self.angle() }
    }

    fn log1p(self) -> Self {
        let (sum, is_small) = (Self { re: self.re + 1.0, im: self.im }, self.re.abs().is(Lt, 0.5));
        let excess = is_small.select(self.re * (self.re + 2.0) + self.im * self.im, sum.excess());
        Self { re: Scaled::of(sum).log_length(excess), im: sum.angle() }
    }

    fn power(self, exponent: Self) -> Self {
        let (log, is_real) = (self.log(), exponent.im.is(Eq, 0.0));
        let product = exponent.times(log);
        let length = is_real.select(self.length().binary(Power, exponent.re), product.re.unary(Exponential));
        let angle = is_real.select(exponent.re * log.im, product.im);
        let power = Self { re: length * angle.unary(Cosine), im: scale(angle.unary(Sine), length) };
        let power = self.number(0.0).provided(self.equals(0.0) & exponent.re.is(Gt, 0.0), power);
        self.number(1.0).provided(exponent.equals(0.0) | self.equals(1.0), power)
    }

    fn sinh(self) -> Self {
        let [sinh, cosh] = hyperbolic(self.re);
        Self { re: scale(sinh, self.im.unary(Cosine)), im: scale(self.im.unary(Sine), cosh) }
    }

    fn cosh(self) -> Self {
        let ([sinh, cosh], sine) = (hyperbolic(self.re), self.im.unary(Sine));
        Self { re: cosh * self.im.unary(Cosine), im: self.re.is(Eq, 0.0).select(scale(sinh, sine), scale(sine, sinh)) }
    }

    fn tanh(self) -> Self {
        let ([sinh, cosh], is_saturated) = (hyperbolic(self.re), self.re.abs().is(Gt, SATURATED));
        let angle = is_saturated.select(self.im.unary(IsFinite).select(self.im, self.im.number(0.0)), self.im);
        let (sine, cosine) = (angle.unary(Sine), angle.unary(Cosine));
        let divisor = sinh * sinh + cosine * cosine;
        Self { re: is_saturated.select(self.re.unary(Sign), sinh * cosh / divisor), im: sine * cosine / divisor }
    }
}
