//! A slice of one element becomes a gather. IREE makes it a scalar, and then cannot give it axes again.

use crate::{
    ir::{Kind, Op, Rewrite, Tensor},
    legalize::kernel,
};

pub const REWRITE: Rewrite =
    Rewrite { home: module_path!(), roots: &["stablehlo.slice", "stablehlo.dynamic_slice"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    (op.is_static() && kernel::can_replace(op)).then_some(())?;
    let (operand, result) = (op.tensor(0), op.declared(0));
    // IREE works a lookup in a constant out ahead, which it cannot do with a kernel.
    let is_constant = operand.definition().is_some_and(|source| source.operands().is_empty());
    let is_wide_and_signed = |start: &Tensor| start.element().kind == Kind::Signed && start.element().bits >= 32;
    let dynamic_starts = op.tensors().split_off(1);
    (result.count() == 1 && operand.count() > 1 && !is_constant && dynamic_starts.iter().all(is_wide_and_signed))
        .then_some(())?;

    let number = |number: usize| operand.builder.scalar(number as i128, operand.builder.element(Kind::Signed, 64));
    let offset = match op.list("start_indices") {
        Some(starts) => number(operand.shape().into_iter().zip(starts).fold(0, |sum, (length, at)| sum * length + at)),
        None => operand.shape().into_iter().zip(dynamic_starts).fold(number(0), |offset, (length, start)| {
            let start = start.convert_to(Kind::Signed, 64).binary("maximum", number(0));
            offset * number(length) + start.binary("minimum", number(length - 1))
        }),
    };
    Some(vec![operand.reshape(&[operand.count()]).take(0, offset).reshape(&result.shape())])
}
