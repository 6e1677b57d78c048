//! Elementary functions of f32 and f64 vectors, each within a few units in the last place.
//!
//! An argument is reduced to a short range, on which a Taylor series is exact enough. A lane's result does not depend
//! on its neighbours. What is rare or hard goes to the runtime's library.

use super::{
    memory::slot,
    writer::{I32, I64, Lanes, Scalar},
};
use manifest::native::{self, LibraryFunction};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, FRAC_PI_8, LN_2, LOG2_E, PI};

/// What the nearest f64 lacks of each constant.
const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;
const FRAC_PI_2_REST: [f64; 2] = [6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];
/// Up to here, three parts of π/2 reduce an angle exactly enough.
const GREATEST_ANGLE: f64 = 1e5;

/// The first for f32, and the second for f64.
pub fn by_type<T>(x: Lanes, single: T, double: T) -> T {
    if x.scalar == Scalar::Float { single } else { double }
}

pub fn mantissa_bits(x: Lanes) -> usize {
    by_type(x, 23, 52)
}

/// A number's first bits, whose products with small integers are exact.
fn leading(number: f64, bits: u32) -> f64 {
    f64::from_bits(number.to_bits() & (u64::MAX << (53 - bits)))
}

pub fn inverse_factorial(n: usize) -> f64 {
    1.0 / (1..=n).map(|factor| factor as f64).product::<f64>()
}

/// Terms are paired level by level, which takes fewer dependent steps than Horner's rule.
pub fn polynomial(x: Lanes, coefficients: impl Iterator<Item = f64>) -> Lanes {
    let (mut terms, mut power) = (Vec::from_iter(coefficients.map(|it| x.float(it))), x);
    while terms.len() > 1 {
        terms =
            terms.chunks(2).map(|pair| pair.get(1).map_or(pair[0], |high| high.multiply_add(power, pair[0]))).collect();
        power = power * power;
    }
    terms[0]
}

/// The integer that is nearest to `x * factor`, which must be small: as a float, and in the low bits of an integer.
pub fn nearest_multiple(x: Lanes, factor: f64) -> [Lanes; 2] {
    let ruler = x.float(1.5 * 2f64.powi(mantissa_bits(x) as i32));
    let shifted = x.multiply_add(x.float(factor), ruler);
    [shifted - ruler, shifted.to_bits() - ruler.to_bits()]
}

fn power_of_two<'w>(exponent: Lanes<'w>, like: Lanes<'w>) -> Lanes<'w> {
    (exponent + exponent.integer(by_type(like, 127, 1023)))
        .shift("shl", mantissa_bits(like))
        .cast("bitcast", like.scalar)
}

/// NaN stays.
fn bounded(x: Lanes, least: f64, greatest: f64) -> Lanes {
    let x = x.compare("olt", x.float(least)).select(x.float(least), x);
    x.compare("ogt", x.float(greatest)).select(x.float(greatest), x)
}

pub fn parts_of_ln_2(x: Lanes) -> [f64; 2] {
    let high = leading(LN_2, by_type(x, 12, 32));
    [high, LN_2 - high + LN_2_REST]
}

/// `k` and `p` for which `e^x = 2^k (1 + p)`.
fn split_exponential(x: Lanes) -> [Lanes; 2] {
    let [multiple, exponent] = nearest_multiple(x, LOG2_E);
    let rest = parts_of_ln_2(x).into_iter().fold(x, |rest, part| multiple.multiply_add(x.float(-part), rest));
    [exponent, (rest * rest).multiply_add(polynomial(rest, (2..=by_type(x, 7, 13)).map(inverse_factorial)), rest)]
}

/// Past the ends of this range, `exp` is 0 and infinite.
pub fn within_exponents(x: Lanes) -> Lanes {
    bounded(x, by_type(x, -104.0, -746.0), by_type(x, 89.0, 710.0))
}

/// Two factors of `2^exponent`, so that the ends of the range overflow and underflow as they should.
pub fn scales<'w>(exponent: Lanes<'w>, like: Lanes<'w>) -> [Lanes<'w>; 2] {
    let half = exponent.shift("ashr", 1);
    [power_of_two(half, like), power_of_two(exponent - half, like)]
}

pub fn exp(x: Lanes) -> Lanes {
    let [exponent, fraction] = split_exponential(within_exponents(x));
    let [first, second] = scales(exponent, x);
    fraction.multiply_add(first, first) * second
}

pub fn expm1(x: Lanes) -> Lanes {
    let greatest = by_type(x, f64::from(f32::MAX), f64::MAX).ln();
    let [exponent, fraction] = split_exponential(bounded(x, -45.0, greatest + 0.01));
    let half_scale = power_of_two(exponent - exponent.integer(1), x);
    let result = fraction.multiply_add(half_scale, half_scale - x.float(0.5)) * x.float(2.0);
    x.abs().compare("olt", x.float(1e-20)).select(x, result)
}

