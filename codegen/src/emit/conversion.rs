//! Conversions between element types. Narrow floats round to nearest even, and overflow as in XLA.

use super::writer::{I32, Lanes, Scalar};
use crate::element::{Element, Format, Specials};

const INFINITY: i64 = 0x7f80_0000;
const NAN: i64 = 0x7fc0_0000;

/// Nothing is converted to a boolean: that is a comparison.
pub fn convert(value: Lanes, from: Element, to: Element) -> Lanes {
    let scalar = Scalar::of(to);
    match (from, to) {
        _ if from == to => value,
        // As an f32 its least number is subnormal, and would be flushed.
        (Element::Narrow(format), Element::F64) if format.specials == Specials::OnlyExponent => {
            let wide = widen(value, format).cast("fpext", scalar);
            value.compare("eq", value.integer(0)).select(wide.float(2f64.powi(-127)), wide)
        }
        (Element::Narrow(format), _) => convert(widen(value, format), Element::F32, to),
        (Element::F64, Element::Narrow(format)) if rounds_once(value, format) => narrow(rounded_to_odd(value), format),
        (_, Element::Narrow(format)) => narrow(convert(value, from, Element::F32), format),
        (Element::F32, Element::F64) => value.cast("fpext", scalar),
        (Element::F64, Element::F32) => value.cast("fptrunc", scalar),
        (Element::F32 | Element::F64, _) => saturate(value, to),
        (_, Element::F32 | Element::F64) => value.cast(if from.is_signed() { "sitofp" } else { "uitofp" }, scalar),
        _ => value.resize(scalar, from.is_signed()),
    }
}

/// From f64. XLA too rounds twice on the way to 16 bits, unless the CPU has an instruction for that.
fn rounds_once(x: Lanes, format: Format) -> bool {
    format.bits() < 16 || (format == Format::F16 && x.writer.target.converts_f64_to_f16())
}

/// NaN gives 0.
fn saturate(x: Lanes, to: Element) -> Lanes {
    let (plain, (least, greatest)) =
        (x.cast(if to.is_signed() { "fptosi" } else { "fptoui" }, Scalar::of(to)), to.range());
    // Both bounds are powers of two, or zero, so every float has them exactly.
    let low = x.compare("ogt", x.float(least as f64)).select(plain, plain.integer(least as i64));
    let bounded = x.compare("oge", x.float((greatest + 1) as f64)).select(plain.integer(greatest as i64), low);
    x.compare("uno", x).select(plain.integer(0), bounded)
}

/// An f32 that a second rounding takes to where one rounding of the f64 would.
fn rounded_to_odd(x: Lanes) -> Lanes {
    let nearest = x.cast("fptrunc", Scalar::Float);
    let back = nearest.cast("fpext", Scalar::Double);
    let toward_zero = nearest.to_bits() - back.abs().compare("ogt", x.abs()).cast("zext", I32);
    (toward_zero | back.compare("one", x).cast("zext", I32)).cast("bitcast", Scalar::Float)
}

fn widen(stored: Lanes, format: Format) -> Lanes {
    if format == Format::F16 && stored.writer.target.converts_f16() {
        return stored.cast("bitcast", Scalar::Half).cast("fpext", Scalar::Float);
    }
    let (bits, mantissa) = (stored.cast("zext", I32), usize::from(format.mantissa_bits));
    let number = |number: i64| bits.integer(number);
    let wide = if format == Format::BF16 {
        bits.shift("shl", 16)
    } else if format.specials == Specials::OnlyExponent {
        let finite = bits.compare("eq", number(0)).select(number(1 << 22), bits.shift("shl", 23));
        bits.compare("eq", number(0xff)).select(number(NAN), finite)
    } else {
        let sign_bit = 1 << (format.bits() - 1);
        let magnitude = bits & number(sign_bit - 1);
        let normal = magnitude.shift("shl", 23 - mantissa) + number((127 - i64::from(format.bias)) << 23);
        let steps = magnitude.cast("sitofp", Scalar::Float);
        let subnormal = (steps * steps.float(least_step(format))).to_bits();
        let finite = magnitude.compare("ult", number(1 << mantissa)).select(subnormal, normal);
        let unsigned = match format.specials {
            Specials::Ieee => {
                magnitude.compare("uge", number(sign_bit - (1 << mantissa))).select(normal | number(INFINITY), finite)
            }
            Specials::NanAtTop => magnitude.compare("eq", number(sign_bit - 1)).select(number(NAN), finite),
            Specials::NanForNegativeZero => bits.compare("eq", number(sign_bit)).select(number(NAN), finite),
            _ => finite,
        };
        unsigned | (bits & number(sign_bit)).shift("shl", 32 - usize::from(format.bits()))
    };
    wide.cast("bitcast", Scalar::Float)
}

