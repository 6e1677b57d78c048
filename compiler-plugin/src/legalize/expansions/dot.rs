//! Gives every product operands of the type that it should accumulate in.
//!
//! IREE accumulates in the result's type, so an f16 sum of ones stops at 2,048, and sums booleans by
//! `xor`. It extends unsigned operands as signed, and refuses a dot algorithm.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite {
    home: module_path!(),
    roots: &["stablehlo.dot", "stablehlo.dot_general", "stablehlo.convolution"],
    apply,
};

fn apply<'c>(op: Op<'c>) -> Option<Vec<Tensor<'c>>> {
    let (operands, result) = (op.tensors(), op.is_plain().then(|| op.declared(0))?);
    let elements = [result, operands[0], operands[1]].map(Tensor::element);
    let widest = |kind| elements.iter().filter(|it| it.kind == kind).map(|it| it.bits).max();
    let has = |kind| widest(kind).is_some();
    let float_bits = widest(Kind::Float).max(widest(Kind::Complex)).map(|bits| bits.max(32));
    let accumulator = match float_bits {
        Some(bits) => result.builder.element(if has(Kind::Complex) { Kind::Complex } else { Kind::Float }, bits),
        None if elements[0].kind == Kind::Bool => result.builder.element(Kind::Signed, 32),
        None => elements[0],
    };
    let is_legal =
        elements.iter().all(|it| *it == accumulator) && !has(Kind::Complex) && op.attribute("algorithm").is_none();
    (!is_legal).then_some(())?;

    // IREE folds these conversions into the product, so narrow operands are still read as they are.
    let [left, right] = [0, 1].map(|it| operands[it].convert(accumulator));
    let product =
        |left: Tensor<'c>, right| op.on(&[left, right], &["algorithm"]).tensor(result.type_with(left.element()));
    let wide = if has(Kind::Complex) {
        let ([a, b], [c, d]) = (left.parts(), right.parts());
        Tensor::from_parts([product(a, c) - product(b, d), product(a, d) + product(b, c)])
    } else {
        product(left, right)
    };
    Some(vec![wide.convert(elements[0])])
}
