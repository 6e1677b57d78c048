//! A vector times quantized weights stays a sum that fuses, so that the weights are never written out as floats.
//!
//! Scales belong to groups of weights, and a reshape joins the groups. No loop can run along such a joined axis, so the
//! product takes the axes as they were before.

use super::product::FUSES;
use crate::{
    ir::{Op, Rewrite, Tensor},
    legalize::contraction::Contraction,
};
use std::ops::Range;

pub const REWRITE: Rewrite =
    Rewrite { home: module_path!(), roots: &["stablehlo.dot", "stablehlo.dot_general"], apply };

/// Of the ops between the levels and the product.
const DEEPEST: usize = 10;
const RESHAPE: &str = "stablehlo.reshape";

fn apply(op: Op) -> Option<Vec<Tensor>> {
    (op.is_static() && op.attribute(FUSES).is_none() && op.declared(0).count() > 0).then_some(())?;
    let mut product = Contraction::of(op);
    let order = product.see_through_transposes();
    let is_read_once = |side: usize| product.count(1 - side, &product.free(1 - side)) == 1;
    let side = (0..2).find(|side| is_read_once(*side) && is_dequantized(product.operands[*side]))?;
    let (weights, shape) = (product.operands[side], product.shape());

    let mut shapes = sources(weights).into_iter().map(Tensor::shape);
    let finer = shapes.find_map(|finer| {
        Some((split_axes(&weights.shape(), &finer)?, finer)).filter(|it| it.1.len() > weights.rank())
    });
    if let Some((pieces, finer)) = finer {
        let other = product.operands[1 - side];
        let mut lengths = Vec::from_iter(other.shape().into_iter().map(|length| vec![length]));
        for pairs in [&product.batches, &product.terms] {
            for (own, others) in pairs[side].iter().zip(&pairs[1 - side]) {
                lengths[*others] = finer[pieces[*own].clone()].to_vec();
            }
        }
        let others_pieces = |axis: &usize| lengths[..*axis].concat().len()..lengths[..=*axis].concat().len();
        for pairs in [&mut product.batches, &mut product.terms] {
            pairs[side] = pairs[side].iter().flat_map(|axis| pieces[*axis].clone()).collect();
            pairs[1 - side] = pairs[1 - side].iter().flat_map(others_pieces).collect();
        }
        product.operands[side] = in_shape(weights, &finer, DEEPEST);
        product.operands[1 - side] = other.reshape(&lengths.concat());
    }
    let sums = product.op().attr(FUSES, "unit").tensor(op.declared(0).type_shaped(&product.shape()));
    Some(vec![sums.reshape(&shape).transpose(&order)])
}

/// The tensor, and those that it is computed from element by element, from the nearest on.
fn sources(tensor: Tensor) -> Vec<Tensor> {
    const MOST: usize = 4 * DEEPEST;
    let (mut found, mut next) = (vec![tensor], 0);
    while next < found.len().min(MOST) {
        let passes_on = |op: &Op| op.is_elementwise() || op.is(RESHAPE) || op.is("stablehlo.concatenate");
        found.extend(found[next].definition().filter(passes_on).map(Op::tensors).unwrap_or_default());
        next += 1;
    }
    found
}

fn is_dequantized(weights: Tensor) -> bool {
    let sources = sources(weights);
    let scales =
        |it: &Tensor| it.definition().is_some_and(|op| op.is("stablehlo.multiply") || op.is("stablehlo.divide"));
    sources.iter().any(scales) && sources.iter().any(|it| (2..=8).contains(&it.element().bits))
}

/// For each axis, those of `finer` that it is joined from.
fn split_axes(shape: &[usize], finer: &[usize]) -> Option<Vec<Range<usize>>> {
    let (mut pieces, mut first) = (Vec::new(), 0);
    for length in shape {
        let end = (first + 1..=finer.len()).find(|end| finer[first..*end].iter().product::<usize>() == *length)?;
        pieces.push(first..end);
        first = end;
    }
    (first == finer.len()).then_some(pieces)
}

/// Its reshape, with the elementwise ops that make it done in that shape.
fn in_shape<'c>(tensor: Tensor<'c>, shape: &[usize], depth: usize) -> Tensor<'c> {
    let Some(op) = tensor.definition().filter(|_| depth > 0 && tensor.shape() != shape) else {
        return tensor.reshape(shape);
    };
    let operands = tensor.builder.tensors(op.operands());
    if op.is(RESHAPE) {
        in_shape(operands[0], shape, depth - 1)
    } else if op.is_elementwise() && operands.iter().all(|it| it.shape() == tensor.shape()) {
        op.on(&Vec::from_iter(operands.iter().map(|it| in_shape(*it, shape, depth - 1))), &[])
            .tensor(tensor.type_shaped(shape))
    } else {
        tensor.reshape(shape)
    }
}