fn least_step(format: Format) -> f64 {
    2f64.powi(1 - i32::from(format.bias) - i32::from(format.mantissa_bits))
}

/// Adds what makes cutting off the last `dropped` bits a rounding to nearest even.
fn nudged(bits: Lanes, dropped: usize) -> Lanes {
    bits + bits.integer((1 << (dropped - 1)) - 1) + (bits.shift("lshr", dropped) & bits.integer(1))
}

fn narrow(x: Lanes, format: Format) -> Lanes {
    if format == Format::F16 && x.writer.target.converts_f16() {
        return x.cast("fptrunc", Scalar::Half).to_bits();
    }
    let (bits, is_nan, mantissa) = (x.to_bits(), x.compare("uno", x), usize::from(format.mantissa_bits));
    let number = |number: i64| bits.integer(number);
    let code = if format == Format::BF16 {
        is_nan.select(bits | number(1 << 22), nudged(bits, 16)).shift("lshr", 16)
    } else if format.specials == Specials::OnlyExponent {
        // Halves round up, but for the least number of all.
        let rounded =
            bits.compare("ule", number(1 << 22)).select(number(0), (bits + number(1 << 22)).shift("lshr", 23));
        (bits - number(1)).compare("uge", number(INFINITY - 1)).select(number(0xff), rounded)
    } else {
        let (sign_bit, rebias) = (1 << (format.bits() - 1), 127 - i64::from(format.bias));
        let (magnitude, sign) =
            (bits & number(i32::MAX.into()), bits.shift("lshr", 32 - usize::from(format.bits())) & number(sign_bit));
        let normal = nudged(magnitude, 23 - mantissa).shift("lshr", 23 - mantissa) - number(rebias << mantissa);
        // Next to this, the floats are one least step apart.
        let ruler = x.float(least_step(format) * f64::from(1 << 23));
        let subnormal = (x.abs() + ruler).to_bits() - ruler.to_bits();
        let finite = magnitude.compare("ult", number((rebias + 1) << 23)).select(subnormal, normal);
        let at_most = |code: i64| finite.intrinsic("umin", &[number(code)], "");
        match format.specials {
            Specials::Ieee => {
                is_nan.select(number(sign_bit - (1 << (mantissa - 1))), at_most(sign_bit - (1 << mantissa))) | sign
            }
            Specials::NanAtTop => at_most(sign_bit - 1) | sign,
            Specials::NanForNegativeZero => finite.compare("eq", number(0)).select(finite, at_most(sign_bit) | sign),
            _ => is_nan.select(number(sign_bit), at_most(sign_bit - 1) | sign),
        }
    };
    code.cast("trunc", Scalar::of(Element::Narrow(format)))
}

/// StableHLO's `reduce_precision`, which has no subnormals.
pub fn reduce_precision(x: Lanes, exponent_bits: u32, mantissa_bits: u32) -> Lanes {
    let mantissa: u32 = if x.scalar == Scalar::Float { 23 } else { 52 };
    let (exponent, mut bits) = (x.scalar.bits() as u32 - 1 - mantissa, x.to_bits());
    if let dropped @ 1.. = mantissa.saturating_sub(mantissa_bits) as usize {
        bits = nudged(bits, dropped) & bits.integer(-1 << dropped);
    }
    let mut rounded = bits.cast("bitcast", x.scalar);
    if exponent_bits < exponent {
        let (bias, size) = ((1 << (exponent_bits - 1)) - 1, rounded.abs());
        let bounded = size.compare("oge", x.float(2f64.powi(bias + 1))).select(x.float(f64::INFINITY), size);
        rounded = size.compare("olt", x.float(2f64.powi(1 - bias))).select(x.float(0.0), bounded).with_sign_of(x);
    }
    x.compare("uno", x).select(x, rounded)
}
