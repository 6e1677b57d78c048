//! IREE converts floats of eight bits or fewer only to and from f32, and cannot round them or take their `abs`.

use crate::ir::{Element, Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite {
    home: module_path!(),
    roots: &[
        "stablehlo.abs",
        "stablehlo.ceil",
        "stablehlo.convert",
        "stablehlo.floor",
        "stablehlo.round_nearest_afz",
        "stablehlo.round_nearest_even",
        "stablehlo.sign",
    ],
    apply,
};

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (operand, target) = (op.tensor(0), op.is_plain().then(|| op.declared(0).element())?);
    let is_tiny = |element: Element| element.kind == Kind::Float && element.bits <= 8;
    let is_f32 = |element: Element| element.kind == Kind::Float && element.bits == 32;
    let ends = [operand.element(), target];
    (ends.into_iter().any(is_tiny) && !ends.into_iter().any(is_f32)).then(|| {
        let wide = operand.convert_to(Kind::Float, 32);
        let computed = match op.is("stablehlo.convert") {
            // An identity, without which IREE would join the two conversions again.
            true => wide.binary("maximum", wide),
            false => op.on(&[wide], &[]).tensor(wide.type_with(wide.element())),
        };
        vec![computed.convert(target)]
    })
}
