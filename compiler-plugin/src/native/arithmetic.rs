//! Elementwise ops. Those on complex numbers become ops on their parts.

use super::{
    complex,
    real::Real,
    values::{Described, Parts, pack},
};
use crate::ir::Op;
use codegen::{
    Builder,
    Direction::{self, *},
    Element, Format,
    ScalarOp::{self, *},
    Value,
};

const PLAIN: [(&str, ScalarOp); 40] = [
    ("abs", Abs),
    ("add", Add),
    ("and", And),
    ("atan2", Atan2),
    ("cbrt", Cbrt),
    ("ceil", Ceil),
    ("cosine", Cosine),
    ("count_leading_zeros", CountLeadingZeros),
    ("digamma", Digamma),
    ("divide", Divide),
    ("exponential", Exponential),
    ("exponential_minus_one", ExponentialMinusOne),
    ("floor", Floor),
    ("is_finite", IsFinite),
    ("lgamma", Lgamma),
    ("log", Log),
    ("log_plus_one", LogPlusOne),
    ("logistic", Logistic),
    ("maximum", Maximum),
    ("minimum", Minimum),
    ("multiply", Multiply),
    ("negate", Negate),
    ("not", Not),
    ("or", Or),
    ("popcnt", Popcnt),
    ("power", Power),
    ("remainder", Remainder),
    ("round_nearest_afz", RoundNearestAfz),
    ("round_nearest_even", RoundNearestEven),
    ("rsqrt", Rsqrt),
    ("shift_left", ShiftLeft),
    ("shift_right_arithmetic", ShiftRightArithmetic),
    ("shift_right_logical", ShiftRightLogical),
    ("sign", Sign),
    ("sine", Sine),
    ("sqrt", Sqrt),
    ("subtract", Subtract),
    ("tan", Tan),
    ("tanh", Tanh),
    ("xor", Xor),
];
/// Up to here, multiplications are accurate enough for a power.
const GREATEST_PLAIN_EXPONENT: f64 = 8.0;
const DIRECTIONS: [(&str, Direction); 6] = [("EQ", Eq), ("NE", Ne), ("LT", Lt), ("LE", Le), ("GT", Gt), ("GE", Ge)];

/// `name` is without the dialect.
pub fn translate(builder: &mut Builder, op: Op, name: &str, operands: &[Parts], result: &Described) -> Option<Parts> {
    let (x, y, element) = (operands.first()?, operands.last()?, result.part.element);
    Some(match name {
        "select" => select(builder, x[0], &operands[1], y),
        "clamp" => {
            let raised = arithmetic(builder, Maximum, &[operands[1].clone(), x.clone()])?;
            arithmetic(builder, Minimum, &[raised, y.clone()])?
        }
        "compare" => {
            let direction = DIRECTIONS.iter().find(|it| op.case("comparison_direction").as_deref() == Some(it.0))?.1;
            let is_total = builder[x[0]].element.is_float() && op.case("compare_type").as_deref() == Some("TOTALORDER");
            let [x, y] =
                [x, y].map(|it| Vec::from_iter(it.iter().map(|it| if is_total { rank(builder, *it) } else { *it })));
            vec![compare(builder, direction, &x, &y)]
        }
        "convert" => convert(builder, x, result),
        "bitcast_convert" => {
            let (packed, wanted) = (pack(builder, x), result.packed());
            let cast = if builder[packed].element.bits() == element.bits()
                && builder[packed].shape.len() <= wanted.shape.len()
            {
                let cast = builder.bitcast(packed, element);
                Some(cast).filter(|_| x.len() == result.parts().len())?
            } else {
                (builder[packed].element.bits().min(element.bits()) >= 8)
                    .then(|| builder.reinterpret(packed, wanted))?
            };
            result.unpack(builder, cast)
        }
        "fma" if result.is_complex => {
            let product = arithmetic(builder, Multiply, &operands[..2])?;
            arithmetic(builder, Add, &[product, y.clone()])?
        }
        "fma" => vec![builder.apply(MultiplyAdd, &operands.concat())],
        "real" => vec![x[0]],
        "imag" => vec![x.get(1).copied().unwrap_or_else(|| zeros_like(builder, x[0]))],
        "complex" => vec![x[0], y[0]],
        "reduce_precision" => {
            let [exponent_bits, mantissa_bits] =
                [op.integer("exponent_bits")?, op.integer("mantissa_bits")?].map(|it| it as u32);
            let keeps_range =
                matches!(element, Element::Narrow(Format { exponent_bits: own, .. }) if exponent_bits >= own.into());
            vec![builder.apply(
                ReducePrecision { exponent_bits: if keeps_range { u32::MAX } else { exponent_bits }, mantissa_bits },
                x,
            )]
        }
        _ => arithmetic(builder, PLAIN.iter().find(|it| it.0 == name)?.1, operands)?,
    })
}

