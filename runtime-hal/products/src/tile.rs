//! The innermost loop: a few rows by a few vectors of columns, summed in registers.

use cpu::{MOST_LANES, Sum, Vector, prefetch};

pub const ROWS: usize = 6;

pub struct Tile<'a, V: Vector> {
    pub left: *const V::Word,
    /// A panel: for each term, [`Vector::WIDTH`] vectors.
    pub right: *const V::Word,
    pub result: *mut V::Sum,
    /// At most [`ROWS`] offsets, in the left operand and in the result.
    pub rows: [&'a [usize]; 2],
    /// In the result.
    pub columns: &'a [usize],
    /// Whether the columns are adjacent in the result too.
    pub is_dense: bool,
    /// Of each word, in the left operand.
    pub terms: &'a [usize],
    /// Whether those are 0, 1, 2 and so on.
    pub has_adjacent_terms: bool,
    pub adds: bool,
}

impl<V: Vector> Tile<'_, V> {
    /// # Safety
    /// The offsets must be within their tensors, and `V` must suit this CPU.
    #[inline]
    pub unsafe fn run(&self) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self.columns.len().div_ceil(V::LANES) {
                4 if const { V::WIDTH == 4 } => self.with_width::<4>(),
                3 if const { V::WIDTH == 4 } => self.with_width::<3>(),
                2 => self.with_width::<2>(),
                1 => self.with_width::<1>(),
                other => unreachable!("no tile is {other} vectors wide"),
            }
        }
    }

    #[inline]
    unsafe fn with_width<const WIDTH: usize>(&self) {
        // SAFETY: as for `run`.
        unsafe {
            match self.rows[0].len() {
                1 => self.with_shape::<1, WIDTH>(),
                2 => self.with_shape::<2, WIDTH>(),
                3 | 4 => self.with_shape::<4, WIDTH>(),
                _ => self.with_shape::<ROWS, WIDTH>(),
            }
        }
    }

    /// The last row stands in for any that are missing.
    #[inline]
    #[expect(clippy::needless_range_loop, reason = "an iterator's closure might not be inlined")]
    unsafe fn with_shape<const HEIGHT: usize, const WIDTH: usize>(&self) {
        let [left_rows, result_rows] = self.rows;
        // SAFETY: as for `run`.
        unsafe {
            V::enter(
                #[inline(always)]
                || {
                    let (mut lines, mut sums) = ([self.left; HEIGHT], [[V::zero(); WIDTH]; HEIGHT]);
                    for row in 0..HEIGHT {
                        let at = row.min(left_rows.len() - 1);
                        lines[row] = self.left.add(left_rows[at]);
                        for at_vector in 0..WIDTH {
                            prefetch(
                                self.result.wrapping_add(result_rows[at] + self.columns[0] + at_vector * V::LANES),
                            );
                        }
                    }
                    let unrolled = if self.has_adjacent_terms { self.terms.len() / V::UNROLLED } else { 0 };
                    for step in 0..unrolled {
                        for term in 0..V::UNROLLED {
                            let term = step * V::UNROLLED + term;
                            self.add_term(&mut sums, lines, [term, term]);
                        }
                    }
                    for term in unrolled * V::UNROLLED..self.terms.len() {
                        self.add_term(&mut sums, lines, [term, self.terms[term]]);
                    }
                    // If LLVM does not unroll the loop below, only this copy is kept in memory.
                    let mut totals = [[V::zero(); WIDTH]; HEIGHT];
                    for row in 0..HEIGHT {
                        for at in 0..WIDTH {
                            totals[row][at] = sums[row][at];
                        }
                    }
                    let mut spilled = std::mem::MaybeUninit::<[[V::Sum; 4 * MOST_LANES]; HEIGHT]>::uninit();
                    let spilled = spilled.as_mut_ptr().cast::<V::Sum>();
                    let in_last = if self.is_dense { self.columns.len() - (WIDTH - 1) * V::LANES } else { V::LANES };
                    for row in 0..HEIGHT {
                        let (start, adds) = match result_rows.get(row).filter(|_| self.is_dense) {
                            Some(offset) => (self.result.add(offset + self.columns[0]), self.adds),
                            None => (spilled.add(row * 4 * MOST_LANES), false),
                        };
                        for at in 0..WIDTH {
                            let (place, sums) = (start.add(at * V::LANES), totals[row][at]);
                            if at + 1 < WIDTH || in_last == V::LANES {
                                sums.put(place, adds);
                            } else {
                                let sums = if adds { sums.plus(V::load_first(place.cast(), in_last)) } else { sums };
                                sums.store_first(place.cast(), in_last);
                            }
                        }
                    }
                    for (row, offset) in result_rows.iter().enumerate().filter(|_| !self.is_dense) {
                        scatter(spilled.add(row * 4 * MOST_LANES), self.result.add(*offset), self.columns, self.adds);
                    }
                },
            )
        }
    }

    /// `offset` is the term's in each of the left operand's `lines`.
    #[inline(always)]
    unsafe fn add_term<const HEIGHT: usize, const WIDTH: usize>(
        &self,
        sums: &mut [[V; WIDTH]; HEIGHT],
        lines: [*const V::Word; HEIGHT],
        [term, offset]: [usize; 2],
    ) {
        // SAFETY: as for `run`.
        unsafe {
            let vectors = self.right.cast::<V>().add(term * V::WIDTH).cast::<[V; WIDTH]>().read_unaligned();
            for row in 0..HEIGHT {
                let word = V::splat(lines[row].add(offset).read());
                for at in 0..WIDTH {
                    sums[row][at] = sums[row][at].plus_product(word, vectors[at]);
                }
            }
        }
    }
}

/// Writes adjacent sums at some offsets, or `adds` them.
///
/// # Safety
/// There must be a sum for each offset, and a place at it.
#[inline]
pub unsafe fn scatter<S: Sum>(sums: *const S, start: *mut S, offsets: &[usize], adds: bool) {
    for (index, offset) in offsets.iter().enumerate() {
        // SAFETY: guaranteed by the caller.
        unsafe {
            let (sum, place) = (sums.add(index).read(), start.add(*offset));
            place.write(if adds { sum.plus(place.read()) } else { sum });
        }
    }
}
