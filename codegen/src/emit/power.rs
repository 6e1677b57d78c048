//! Powers and cube roots of f32 and f64 vectors. A result that its type can hold is exact.

use super::{
    math::{self, exp, log, polynomial},
    writer::{Lanes, Scalar},
};
use manifest::native::LibraryFunction;
use std::f64::consts::LOG2_E;

/// What the nearest f64 lacks of 2/3.
const TWO_THIRDS_REST: f64 = f64::EPSILON / 6.0;
/// The exponential of anything further from zero is out of range.
const GREATEST_EXPONENT: f64 = 1000.0;

pub fn power<'w>(x: Lanes<'w>, y: Lanes<'w>) -> Lanes<'w> {
    let size = if x.scalar == Scalar::Float {
        let [base, exponent] = [x.abs(), y].map(|it| it.cast("fpext", Scalar::Double));
        exp(log(base) * exponent).cast("fptrunc", x.scalar)
    } else if x.writer.target.has_fma() {
        positive_power(x.abs(), y)
    } else {
        return math::from_library(LibraryFunction::Power, &[x, y]);
    };
    let is_whole = |it: Lanes<'w>| math::nearest_even(it).compare("oeq", it);
    let size = (x.abs().compare("oeq", x.float(1.0)) & y.compare("ord", y)).select(x.float(1.0), size);
    let signed = is_whole(y * y.float(0.5)).select(size, is_whole(y).select(size.with_sign_of(x), size));
    let is_negative = x.compare("olt", x.float(0.0)) & x.compare("ogt", x.float(f64::NEG_INFINITY));
    let real = is_negative.select(is_whole(y).select(signed, x.float(f64::NAN)), signed);
    (y.compare("oeq", y.float(0.0)) | x.compare("oeq", x.float(1.0))).select(x.float(1.0), real)
}

pub fn cube_root(x: Lanes) -> Lanes {
    let size = x.abs();
    let close = exp(log(size) * x.float(1.0 / 3.0));
    // One step of Newton's method, which for 0 and infinity gives NaN.
    let closer = close - close.multiply_add(close, -(size / close)) / (close * x.float(3.0));
    closer.compare("ord", closer).select(closer, close).with_sign_of(x)
}

/// Of f64. The exponential magnifies an error in the logarithm, so that is kept as the sum of two numbers.
fn positive_power<'w>(x: Lanes<'w>, y: Lanes<'w>) -> Lanes<'w> {
    let [high, low] = long_logarithm(x);
    let [product, lost] = exact_product(y, high);
    let is_in_range = product.abs().compare("olt", x.float(GREATEST_EXPONENT));
    long_exponential(product, is_in_range.select(y.multiply_add(low, lost), x.float(0.0)))
}

/// Rounded, and what that lost.
fn exact_product<'w>(a: Lanes<'w>, b: Lanes<'w>) -> [Lanes<'w>; 2] {
    let product = a * b;
    [product, a.multiply_add(b, -product)]
}

/// Rounded, and what that lost. `large` may also be zero.
fn exact_sum<'w>(large: Lanes<'w>, small: Lanes<'w>) -> [Lanes<'w>; 2] {
    let sum = large + small;
    [sum, large - sum + small]
}

/// To about 65 bits, as `k log 2 + 2 s + 2 s³ / 3 + …`.
fn long_logarithm(x: Lanes) -> [Lanes; 2] {
    let ([exponent, fraction], [ln_2, ln_2_low]) = (math::split_logarithm(x), math::parts_of_ln_2(x));
    let [divisor, divisor_low] = exact_sum(x.float(2.0), fraction);
    let inverse = x.float(1.0) / divisor;
    let ratio = fraction * inverse;
    let ratio_low = (-ratio).multiply_add(divisor_low, (-ratio).multiply_add(divisor, fraction)) * inverse;

    let [square, square_low] = exact_product(ratio, ratio);
    let [cube, cube_low] = exact_product(square, ratio);
    let [cubic, cubic_low] = exact_product(cube, x.float(2.0 / 3.0));
    let cubic_low = square_low.multiply_add(ratio, cube_low).multiply_add(x.float(2.0 / 3.0), cubic_low);
    let series = polynomial(square, (2..=12).map(|n| 2.0 / f64::from(2 * n + 1)));
    let tail = cube.multiply_add(square.multiply_add(series, x.float(TWO_THIRDS_REST)), cubic_low);
    // The derivative carries the ratio's low part through the whole series.
    let tail = ratio_low.multiply_add(polynomial(square, [2.0; 3].into_iter()), tail);

    let [linear, first_lost] = exact_sum(exponent * x.float(ln_2), ratio + ratio);
    let [leading, second_lost] = exact_sum(linear, cubic);
    let [high, low] = exact_sum(leading, exponent.multiply_add(x.float(ln_2_low), first_lost + second_lost) + tail);
    [math::logarithm_or_limit(x, high), low]
}

fn long_exponential<'w>(high: Lanes<'w>, low: Lanes<'w>) -> Lanes<'w> {
    let (x, [ln_2, ln_2_low]) = (math::within_exponents(high), math::parts_of_ln_2(high));
    let [multiple, exponent] = math::nearest_multiple(x, LOG2_E);
    let [rest, rest_low] =
        exact_sum(multiple.multiply_add(x.float(-ln_2), x), multiple.multiply_add(x.float(-ln_2_low), low));
    let [linear, lost] = exact_sum(x.float(1.0), rest);
    let series = polynomial(rest, (2..=14).map(math::inverse_factorial));
    let tail = (rest * rest).multiply_add(series, rest_low.multiply_add(linear, lost));
    let [first, second] = math::scales(exponent, x);
    (linear + tail) * first * second
}
