//! A few rows times a matrix whose columns are adjacent, which is read once, in the order of its memory.

use crate::{
    block::{Block, is_run, pieces, with_scratch},
    nest::{LEFT, Nest, RESULT, RIGHT},
    pack::Order,
    packed::Packer,
    tile::{ROWS, scatter},
};
use cpu::{Element, Sum, Vector, prefetch};
use std::ops::Range;

/// The most columns and terms in a block.
pub const LIMITS: [usize; 2] = [4096, 2048];
/// A matrix up to this size fits L2 whatever order it is read in, so its sums can stay in registers throughout.
pub const CACHED_BYTES: usize = 384 << 10;
/// The most vectors that a step takes from each line.
const WIDEST: usize = 4;

/// How many lines of the matrix are read side by side. Cores with wider vectors need more reads in flight.
const fn streams<V: Vector>() -> usize {
    4 * V::WIDTH
}

/// Of each line. It is also how far ahead they are fetched.
const fn strip_bytes<V: Vector>() -> usize {
    128 * V::WIDTH
}

/// Columns that are whole steps or whole vectors in the matrix, or else at most one vector.
fn strips<V: Vector, E>(columns: &[usize]) -> Vec<(Range<usize>, bool)> {
    let (mut strips, mut start) = (Vec::new(), 0);
    while start < columns.len() {
        let most = (strip_bytes::<V>() / size_of::<E>()).min(columns.len() - start);
        let run = (0..most).take_while(|step| columns[start + step] == columns[start] + step).count();
        let whole = [WIDEST * V::LANES, V::LANES].into_iter().map(|unit| run - run % unit).find(|it| *it > 0);
        let end = columns.len().min(start + whole.unwrap_or(V::LANES));
        strips.push((start..end, whole.is_some()));
        start = end;
    }
    strips
}

/// # Safety
/// `V` must suit this CPU, the packer the left operand, and `E` the right one.
pub unsafe fn multiply<V: Vector<Word = S, Sum = S>, S: Sum, E: Element<S>>(
    nest: &Nest,
    block: &Block,
    left: Packer<S>,
) {
    let Block {
        rows: [left_rows, result_rows], columns: [columns, result_columns], terms: [left_terms, terms], ..
    } = block;
    // Rows that are a multiple of 4 KiB apart would evict each other.
    let [words, room] = [terms.len(), columns.len()].map(|length| length.next_multiple_of(16) + 16);
    let strips = strips::<V, E>(columns);
    let row_groups = Vec::from_iter(pieces(0..left_rows.len(), ROWS, 2));
    let is_dense = is_run(result_columns, 0, result_columns.len());
    // The whole matrix decides the order of the sums, since a block's size depends on the number of workers.
    let is_cached = nest.batches.count() * nest.terms.count() * nest.columns.count() * size_of::<E>() <= CACHED_BYTES;
    // Each stream reads its own part of the matrix from end to end. An odd length keeps them in different cache sets.
    let passes = if is_cached { 1 } else { (terms.len().div_ceil(streams::<V>()) | 1).min(terms.len()) };
    let gathered_terms = Vec::from_iter((0..terms.len().div_ceil(passes)).map(|term| term * V::LANES));

    with_scratch([left_rows.len().next_multiple_of(8) * words, (left_rows.len() + 1) * room], |[left_copy, sums]| {
        let (mut gathered, mut stretch) = (vec![E::default(); gathered_terms.len() * V::LANES], Vec::new());
        for batch in 0..block.batches[0].len() {
            // SAFETY: guaranteed by the caller; the copy has room for whole squares.
            unsafe { left.run(block, [LEFT, batch], [left_rows, left_terms], left_copy, Order::Lines(words)) };
            let matrix = block.start::<E>(RIGHT, batch).cast_const();
            for first in 0..passes {
                stretch.clear();
                stretch.extend(terms[first..].iter().step_by(passes));
                for (index, (strip, is_adjacent)) in strips.iter().enumerate() {
                    let next = match strips.get(index + 1) {
                        Some((next, _)) => stretch[0] + columns[next.start],
                        None => terms.get(first + 1).unwrap_or(&stretch[0]) + columns[0],
                    };
                    let mut sweep = Sweep {
                        left: left_copy.wrapping_add(first),
                        right: matrix.wrapping_add(columns[strip.start]),
                        sums: sums.wrapping_add(strip.start),
                        apart: [words, room],
                        terms: &stretch,
                        terms_apart: passes,
                        vectors: strip.len().div_ceil(V::LANES),
                        adds: first > 0,
                        ahead: next.wrapping_sub(stretch[0] + columns[strip.start]),
                    };
                    if !is_adjacent {
                        for (words, term) in gathered.chunks_mut(V::LANES).zip(&stretch) {
                            for (word, column) in words.iter_mut().zip(&columns[strip.clone()]) {
                                // SAFETY: the offsets are the block's.
                                *word = unsafe { matrix.add(term + column).read() };
                            }
                        }
                        sweep = Sweep {
                            right: gathered.as_ptr(),
                            terms: &gathered_terms[..stretch.len()],
                            ahead: 0,
                            ..sweep
                        };
                    }
                    // SAFETY: the offsets are the block's, or those of the copies, which have a spare row and vector.
                    row_groups.iter().for_each(|rows| unsafe { sweep.run::<V>(rows) });
                }
            }
            for (row, to) in result_rows.iter().enumerate() {
                let (from, to) = (sums.wrapping_add(row * room), block.start::<S>(RESULT, batch).wrapping_add(*to));
                // SAFETY: the row has a sum for each of the block's columns.
                unsafe {
                    match is_dense && !block.adds {
                        true => to.add(result_columns[0]).copy_from_nonoverlapping(from, result_columns.len()),
                        false => scatter(from, to, result_columns, block.adds),
                    }
                }
            }
        }
    })
}

