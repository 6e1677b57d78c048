//! Tridiagonal solves, by Gaussian elimination with partial pivoting.

use super::field::{Field, subtract_multiple};
use crate::tensor::{Operand, Output};

/// The results before the solutions are LAPACK's scratch space, and here get the diagonals of the upper factor.
pub fn solve<T: Field>(operands: &[Operand], results: &mut [Output]) {
    let [first, second, third, solutions, infos] = results else { panic!("gtsv has five results") };
    let (n, count) = (operands[1].shape[1], operands[3].shape[2]);
    infos.bytes.fill(0);
    solutions.bytes.copy_from_slice(operands[3].bytes);
    for index in (0..operands[1].shape[0]).filter(|_| n * count > 0) {
        let given = [0, 1, 2].map(|it| &operands[it].values::<T>()[index * n..][..n]);
        let upper = [&mut *first, second, third].map(|it| &mut it.values::<T>()[index * n..][..n]);
        let x = &mut solutions.values::<T>()[index * n * count..][..n * count];
        // The second arm has no loops over the sides.
        let failure = if count > 1 { solve_one(given, upper, x, count) } else { solve_one(given, upper, x, 1) };
        if let Some(step) = failure {
            let info = &mut infos.bytes[index * infos.element.bytes()..][..infos.element.bytes()];
            info.copy_from_slice(&(step as u64 + 1).to_le_bytes()[..info.len()]);
        }
    }
}

/// Gives the step whose pivot is zero, if there is one.
#[inline(always)]
fn solve_one<T: Field>(given: [&[T]; 3], upper: [&mut [T]; 3], x: &mut [T], sides: usize) -> Option<usize> {
    let ([below, diagonal, above], [pivots, next, last]) = (given, upper);
    let n = diagonal.len();
    let right_of = |row: usize| if row + 1 < n { above[row] } else { T::ZERO };
    // A row's entries from the step's column on. A swap fills in the third.
    let mut top = [diagonal[0], right_of(0), T::ZERO];
    for row in 1..n {
        let mut bottom = [below[row], diagonal[row], right_of(row)];
        let (known, rest) = x[(row - 1) * sides..][..2 * sides].split_at_mut(sides);
        if bottom[0].l1_norm() > top[0].l1_norm() {
            std::mem::swap(&mut top, &mut bottom);
            known.swap_with_slice(rest);
        }
        let factor = bottom[0].over(top[0]);
        subtract_multiple(rest, factor, known);
        [pivots[row - 1], next[row - 1], last[row - 1]] = top;
        top = [bottom[1] - factor * top[1], bottom[2] - factor * top[2], T::ZERO];
    }
    [pivots[n - 1], next[n - 1], last[n - 1]] = top;
    for side in 0..sides {
        let mut known = [T::ZERO; 2];
        for row in (0..n).rev() {
            let entry = &mut x[row * sides + side];
            *entry = (*entry - last[row] * known[1] - next[row] * known[0]).over(pivots[row]);
            known = [*entry, known[0]];
        }
    }
    pivots.iter().position(|pivot| *pivot == T::ZERO)
}
