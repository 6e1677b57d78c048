//! A sort with any other comparator becomes a bitonic network, whose steps work on whole tensors.

use super::sort;
use crate::{
    ir::{Kind, Op, Rewrite, Tensor},
    legalize::kernel,
};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.sort"], apply };

fn apply<'c>(op: Op<'c>) -> Option<Vec<Tensor<'c>>> {
    let (comparator, operands, axis) = (op.blocks()[0], op.tensors(), sort::axis_of(op));
    (op.is_static() && kernel::can_replace(op) && comparator.can_lift()).then_some(())?;
    let (builder, shape) = (operands[0].builder, operands[0].shape());
    // In a step, place `i` meets `i ^ mask`. Each merge starts with a flip, so all pairs ascend, and a
    // place past the end, which would hold the greatest, never has to be met.
    let levels = 1..=shape[axis].next_power_of_two().ilog2();
    let masks: Vec<usize> = levels
        .flat_map(|level| [(1 << level) - 1].into_iter().chain((0..level - 1).rev().map(|bit| 1 << bit)))
        .collect();
    if masks.is_empty() || shape.contains(&0) {
        return Some(operands);
    }
    let index = builder.element(Kind::Signed, 64);
    let (table, places) =
        (builder.dense(format!("{masks:?}"), &[masks.len()], index), builder.iota(&[shape[axis]], 0, index));

    // Each element's first place goes with it, to break ties.
    let state = [&operands[..], &[builder.iota(&shape, axis, index)]].concat();
    let mut sorted = builder.scalar(masks.len() as i128, index).times(&state, |step, mine| {
        let partners = places ^ table.take(0, step).spread_like(places);
        let partners = partners.compare("LT", places.filled(shape[axis] as i128)).select(partners, places);
        let theirs: Vec<Tensor> = mine.iter().map(|tensor| tensor.take(axis, partners)).collect();
        let precedes = |a: &[Tensor<'c>], b: &[Tensor<'c>]| {
            comparator.lift(&(0..operands.len()).flat_map(|it| [a[it], b[it]]).collect::<Vec<_>>())[0]
        };
        let (is_less, is_greater) = (precedes(mine, &theirs), precedes(&theirs, mine));
        let was_first = mine[operands.len()].compare("LT", theirs[operands.len()]);
        let goes_first = (is_less ^ is_greater).select(is_less, was_first);
        let swaps = goes_first ^ places.compare("LT", partners).broadcast(&shape, &[axis]);
        mine.iter().zip(theirs).map(|(mine, theirs)| swaps.select(theirs, *mine)).collect()
    });
    sorted.pop();
    Some(sorted)
}