pub fn convert(builder: &mut Builder, x: &[Value], result: &Described) -> Parts {
    let mut parts = Vec::from_iter(x.iter().map(|part| builder.convert(*part, result.part.element)));
    match (result.is_complex, parts.len()) {
        (true, 1) => parts.push(zeros_like(builder, parts[0])),
        (false, 2) if result.part.element == Element::Bool => parts = vec![builder.apply(Or, &parts)],
        (false, _) => parts.truncate(1),
        _ => {}
    }
    parts
}

fn zeros_like(builder: &mut Builder, model: Value) -> Value {
    let (of_type, zero) = (builder[model].clone(), builder.number(builder[model].element, 0.0));
    builder.spread(zero, &of_type.shape)
}

fn select(builder: &mut Builder, choice: Value, if_true: &[Value], if_false: &[Value]) -> Parts {
    if_true
        .iter()
        .zip(if_false)
        .map(|(if_true, if_false)| builder.apply(Select, &[choice, *if_true, *if_false]))
        .collect()
}

/// A signed integer that is ordered as the float is in the total order.
fn rank(builder: &mut Builder, x: Value) -> Value {
    let wide = builder.convert(x, builder[x].element.widened());
    let bits = builder.bitcast(wide, Element::Signed(builder[wide].element.bits() as u8));
    let (sign, greatest) = (builder.apply_with(ShiftRightArithmetic, bits, 63.0), builder[bits].element.range().1);
    let greatest = builder.whole_number(builder[bits].element, greatest);
    let flip = builder.apply(And, &[sign, greatest]);
    builder.apply(Xor, &[bits, flip])
}

/// Complex numbers are ordered by their real parts, and then by the others.
fn compare(builder: &mut Builder, direction: Direction, x: &[Value], y: &[Value]) -> Value {
    let first = builder.apply(Compare(direction), &[x[0], y[0]]);
    if x.len() == 1 {
        return first;
    }
    let (is_tied, second) =
        (builder.apply(Compare(Eq), &[x[0], y[0]]), builder.apply(Compare(direction), &[x[1], y[1]]));
    builder.apply(Select, &[is_tied, second, first])
}

fn arithmetic(builder: &mut Builder, op: ScalarOp, operands: &[Parts]) -> Option<Parts> {
    let (x, y) = (&operands[0], &operands[operands.len() - 1]);
    let part = |it: usize| Vec::from_iter(operands.iter().map(|operand| operand[it]));
    if x.len() == 1 {
        return Some(vec![if op == Power { power(builder, x[0], y[0])? } else { builder.apply(op, &part(0)) }]);
    }
    if matches!(op, Maximum | Minimum) {
        let keeps = compare(builder, if op == Maximum { Ge } else { Le }, x, y);
        return Some(select(builder, keeps, x, y));
    }
    Real::compute(builder, &[x[0], x[1], y[0], y[1]], |[a, b, c, d]| complex::apply(op, [a, b], [c, d]))
}

/// Of floats. A rewrite has taken those of integers.
fn power(builder: &mut Builder, x: Value, y: Value) -> Option<Value> {
    let exponent = builder.splat(y).and_then(|bits| match builder[y].element {
        Element::F32 => Some(f32::from_bits(bits as u32).into()),
        Element::F64 => Some(f64::from_bits(bits)),
        _ => None,
    });
    match exponent.filter(|it: &f64| (2.0 * it).fract() == 0.0 && (0.5..=GREATEST_PLAIN_EXPONENT).contains(&it.abs())) {
        Some(exponent) => Real::compute(builder, &[x], |[x]| Some(vec![plain_power(x, exponent)]))?.pop(),
        None => builder[x].element.is_float().then(|| builder.apply(Power, &[x, y])),
    }
}

/// The exponent is a multiple of a half.
fn plain_power<'a, 'b>(x: Real<'a, 'b>, exponent: f64) -> Real<'a, 'b> {
    if exponent < 0.0 {
        x.number(1.0) / plain_power(x, -exponent)
    } else if exponent == 0.5 {
        // A power of -0 or of minus infinity is positive, unlike its root.
        x.is(Eq, f64::NEG_INFINITY).select(x, x.unary(Sqrt)).abs()
    } else if exponent.fract() != 0.0 {
        plain_power(x.abs(), exponent.trunc()) * plain_power(x, 0.5)
    } else if exponent == 1.0 {
        x
    } else {
        let half = (exponent / 2.0).floor();
        plain_power(x, exponent - half) * plain_power(x, half)
    }
}
