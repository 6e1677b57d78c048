//! A few rows times a matrix whose terms are adjacent, which is read once, in the order of its memory.

use crate::{
    block::{Block, is_run, with_scratch},
    nest::{LEFT, RESULT, RIGHT},
    pack::Order,
    packed::Packer,
};
use cpu::{Element, Sum, Vector, prefetch};

/// The most columns and terms in a block.
pub const LIMITS: [usize; 2] = [8192, 4096];
const COLUMNS: usize = 4;
const FETCHED_AHEAD_BYTES: usize = 512;

/// Each term's place in a row's copy, and its offset in the matrix.
#[derive(Default)]
struct Terms {
    /// The first of a whole vector.
    vectors: Vec<[usize; 2]>,
    singles: Vec<[usize; 2]>,
}

/// # Safety
/// `V` must suit this CPU, the packer the left operand, and `E` the right one.
pub unsafe fn multiply<V: Vector<Word = S, Sum = S>, S: Sum, E: Element<S>>(block: &Block, left: Packer<S>) {
    let (rows, offsets, mut terms, mut at) = (block.rows[0].len(), &block.terms[1], Terms::default(), 0);
    while at < offsets.len() {
        let is_whole = is_run(offsets, at, V::LANES);
        if is_whole { &mut terms.vectors } else { &mut terms.singles }.push([at, offsets[at]]);
        at += if is_whole { V::LANES } else { 1 };
    }
    // Rows that are a multiple of 4 KiB apart would evict each other.
    let words = offsets.len().next_multiple_of(16) + 16;
    with_scratch([rows.next_multiple_of(8) * words, 0], |[copy, _]| {
        for batch in 0..block.batches[0].len() {
            // SAFETY: guaranteed by the caller; the copy has room for whole squares.
            unsafe { left.run(block, [LEFT, batch], [&block.rows[0], &block.terms[0]], copy, Order::Lines(words)) };
            for column in 0..passes(block) {
                for row in (0..rows).step_by(V::WIDTH) {
                    let lines = |step: usize| copy.wrapping_add((row + step).min(rows - 1) * words).cast_const();
                    // SAFETY: as above, and the lines are the copy's.
                    unsafe {
                        match (rows - row).min(V::WIDTH) {
                            1 => tile::<V, S, E, 1>(block, &terms, [batch, row, column], std::array::from_fn(lines)),
                            2 => tile::<V, S, E, 2>(block, &terms, [batch, row, column], std::array::from_fn(lines)),
                            _ => tile::<V, S, E, 4>(block, &terms, [batch, row, column], std::array::from_fn(lines)),
                        }
                    }
                }
            }
        }
    })
}

/// Each of a tile's columns goes through its own part of the matrix, as in [`crate::streamed`].
fn passes(block: &Block) -> usize {
    (block.columns[0].len().div_ceil(COLUMNS) | 1).min(block.columns[0].len())
}

/// The last column stands in for any that are missing.
unsafe fn tile<V: Vector<Word = S, Sum = S>, S: Sum, E: Element<S>, const HEIGHT: usize>(
    block: &Block,
    terms: &Terms,
    [batch, first_row, first_column]: [usize; 3],
    rows: [*const S; HEIGHT],
) {
    let [offsets, result_columns] = block.columns.each_ref().map(|it| &it[first_column..]);
    let (matrix, passes) = (block.start::<E>(RIGHT, batch), passes(block));
    let columns: [_; COLUMNS] =
        std::array::from_fn(|at| matrix.wrapping_add(offsets[(at * passes).min(offsets.len() - 1)]));
    let mut totals = [[S::default(); COLUMNS]; HEIGHT];
    // SAFETY: the offsets are the block's, and the caller has checked the rest.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                let mut sums = [[V::zero(); COLUMNS]; HEIGHT];
                for &[left, right] in &terms.vectors {
                    for column in 0..COLUMNS {
                        let vector = V::load(columns[column].add(right));
                        prefetch(columns[column].add(right).wrapping_byte_add(FETCHED_AHEAD_BYTES));
                        for row in 0..HEIGHT {
                            sums[row][column] = sums[row][column].plus_product(V::load(rows[row].add(left)), vector);
                        }
                    }
                }
                for row in 0..HEIGHT {
                    for column in 0..COLUMNS {
                        totals[row][column] = sums[row][column].total();
                    }
                }
            },
        );
        for ((totals, row), result_row) in totals.iter().zip(rows).zip(&block.rows[1][first_row..]) {
            for ((total, column), result_column) in
                totals.iter().zip(columns).zip(result_columns.iter().step_by(passes))
            {
                let product =
                    |[left, right]: &[usize; 2]| row.add(*left).read().times(column.add(*right).read().widened());
                let sum = terms.singles.iter().map(product).fold(*total, S::plus);
                let place = block.start::<S>(RESULT, batch).add(result_row + result_column);
                place.write(if block.adds { sum.plus(place.read()) } else { sum });
            }
        }
    }
}