/// One pass along a strip, in a few lines of the matrix.
struct Sweep<'a, S, E> {
    left: *const S,
    right: *const E,
    sums: *mut S,
    /// How far apart the rows of `left` and of `sums` are.
    apart: [usize; 2],
    /// The lines' offsets in `right`.
    terms: &'a [usize],
    /// How far apart their terms are in `left`.
    terms_apart: usize,
    vectors: usize,
    adds: bool,
    /// How many elements away the next strip is, which is fetched meanwhile.
    ahead: usize,
}

impl<S: Sum, E: Element<S>> Sweep<'_, S, E> {
    /// An odd number of rows, from three, is rounded up.
    #[inline]
    unsafe fn run<V: Vector<Word = S, Sum = S>>(&self, rows: &Range<usize>) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match rows.len() {
                1 => self.with_height::<V, 1>(rows.start),
                2 => self.with_height::<V, 2>(rows.start),
                3 | 4 => self.with_height::<V, 4>(rows.start),
                _ => self.with_height::<V, ROWS>(rows.start),
            }
        }
    }

    #[inline]
    unsafe fn with_height<V: Vector<Word = S, Sum = S>, const HEIGHT: usize>(&self, first_row: usize) {
        // SAFETY: as for `run`.
        unsafe {
            match self.vectors % WIDEST {
                0 if const { HEIGHT <= 2 || V::WIDTH == WIDEST } => self.with_shape::<V, HEIGHT, WIDEST>(first_row),
                0 => self.with_shape::<V, HEIGHT, 2>(first_row),
                _ => self.with_shape::<V, HEIGHT, 1>(first_row),
            }
        }
    }

    #[inline]
    #[expect(clippy::needless_range_loop, reason = "an iterator's closure might not be inlined")]
    unsafe fn with_shape<V: Vector<Word = S, Sum = S>, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        first_row: usize,
    ) {
        let Self { left, right, sums: totals, apart: [words, room], terms, terms_apart, vectors, adds, ahead } = *self;
        let (left, totals) = (left.wrapping_add(first_row * words), totals.wrapping_add(first_row * room));
        // SAFETY: as for `run`.
        unsafe {
            V::enter(
                #[inline(always)]
                move || {
                    for step in 0..vectors / WIDTH {
                        let (column, mut sums) = (step * WIDTH * V::LANES, [[V::zero(); WIDTH]; HEIGHT]);
                        for term in 0..terms.len() {
                            let (line, mut vectors) = (right.add(terms[term] + column), [V::zero(); WIDTH]);
                            for at in 0..WIDTH {
                                vectors[at] = V::load(line.add(at * V::LANES));
                                if (at * V::LANES * size_of::<E>()).is_multiple_of(64) {
                                    prefetch(line.add(at * V::LANES).wrapping_add(ahead));
                                }
                            }
                            for row in 0..HEIGHT {
                                let word = V::splat(left.add(row * words + term * terms_apart).read());
                                for at in 0..WIDTH {
                                    sums[row][at] = sums[row][at].plus_product(word, vectors[at]);
                                }
                            }
                        }
                        for row in 0..HEIGHT {
                            for at in 0..WIDTH {
                                sums[row][at].put(totals.add(row * room + column + at * V::LANES), adds);
                            }
                        }
                    }
                },
            )
        }
    }
}
