//! A `reduce` whose region needs a kernel, such as an f64 `logaddexp`, becomes a tree of whole-tensor ops.

use super::math;
use crate::ir::{Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.reduce"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (body, mut inputs, mut reduced) = (op.blocks()[0], op.tensors(), op.list("dimensions")?);
    (op.is_static() && math::needs_lifting(body)).then_some(())?;
    reduced.sort_unstable();
    let (starts, kept, shape) = (inputs.split_off(op.results().len()), op.declared(0).shape(), inputs[0].shape());
    let order: Vec<usize> =
        reduced.iter().copied().chain((0..shape.len()).filter(|it| !reduced.contains(it))).collect();
    let count: usize = reduced.iter().map(|axis| shape[*axis]).product();

    // The start is the first row, and each level folds neighbours, which keeps their order.
    let mut rows: Vec<Tensor> = Vec::new();
    for (index, (input, start)) in inputs.iter().zip(starts).enumerate() {
        let first = start.broadcast(&[&[1], &kept[..]].concat(), &[]);
        let stacked =
            Tensor::concatenate(&[first, input.transpose(&order).reshape(&[&[count], &kept[..]].concat())], 0);
        rows.push(stacked.convert(op.declared(index).element()));
    }
    while let count @ 2.. = rows[0].shape()[0] {
        let paired = count & !1;
        let halves: Vec<Tensor> =
            (0..2).flat_map(|first| rows.iter().map(move |it| it.slice(0, first..paired, 2))).collect();
        let with_odd_row = |(folded, all)| Tensor::concatenate(&[folded, Tensor::slice(all, 0, paired..count, 1)], 0);
        let folded = body.lift(&halves);
        rows = if paired == count { folded } else { folded.into_iter().zip(rows).map(with_odd_row).collect() };
    }
    Some(rows.into_iter().map(|row| row.reshape(&kept)).collect())
}