pub fn tanh(x: Lanes) -> Lanes {
    let size = x.abs().compare("ogt", x.float(20.0)).select(x.float(20.0), x.abs());
    let [exponent, fraction] = split_exponential(size + size);
    let scale = power_of_two(exponent, x);
    let grown = fraction.multiply_add(scale, scale - x.float(1.0));
    (grown / (grown + x.float(2.0))).with_sign_of(x)
}

pub fn logistic(x: Lanes) -> Lanes {
    x.float(1.0) / (x.float(1.0) + exp(-x))
}

/// `k` and `f` for which a positive `x = 2^k (1 + f)`, with `1 + f` between the roots of 1/2 and 2.
pub fn split_logarithm(x: Lanes) -> [Lanes; 2] {
    let (bits, root) = (mantissa_bits(x), x.float(FRAC_1_SQRT_2).to_bits());
    let above_root = x.to_bits() - root;
    let exponent = above_root.shift("ashr", bits).resize(I32, true).cast("sitofp", x.scalar);
    [exponent, ((above_root & above_root.integer((1 << bits) - 1)) + root).cast("bitcast", x.scalar) - x.float(1.0)]
}

/// The logarithm of any `x`, given that of a positive and finite one. A subnormal counts as zero.
pub fn logarithm_or_limit<'w>(x: Lanes<'w>, ordinary: Lanes<'w>) -> Lanes<'w> {
    let least = x.float(by_type(x, f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let below = x.compare("ogt", -least).select(x.float(f64::NEG_INFINITY), x.float(f64::NAN));
    x.compare("olt", least).select(below, x.compare("olt", x.float(f64::INFINITY)).select(ordinary, x))
}

pub fn log(x: Lanes) -> Lanes {
    let [exponent, fraction] = split_logarithm(x);
    // log(1 + f) = 2 atanh(s) = f - s (f - 2 s² / 3 - …), with s = f / (2 + f).
    let ratio = fraction / (fraction + x.float(2.0));
    let (square, [high, low]) = (ratio * ratio, parts_of_ln_2(x));
    let series = polynomial(square, (1..=by_type(x, 4, 10)).map(|n| 2.0 / f64::from(2 * n + 1)));
    let small =
        ratio.multiply_add(square.multiply_add(series, -fraction), exponent.multiply_add(x.float(low), fraction));
    logarithm_or_limit(x, exponent.multiply_add(x.float(high), small))
}

pub fn log1p(x: Lanes) -> Lanes {
    let sum = x + x.float(1.0);
    let (plain, lost) = (log(sum), (x - (sum - x.float(1.0))) / sum);
    let result = plain.abs().compare("olt", x.float(f64::INFINITY)).select(plain + lost, plain);
    sum.compare("oeq", x.float(1.0)).select(x, result)
}

/// The sine, the cosine or the tangent. An f32's is rounded from f64, so that it is nearly always XLA's to the last bit.
pub fn circular(function: LibraryFunction, x: Lanes) -> Lanes {
    let wide = x.cast("fpext", Scalar::Double);
    let [multiple, quadrant] = nearest_multiple(wide, FRAC_2_PI);
    let first = leading(FRAC_PI_2, 33);
    let second = leading(FRAC_PI_2 - first + FRAC_PI_2_REST[0], 33);
    let parts = [first, second, FRAC_PI_2 - first - second + FRAC_PI_2_REST[0] + FRAC_PI_2_REST[1]];
    let rest = parts[..by_type(x, 2, 3)].iter().fold(wide, |rest, part| multiple.multiply_add(wide.float(-part), rest));
    let quadrant = quadrant.resize(I64, true);

    let square = rest * rest;
    let series = |first: usize| {
        let terms =
            (0..by_type(x, 5, 8)).map(|n| inverse_factorial(first + 2 * n) * if n % 2 == 0 { -1.0 } else { 1.0 });
        square.multiply_add(polynomial(square, terms), wide.float(1.0))
    };
    let (sine, cosine) = (rest * series(3), series(2));
    let turned = |quarters: i64| {
        let quadrant = quadrant + quadrant.integer(quarters);
        let value = (quadrant & quadrant.integer(1)).compare("eq", quadrant.integer(0)).select(sine, cosine);
        (value.to_bits() ^ (quadrant & quadrant.integer(2)).shift("shl", 62)).cast("bitcast", Scalar::Double)
    };
    let exact = match function {
        LibraryFunction::Sin => turned(0),
        LibraryFunction::Cos => turned(1),
        _ => turned(0) / turned(1),
    };
    let is_large = x.abs().compare("ogt", x.float(GREATEST_ANGLE));
    unless_rare(exact.cast("fptrunc", x.scalar), is_large, || from_library(function, &[x]))
}

pub fn atan2<'w>(y: Lanes<'w>, x: Lanes<'w>) -> Lanes<'w> {
    let (across, up) = (x.abs(), y.abs());
    let is_steep = up.compare("ogt", across);
    let slope = is_steep.select(across, up) / is_steep.select(up, across);
    // Two zeros are along the axis, and two infinities along the diagonal.
    let tied = across.compare("oeq", x.float(0.0)).select(x.float(0.0), x.float(1.0));
    let slope = across.compare("oeq", up).select(tied, slope);
    // The angle is measured from the nearest multiple of π/8.
    let (mut angle, mut tangent) = (x.float(0.0), x.float(0.0));
    for (step, known) in [(FRAC_PI_8, FRAC_PI_8.tan()), (FRAC_PI_4, 1.0)] {
        let is_past = slope.compare("ogt", x.float((step - FRAC_PI_8 / 2.0).tan()));
        (angle, tangent) = (is_past.select(x.float(step), angle), is_past.select(x.float(known), tangent));
    }
    let rest = (slope - tangent) / slope.multiply_add(tangent, x.float(1.0));
    let terms = (1..=by_type(x, 4, 11)).map(|n| if n % 2 == 0 { 1.0 } else { -1.0 } / f64::from(2 * n + 1));
    let angle = angle + (rest * rest * rest).multiply_add(polynomial(rest * rest, terms), rest);
    let angle = is_steep.select(x.float(FRAC_PI_2) - angle, angle);
    x.to_bits().compare("slt", x.to_bits().integer(0)).select(x.float(PI) - angle, angle).with_sign_of(y)
}

pub fn remainder<'w>(x: Lanes<'w>, y: Lanes<'w>) -> Lanes<'w> {
    let library = || from_library(LibraryFunction::Remainder, &[x, y]);
    if !x.writer.target.has_fma() {
        return library();
    }
    // A whole quotient is the right one or the next, and with either the rest is exact.
    let (size, divisor) = (x.abs(), y.abs());
    let quotient = floor(size / divisor);
    let rest = (-quotient).multiply_add(divisor, size);
    let rest = rest.compare("olt", x.float(0.0)).select(rest + divisor, rest).with_sign_of(x);
    // Below this, a rest could be subnormal.
    let least_divisor = x.float(2f64.powi(by_type(x, -100, -960)));
    let is_rare = quotient.compare("uge", x.float(2f64.powi(mantissa_bits(x) as i32)))
        | divisor.compare("olt", least_divisor)
        | divisor.compare("oeq", x.float(f64::INFINITY));
    unless_rare(rest, is_rare, library)
}

/// Without an instruction, LLVM would call a library for these two, and the code has none.
pub fn nearest_even(x: Lanes) -> Lanes {
    if x.writer.target.rounds_to_whole_numbers() {
        return x.intrinsic("roundeven", &[], "");
    }
    let ruler = x.float(2f64.powi(mantissa_bits(x) as i32));
    x.abs().compare("olt", ruler).select((x.abs() + ruler - ruler).with_sign_of(x), x)
}

pub fn floor(x: Lanes) -> Lanes {
    if x.writer.target.rounds_to_whole_numbers() {
        return x.intrinsic("floor", &[], "");
    }
    let nearest = nearest_even(x);
    nearest.compare("ogt", x).select(nearest - x.float(1.0), nearest)
}

/// `usual`, but `rare` in the lanes of `is_rare`. That is computed only if there are any.
pub fn unless_rare<'w>(usual: Lanes<'w>, is_rare: Lanes<'w>, rare: impl FnOnce() -> Lanes<'w>) -> Lanes<'w> {
    let result = usual.writer.variable(usual.scalar, usual.count);
    result.set(usual);
    usual.writer.only_if(is_rare.any(), || result.set(is_rare.select(rare(), usual)));
    result.get()
}

pub fn from_library<'w>(function: LibraryFunction, arguments: &[Lanes<'w>]) -> Lanes<'w> {
    let (writer, count) = (arguments[0].writer, arguments.iter().map(|it| it.count).fold(1, usize::max));
    let wide = Vec::from_iter(arguments.iter().map(|it| it.cast("fpext", Scalar::Double).spread(count)));
    let others = match wide[..] {
        [_, second, third] => second.shuffle(Some(third), &Vec::from_iter(0..2 * count as i64)),
        _ => wide[wide.len() - 1],
    };
    let [first, others] = [wide[0], others].map(|lanes| {
        let variable = writer.variable(Scalar::Double, lanes.count);
        variable.set(lanes);
        variable
    });
    let (apply, number) =
        (slot(writer, writer.index(native::slot::MATH as i64), true), writer.constant(I64, function as u64));
    writer.line(format_args!("call void {apply:#}({number}, {}, {}, i64 {count})", first.address, others.address));
    first.get().cast("fptrunc", arguments[0].scalar)
}
