//! The gradient of max-pooling. IREE refuses windows that overlap, so this finds the position that each
//! window selects, and scatters to those.

use crate::{
    ir::{Kind, Op, Rewrite, Tensor},
    legalize::{kernel, windows::Window},
};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.select_and_scatter"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (prefers_first, operand, source, result) = (op.blocks()[0], op.tensor(0), op.tensor(1), op.declared(0));
    (op.is_static() && kernel::can_replace(op) && prefers_first.can_lift()).then_some(())?;
    let start = op.tensor(2).convert(result.element());
    if source.count() == 0 || operand.count() == 0 {
        return Some(vec![start.spread_like(result)]);
    }
    // Padding is at position -1, and is never selected.
    let (window, builder) = (Window::of(op), operand.builder);
    let index = builder.element(Kind::Signed, if operand.count() > i32::MAX as usize { 64 } else { 32 });
    let (nowhere, zero) = (builder.scalar(-1, index), builder.scalar(0, operand.element()));
    let positions = builder.iota(&[operand.count()], 0, index).reshape(&operand.shape());
    let padded = [operand.pad(zero, &window.edges), positions.pad(nowhere, &window.edges)];
    let best = window.fold(&padded, [zero, nowhere].map(|it| it.spread_like(source)).to_vec(), |best, next| {
        let [has_best, is_padding] =
            [("GE", best[1]), ("LT", next[1])].map(|(test, at)| at.compare(test, at.filled(0)));
        let keeps = is_padding | (has_best & prefers_first.lift(&[best[0], next[0]])[0]);
        vec![keeps.select(best[0], next[0]), keeps.select(best[1], next[1])]
    });
    let flat = start.broadcast(&[operand.count()], &[]);
    let scattered = flat.put_with(best[1], source.convert(result.element()), op.clone_regions().remove(1));
    Some(vec![scattered.reshape(&operand.shape())])
}
