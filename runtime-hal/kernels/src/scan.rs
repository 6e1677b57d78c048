//! Running sums, products, minima and maxima.

use crate::{
    number::{Number, with_combiner, with_number},
    tensor::{Operand, Output},
};
use manifest::{Combiner, ElementType};
use products::CompensatedSum;

/// A sum of doubles has no wider type, so only this many terms are added one after another.
const TERMS_IN_A_BLOCK: usize = 128;

pub fn scan(combiner: Combiner, reverse: bool, operand: &Operand, result: &mut Output) {
    let (length, lanes) = (operand.shape[1], operand.shape[2..].iter().product());
    let is_double = matches!(operand.element, ElementType::F64 | ElementType::Complex128);
    if is_double && combiner == Combiner::Add && length > TERMS_IN_A_BLOCK {
        let lanes = lanes * operand.element.bytes() / size_of::<f64>();
        let blocks = operand.values::<f64>().chunks(length * lanes).zip(result.values().chunks_mut(length * lanes));
        return blocks.for_each(|(source, target)| sum_rows(source, target, lanes, reverse));
    }
    with_number!(operand.element, T => with_combiner!(combiner, combine: <T as Number>::Wide => {
        let blocks = operand.values::<T>().chunks(length * lanes).zip(result.values().chunks_mut(length * lanes));
        let mut totals = Vec::with_capacity(lanes);
        blocks.for_each(|(source, target)| scan_rows(source, target, lanes, reverse, &mut totals, combine))
    }))
}

fn scan_rows<T: Number>(
    source: &[T],
    target: &mut [T],
    lanes: usize,
    reverse: bool,
    totals: &mut Vec<T::Wide>,
    combine: impl Fn(T::Wide, T::Wide) -> T::Wide,
) {
    let mut rows = source.chunks_exact(lanes).zip(target.chunks_exact_mut(lanes));
    let mut next = || if reverse { rows.next_back() } else { rows.next() };
    let Some((first, copy)) = next() else { return };
    copy.copy_from_slice(first);
    totals.clear();
    totals.extend(first.iter().map(|value| value.widen()));
    while let Some((row, folded)) = next() {
        for ((total, value), folded) in totals.iter_mut().zip(row).zip(folded) {
            *total = combine(*total, value.widen());
            *folded = T::narrow(*total);
        }
    }
}

fn sum_rows(source: &[f64], target: &mut [f64], lanes: usize, reverse: bool) {
    let mut rows = source.chunks_exact(lanes).zip(target.chunks_exact_mut(lanes));
    let rows = std::iter::from_fn(|| if reverse { rows.next_back() } else { rows.next() });
    let mut sums = vec![CompensatedSum::default(); lanes];
    for (count, (row, totals)) in (1usize..).zip(rows) {
        for ((sum, term), total) in sums.iter_mut().zip(row).zip(totals) {
            *total = sum.add(*term);
        }
        if count.is_multiple_of(TERMS_IN_A_BLOCK) {
            sums.iter_mut().for_each(CompensatedSum::end_block);
        }
    }
}
