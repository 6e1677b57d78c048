//! Rounds what goes into a narrow float first, in f32. IREE drops a bf16 between two ops, and with it the rounding,
//! and gives 0 where a number just below an 8-bit float's least normal one should round up to that.

use crate::ir::{Kind, Op, Rewrite, Tensor};
use codegen::{Element, Format};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &[], apply };

const IS_ROUNDED: &str = "collectives.rounded";
/// These give one of their operands, or its bits.
const EXACT: [&str; 4] =
    ["stablehlo.bitcast_convert", "stablehlo.clamp", "stablehlo.select", "stablehlo.reduce_precision"];

fn apply(op: Op) -> Option<Vec<Tensor>> {
    (op.is_elementwise() && op.is_plain() && !op.flag(IS_ROUNDED) && !EXACT.iter().any(|name| op.is(name)))
        .then_some(())?;
    let (result, operands) = (op.declared(0), op.tensors());
    let Some(Element::Narrow(format)) = Element::named(&result.element().to_string()) else { return None };
    (format != Format::F16 && format.mantissa_bits > 0 && !op.is_in_scalar_region()).then_some(())?;
    let wide = Vec::from_iter(operands.iter().map(|operand| operand.convert_to(Kind::Float, 32)));
    let exact = if op.is("stablehlo.convert") {
        wide[0]
    } else {
        op.on(&wide, &[]).tensor(result.type_with(wide[0].element()))
    };
    let rounded = if format == Format::BF16 {
        // By its bits, since IREE aborts on a `reduce_precision` of a dynamic shape.
        let bits = exact.bitcast(exact.convert_to(Kind::Signed, 32).element());
        let is_odd = bits.binary("shift_right_logical", bits.filled(16)) & bits.filled(1);
        let nearest = (bits + bits.filled(0x7fff) + is_odd) & bits.filled(-1 << 16);
        exact.compare("EQ", exact).select(nearest.bitcast(exact.element()), exact)
    } else {
        let number =
            |number: f64| exact.builder.dense(format!("{number:.20e}"), &[], exact.element()).spread_like(exact);
        let (least_normal, size) = (2f64.powi(1 - i32::from(format.bias)), exact.unary("abs"));
        let halfway = least_normal * (1.0 - 2f64.powi(-1 - i32::from(format.mantissa_bits)));
        let rounds_up = size.compare("GE", number(halfway)) & size.compare("LT", number(least_normal));
        rounds_up.select(exact.unary("sign") * number(least_normal), exact)
    };
    Some(vec![Tensor::op("convert", &[rounded]).attr(IS_ROUNDED, "unit").tensor(result.type_with(result.element()))])
}
