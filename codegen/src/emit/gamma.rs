//! `lgamma` and `digamma` of vectors. An f32's are rounded from f64, with shorter series.
//!
//! A large argument takes Stirling's series. A recurrence moves a smaller one to where a Taylor series is short, and
//! that series is about a zero of the function, so that small results keep their digits.

use super::{
    math::{self, by_type, log, polynomial, unless_rare},
    writer::{Lanes, Scalar},
};
use manifest::native::LibraryFunction;
use std::f64::consts::PI;

const LEAST_FOR_STIRLING: u32 = 10;
/// B₂, B₄, …
const BERNOULLI: [f64; 7] = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0];
/// `(log 2π - 1) / 2`.
const STIRLING_CONSTANT: f64 = 0.418_938_533_204_672_7;
/// One less Euler's constant.
const DIGAMMA_OF_TWO: f64 = 0.422_784_335_098_467_13;
/// The positive one, and what the nearest f64 lacks of it.
const DIGAMMA_ROOT: [f64; 2] = [1.461_632_144_968_362_2, 9.549_995_429_965_697e-17];

/// The sum of `(first + k)^-order` over `k` from 0, with Euler and Maclaurin's formula for its tail.
fn hurwitz_zeta(order: i32, first: f64) -> f64 {
    const TERMS: u32 = 32;
    let (end, s) = (first + f64::from(TERMS), f64::from(order));
    let (mut tail, mut factor) = (end / (s - 1.0) + 0.5, s / end / 2.0);
    for (even, bernoulli) in (2..).step_by(2).map(f64::from).zip(BERNOULLI) {
        tail += bernoulli * factor;
        factor *= (s + even - 1.0) * (s + even) / ((even + 1.0) * (even + 2.0) * end * end);
    }
    let term = |base: f64| 1.0 / (0..order).map(|_| base).product::<f64>();
    (0..TERMS).rev().fold(tail * term(end), |sum, k| sum + term(first + f64::from(k)))
}

/// Of the series in `1 / x²`, each as a Bernoulli number and its index.
fn stirling_terms(like: Lanes) -> impl Iterator<Item = (f64, f64)> {
    BERNOULLI.into_iter().zip((2..).step_by(2).map(f64::from)).take(by_type(like, 3, BERNOULLI.len()))
}

/// Of `π x`, which is reduced exactly, and so only up to its sign.
fn of_half_turns(function: LibraryFunction, x: Lanes) -> Lanes {
    math::circular(function, (x - math::nearest_even(x)) * x.float(PI))
}

pub fn lgamma(given: Lanes) -> Lanes {
    let x = given.cast("fpext", Scalar::Double);
    let is_reflected = x.compare("olt", x.float(-0.5));
    let direct = lgamma_from_minus_half(is_reflected.select(-x, x), given);
    let reflected = || {
        let finite = -log((x * of_half_turns(LibraryFunction::Sin, x)).abs() * x.float(1.0 / PI)) - direct;
        // These are poles.
        math::floor(x).compare("oeq", x).select(x.float(f64::INFINITY), finite)
    };
    unless_rare(direct, is_reflected, reflected).cast("fptrunc", given.scalar)
}

/// As accurate as the type of `like` needs.
fn lgamma_from_minus_half<'w>(x: Lanes<'w>, like: Lanes<'w>) -> Lanes<'w> {
    let (whole, one) = (math::nearest_even(x), x.float(1.0));
    let rest = x - whole;
    // Γ(x) is Γ(2 + rest) times the factors above 2, or over those below it.
    let is_below = whole.compare("olt", x.float(2.0));
    let below = whole.compare("olt", one).select(rest.multiply_add(rest, rest).abs(), x);
    let factors = (2..LEAST_FOR_STIRLING).map(|it| x.float(it.into()));
    let above = factors.fold(one, |product, it| it.compare("olt", whole).select(product * (rest + it), product));
    let is_large = x.compare("oge", x.float(LEAST_FOR_STIRLING.into()));
    let logarithm = log(is_large.select(x, is_below.select(below, above)));

    let terms = (2..=by_type(like, 14, 26)).map(|order| hurwitz_zeta(order, 2.0) / f64::from(order));
    let slope = rest.multiply_add(polynomial(-rest, terms), x.float(DIGAMMA_OF_TWO));
    let small = rest.multiply_add(slope, is_below.select(-logarithm, logarithm));

    let inverse = one / x;
    let series = polynomial(inverse * inverse, stirling_terms(like).map(|(number, n)| number / (n * (n - 1.0))));
    let constant = x.float(STIRLING_CONSTANT);
    is_large.select((x - x.float(0.5)).multiply_add(logarithm - one, inverse.multiply_add(series, constant)), small)
}

pub fn digamma(given: Lanes) -> Lanes {
    let x = given.cast("fpext", Scalar::Double);
    let is_reflected = x.compare("ole", x.float(0.0));
    let direct = positive_digamma(is_reflected.select(x.float(1.0) - x, x), given);
    let reflected = || {
        let finite = direct - x.float(PI) / of_half_turns(LibraryFunction::Tan, x);
        let at_pole = x.compare("oeq", x.float(0.0)).select(x.float(f64::INFINITY).with_sign_of(-x), x.float(f64::NAN));
        math::floor(x).compare("oeq", x).select(at_pole, finite)
    };
    unless_rare(direct, is_reflected, reflected).cast("fptrunc", given.scalar)
}

/// As accurate as the type of `like` needs.
fn positive_digamma<'w>(x: Lanes<'w>, like: Lanes<'w>) -> Lanes<'w> {
    let (whole, one, [root, root_low]) = (math::floor(x), x.float(1.0), DIGAMMA_ROOT);
    let reduced = x - whole + one;
    let distance = reduced - x.float(root) - x.float(root_low);
    // The nearest pole is taken out of the series. It makes one fraction with the terms of the recurrence.
    let (mut numerator, mut denominator) = (distance * x.float(1.0 / root), reduced);
    numerator = whole.compare("ogt", one).select(numerator + one, numerator);
    for step in 1..LEAST_FOR_STIRLING - 2 {
        let (is_taken, factor) = (whole.compare("ogt", x.float((step + 1).into())), reduced + x.float(step.into()));
        numerator = is_taken.select(numerator.multiply_add(factor, denominator), numerator);
        denominator = is_taken.select(denominator * factor, denominator);
    }
    let (is_below, is_large) = (x.compare("olt", one), x.compare("oge", x.float(LEAST_FOR_STIRLING.into())));
    numerator = is_below.select(numerator.multiply_add(x, -denominator), numerator);
    denominator = is_below.select(denominator * x, denominator);
    let fraction = is_large.select(one, numerator) / is_large.select(x, denominator);

    let terms = (2..=by_type(like, 15, 27)).map(|order| hurwitz_zeta(order, root + 1.0));
    let small = distance.multiply_add(polynomial(-distance, terms), fraction);
    let series = polynomial(fraction * fraction, stirling_terms(like).map(|(number, n)| number / n));
    is_large.select((-fraction).multiply_add(fraction.multiply_add(series, x.float(0.5)), log(x)), small)
}
