//! A complex product as one real one, which reads the parts side by side, as they lie in memory.

use super::product::{FEWEST_PRODUCTS, FUSES, MOST_TERMS_FUSED, SHORTEST_BATCH_IN_LANES};
use crate::{
    ir::{Kind, Op, Rewrite, Tensor},
    legalize::contraction::Contraction,
};

pub const REWRITE: Rewrite =
    Rewrite { home: module_path!(), roots: &["stablehlo.dot", "stablehlo.dot_general"], apply };

/// An operand that is read so often may as well be copied.
const FEWEST_READS_FOR_A_COPY: usize = 32;

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let element = op.is_static().then(|| op.declared(0).element()).filter(|it| it.kind == Kind::Complex)?;
    let mut product = Contraction::of(op);
    product.operands.iter().all(|it| it.element() == element).then_some(())?;
    let order = product.see_through_transposes();
    let (terms, free) = (product.count(0, &product.terms[0]), [0, 1].map(|it| product.count(it, &product.free(it))));
    let last_axis = |side: usize| product.operands[side].shape().iter().rposition(|length| *length > 1);
    let has_batch_last = (0..2).all(|side| {
        last_axis(side).is_some_and(|it| {
            product.batches[side].contains(&it) && product.count(side, &[it]) >= SHORTEST_BATCH_IN_LANES
        })
    });
    // The others fuse, as sums of products of parts.
    let is_large = op.declared(0).count().saturating_mul(terms) >= FEWEST_PRODUCTS / 4;
    (is_large && terms > MOST_TERMS_FUSED && !has_batch_last).then_some(())?;

    let larger = usize::from(free[1] >= free[0]);
    let has_terms_last = last_axis(larger).is_some_and(|it| product.terms[larger].contains(&it));
    let parts = match (0..2).find_map(|side| Some((side, real_source(product.operands[side])?))) {
        Some((side, real)) => with_real(product, side, real),
        None if free[0] >= FEWEST_READS_FOR_A_COPY && free[1] > 1 => with_rotations(product, 1),
        None if free == [1, 1] => with_each_pair(product, true),
        None if has_terms_last || terms < 2 * free[1 - larger] => with_rotations(product, 1 - larger),
        None => with_each_pair(product, false),
    };
    Some(vec![Tensor::from_parts(parts).transpose(&order)])
}

/// What it was converted from, if that is real.
fn real_source(tensor: Tensor) -> Option<Tensor> {
    let source = tensor.definition().filter(|it| it.is("stablehlo.convert"))?.operand(0);
    let source = Some(tensor.builder.tensor(source)).filter(|it| it.element().kind != Kind::Complex)?;
    Some(source.convert_to(Kind::Float, tensor.element().bits))
}

/// Along a new last axis.
fn stacked(pair: [Tensor; 2]) -> Tensor {
    let shape = [pair[0].shape(), vec![1]].concat();
    Tensor::concatenate(&pair.map(|it| it.reshape(&shape)), shape.len() - 1)
}

fn unstacked(tensor: Tensor, axis: usize) -> [Tensor; 2] {
    let mut shape = tensor.shape();
    shape.remove(axis);
    [0, 1].map(|part| tensor.slice(axis, part..part + 1, 1).reshape(&shape))
}

fn sums<'c>(product: &Contraction<'c>) -> Tensor<'c> {
    product.op().tensor(product.operands[0].type_shaped(&product.shape()))
}

/// Where the last axis of an operand is in the result, if it is free.
fn last_axis_in_result(product: &Contraction, side: usize) -> usize {
    product.batches[0].len() + (0..=side).map(|it| product.free(it).len()).sum::<usize>() - 1
}

fn with_real<'c>(mut product: Contraction<'c>, side: usize, real: Tensor<'c>) -> [Tensor<'c>; 2] {
    product.operands[side] = real;
    product.operands[1 - side] = stacked(product.operands[1 - side].parts());
    unstacked(sums(&product), last_axis_in_result(&product, 1 - side))
}

/// Each number of one operand becomes the real matrix that multiplies by it.
fn with_rotations(mut product: Contraction, side: usize) -> [Tensor; 2] {
    let [re, im] = product.operands[side].parts();
    (0..2).for_each(|it| product.terms[it].push(product.operands[it].rank()));
    product.operands[side] = stacked([stacked([re, im.unary("negate")]), stacked([im, re])]);
    product.operands[1 - side] = stacked(product.operands[1 - side].parts());
    unstacked(sums(&product), last_axis_in_result(&product, side))
}

/// Sums each part of one operand with each of the other, which copies neither.
fn with_each_pair(mut product: Contraction, fuses: bool) -> [Tensor; 2] {
    product.operands = product.operands.map(|it| stacked(it.parts()));
    let all = sums(&product);
    all.definition().filter(|_| fuses).inspect(|op| op.set_flag(FUSES));
    let by_right = unstacked(all, last_axis_in_result(&product, 1));
    let [[re_re, im_re], [re_im, im_im]] = by_right.map(|it| unstacked(it, last_axis_in_result(&product, 0)));
    [re_re - im_im, re_im + im_re]
}
