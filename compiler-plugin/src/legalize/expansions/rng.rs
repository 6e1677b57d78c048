//! `rng`, as Philox on a seed that the runtime gives. Only native code can ask for one.

use crate::ir::{Kind, Op, Rewrite, Tensor};
use std::f64::consts::TAU;

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.rng"], apply };

/// `() -> tensor<2xui64>`, which is another on each rank and each time that it runs.
pub const SEED: &str = "collectives.seed";

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let model = op.is_static().then(|| op.declared(0)).filter(|it| it.element().kind != Kind::Complex)?;
    let [a, b] = [0, 1].map(|index| op.tensor(index).spread_like(model));
    if model.count() == 0 {
        return Some(vec![a]);
    }
    let element = model.element();
    Some(vec![if element.kind != Kind::Float {
        // The difference wraps, which leaves it right for signed bounds too.
        let [low, high] = [a, b].map(|it| it.convert_to(Kind::Signed, 64).convert_to(Kind::Unsigned, 64));
        (low + random_bits(model, 64) % (high - low)).convert(element)
    } else if op.case("rng_distribution")? == "UNIFORM" {
        let [low, high] = [a, b].map(Tensor::at_least_f32);
        let drawn = (low + unit_interval(low) * (high - low)).convert(element);
        // Rounding may reach the upper bound, which is left out.
        drawn.compare("LT", b).select(drawn, a)
    } else {
        // Box and Muller's transform.
        let [mean, deviation] = [a, b].map(Tensor::at_least_f32);
        let radius = (mean.filled(-2) * (mean.filled(1) - unit_interval(mean)).unary("log")).unary("sqrt");
        let angle = mean.filled_with(TAU) * unit_interval(mean);
        (mean + deviation * radius * angle.unary("cosine")).convert(element)
    }])
}

/// Unsigned integers of this width, in the shape of `model`.
fn random_bits(model: Tensor, width: usize) -> Tensor {
    let (builder, state) = (model.builder, model.builder.parse_type("tensor<2xui64>"));
    let generator = Tensor::op("rng_bit_generator", &[builder.op(SEED, &[]).tensor(state)]);
    let bits = model.type_with(builder.element(Kind::Unsigned, width));
    generator.attr("rng_algorithm", "#stablehlo<rng_algorithm PHILOX>").tensors(&[state, bits])[1]
}

/// Floats of the type of `model`, from 0 up to but without 1.
fn unit_interval(model: Tensor) -> Tensor {
    let width = model.element().bits;
    let digits = if width == 32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
    let bits = random_bits(model, width);
    let whole = bits.binary("shift_right_logical", bits.filled(width as i128 - i128::from(digits)));
    whole.convert(model.element()) * model.filled_with(0.5f64.powi(digits as i32))
}
