//! Many sorts of a few elements each, as comparisons and selections that fuse and fill the vectors.

use crate::ir::{Kind, Tensor};
use manifest::SortKey;

const LONGEST: usize = 7;
/// Fewer are not worth the longer compile.
const FEWEST_LINES: usize = 256;

/// An odd-even transposition sort. It exchanges only neighbours, so it is stable.
pub fn by_exchanges<'c>(
    key: Tensor<'c>,
    order: SortKey,
    values: &[Tensor<'c>],
    axis: usize,
) -> Option<Vec<Tensor<'c>>> {
    let length = Some(key.shape()[axis]).filter(|it| (2..=LONGEST).contains(it) && key.count() >= FEWEST_LINES * it)?;
    let all = [&[as_integers(key, order).filter(|_| !values.is_empty())?], values].concat();
    let mut places =
        Vec::from_iter((0..length).map(|at| Vec::from_iter(all.iter().map(|it| it.slice(axis, at..at + 1, 1)))));
    for at in (0..length).flat_map(|round| (round % 2..length - 1).step_by(2)) {
        let swaps = places[at][0].compare(if order.descending { "LT" } else { "GT" }, places[at + 1][0]);
        let chosen = |own: usize, other: usize| {
            Vec::from_iter(places[own].iter().zip(&places[other]).map(|(own, other)| swaps.select(*other, *own)))
        };
        [places[at], places[at + 1]] = [chosen(at, at + 1), chosen(at + 1, at)];
    }
    let joined = |tensor: usize| Tensor::concatenate(&Vec::from_iter(places.iter().map(|it| it[tensor])), axis);
    Some((1..all.len()).map(joined).collect())
}

/// In the same order.
fn as_integers(key: Tensor, order: SortKey) -> Option<Tensor> {
    match key.element() {
        element if element.is_integer() => Some(key),
        element if element.kind == Kind::Float && element.bits >= 16 && order.total_order => {
            let bits = key.bitcast(key.builder.element(Kind::Signed, element.bits));
            let magnitude = bits.filled((1 << (element.bits - 1)) - 1);
            Some(bits.compare("LT", bits.filled(0)).select(bits ^ magnitude, bits))
        }
        _ => None,
    }
}
