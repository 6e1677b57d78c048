//! Gives a `reduce` that may not commute one axis to fold. IREE nests several in the order that suits their layout,
//! and with none it leaves the initial value out.

use crate::ir::{Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.reduce"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (mut inputs, mut axes) = (op.tensors(), op.list("dimensions")?);
    let (body, starts) = (op.blocks()[0], inputs.split_off(op.results().len()));
    op.is_plain().then_some(())?;
    if axes.is_empty() && body.can_lift() {
        let spread = Vec::from_iter(starts.iter().map(|start| start.spread_like(inputs[0])));
        return Some(body.lift(&[spread, inputs].concat()));
    }
    (axes.len() > 1 && !body.commutes()).then_some(())?;
    axes.sort_unstable();
    if op.is_static() {
        let (shape, kept) = (inputs[0].shape(), op.declared(0).shape());
        let order = Vec::from_iter((0..shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()));
        let rows_shape = [&kept[..], &[axes.iter().map(|axis| shape[*axis]).product()]].concat();
        let rows = Vec::from_iter(inputs.iter().map(|input| input.transpose(&order).reshape(&rows_shape)));
        // IREE would split the axis again to fuse what makes the rows.
        let stored = Vec::from_iter(rows.into_iter().map(|it| it.unary("optimization_barrier")));
        return Some(along(op, &stored, &starts, kept.len()));
    }
    // The spec lets the initial value be folded in any number of times.
    Some(axes.into_iter().rev().fold(inputs, |inputs, axis| along(op, &inputs, &starts, axis)))
}

fn along<'c>(op: Op<'c>, inputs: &[Tensor<'c>], starts: &[Tensor<'c>], axis: usize) -> Vec<Tensor<'c>> {
    let mut kept = inputs[0].shaped().shape;
    kept.remove(axis);
    let types = Vec::from_iter((0..inputs.len()).map(|it| op.declared(it).shaped().with_shape(kept.clone()).to_type()));
    let reduce = op.on(&[inputs, starts].concat(), &["dimensions"]).list("dimensions", &[axis]);
    reduce.regions(op.clone_regions()).tensors(&types)
}
