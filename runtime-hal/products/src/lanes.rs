//! Small products in adjacent batches, with a batch in each lane.

use crate::block::{Block, is_run};
use cpu::{Sum, Vector};

/// The most columns and terms in a block.
pub const LIMITS: [usize; 2] = [8192, 128];

/// # Safety
/// `V` must suit this CPU, and every tensor hold `S`.
pub unsafe fn multiply<V: Vector<Sum = S>, S: Sum>(block: &Block) {
    let (mut runs, mut batch) = (Vec::new(), 0);
    while batch < block.batches[0].len() {
        let is_adjacent = |length: &usize| block.batches.iter().all(|offsets| is_run(offsets, batch, *length));
        let length = [64, 32, 16, 4].into_iter().find(is_adjacent).unwrap_or(1);
        runs.push(([0, 1, 2].map(|tensor| block.start::<S>(tensor, batch)), length));
        batch += length;
    }
    // SAFETY: guaranteed by the caller. The offsets are the block's, and each run's batches are adjacent.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for (right_column, result_column) in block.columns[0].iter().zip(&block.columns[1]) {
                    for (left_row, result_row) in block.rows[0].iter().zip(&block.rows[1]) {
                        for ([left, right, result], length) in &runs {
                            let starts =
                                [left.add(*left_row), right.add(*right_column), result.add(result_row + result_column)];
                            match length {
                                64 => sum::<S, 64>(block, starts),
                                32 => sum::<S, 32>(block, starts),
                                16 => sum::<S, 16>(block, starts),
                                4 => sum::<S, 4>(block, starts),
                                _ => sum::<S, 1>(block, starts),
                            }
                        }
                    }
                }
            },
        )
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "an iterator's closure might not be inlined")]
unsafe fn sum<S: Sum, const LANES: usize>(block: &Block, [left, right, result]: [*mut S; 3]) {
    let mut sums = [S::default(); LANES];
    // SAFETY: as for `multiply`.
    unsafe {
        for (left_term, right_term) in block.terms[0].iter().zip(&block.terms[1]) {
            for lane in 0..LANES {
                sums[lane] =
                    sums[lane].plus(left.add(left_term + lane).read().times(right.add(right_term + lane).read()));
            }
        }
        for lane in 0..if block.adds { LANES } else { 0 } {
            sums[lane] = sums[lane].plus(result.add(lane).read());
        }
        result.cast::<[S; LANES]>().write_unaligned(sums);
    }
}
