//! A large sum that keeps its last axis, such as a bias's gradient, becomes a product with 1. IREE walks down
//! each column in turn, a cache line for each term.

use crate::{
    ir::{Kind, Op, Rewrite, Tensor},
    legalize::kernel::{self, Call},
};
use manifest::{Kernel, Loop};
use std::ops::RangeInclusive;

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.reduce"], apply };

/// A larger operand may be one that IREE never stores, since it fuses what computes it into the sum.
const ELEMENTS: RangeInclusive<usize> = 1 << 16..=1 << 22;
const FEWEST_COLUMNS: usize = 16;

fn apply(op: Op) -> Option<Vec<Tensor>> {
    (op.blocks()[0].binary_op()? == "stablehlo.add" && kernel::can_replace(op) && op.is_static()).then_some(())?;
    let (input, result, summed) = (op.tensor(0), op.declared(0), op.list("dimensions")?);
    let (element, last) = (input.element(), input.rank().checked_sub(1)?);
    let is_served = element == result.element() && element.kind == Kind::Float && element.bits >= 32;
    let has_columns = !summed.is_empty() && !summed.contains(&last) && input.shape()[last] >= FEWEST_COLUMNS;
    (is_served && has_columns && ELEMENTS.contains(&input.count())).then_some(())?;

    let kept = |axis| (!summed.contains(&axis)).then(|| axis - summed.iter().filter(|it| **it < axis).count());
    let loops = (0..=last).map(|axis| Loop { left: None, step: 1, right: Some(axis), result: kept(axis) });
    let one = input.builder.scalar(1, element);
    let sums = Call::new(Kernel::Product(loops.collect()), &[one, input]).results(&op.result_types())[0];
    Some(vec![if op.tensor(1).splat() == Some(0.0) { sums } else { sums + op.tensor(1).spread_like(sums) }])
}
