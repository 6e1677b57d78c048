//! Cholesky, LU, QR and triangular solves of small matrices, with no allocation.

use super::{
    field::{Field, divide, subtract_multiple, with_field},
    reflectors,
    triangular::Triangle,
};
use crate::tensor::{Operand, Output};
use faer::{MatMut, MatRef};
use manifest::{ElementType, Routine};
use workers::Workers;

const LARGEST: usize = 12;
const SIDES_AT_ONCE: usize = 4;

/// Runs `$body` with `$n` as a constant where it is tiny, so that the loops are unrolled.
macro_rules! unrolled {
    ($size:expr, $n:ident => $body:expr) => {
        unrolled!($size, $n => $body; 1 2 3 4)
    };
    ($size:expr, $n:ident => $body:expr; $($known:literal)+) => {
        match $size {
            $($known => {
                let $n = $known;
                $body
            })+
            $n => $body,
        }
    };
}

/// Says whether the problems are such that it has solved them.
pub fn run(routine: Routine, operands: &[Operand], results: &mut [Output]) -> bool {
    let is_qr = matches!(routine, Routine::Geqrf | Routine::Orgqr);
    let is_small = matches!(operands[0].shape, &[_, rows @ 1..=LARGEST, columns @ 1..=LARGEST] if is_qr || rows == columns)
        && operands.iter().all(|operand| !operand.bytes.is_empty())
        && (is_qr || results[1..].iter().all(|result| result.element == ElementType::I32));
    is_small && with_field!(operands[0].element, T => run_on::<T>(routine, operands, results))
}

fn run_on<T: Field>(routine: Routine, operands: &[Operand], results: &mut [Output]) -> bool {
    let (given, size) = (operands[0].values::<T>(), operands[0].shape[1]);
    match (routine, results) {
        (Routine::Potrf { lower }, [factors, infos]) => {
            factors.bytes.copy_from_slice(operands[0].bytes);
            unrolled!(size, n => for (a, info) in factors.values::<T>().chunks_exact_mut(n * n).zip(infos.values()) {
                *info = cholesky(a, n, if lower { [n, 1] } else { [1, n] });
            })
        }
        (Routine::Getrf, [factors, pivots, infos]) => {
            factors.bytes.copy_from_slice(operands[0].bytes);
            unrolled!(size, n => {
                let problems = factors.values::<T>().chunks_exact_mut(n * n).zip(pivots.values().chunks_exact_mut(n));
                problems.zip(infos.values()).for_each(|((a, pivots), info)| *info = lu(a, n, pivots))
            })
        }
        (Routine::Trsm { left, lower, transpose, conjugate, unit_diagonal }, [solutions]) => {
            solutions.bytes.copy_from_slice(operands[1].bytes);
            let (form, sides) =
                (Triangle { left, lower, transpose, conjugate, unit_diagonal }, solutions.shape[1 + usize::from(left)]);
            unrolled!(size, n => for (a, x) in given.chunks_exact(n * n).zip(solutions.values::<T>().chunks_exact_mut(n * sides)) {
                match sides {
                    1 => substitute::<T, 1>(a, n, x, 1, &form),
                    _ => substitute::<T, SIDES_AT_ONCE>(a, n, x, sides, &form),
                }
            })
        }
        (Routine::Geqrf, [factors, taus]) => {
            let (columns, count, mut room) = (operands[0].shape[2], taus.shape[1], [T::ZERO; LARGEST * LARGEST]);
            let matrices = given.chunks(size * columns).zip(factors.values().chunks_mut(size * columns));
            for ((a, factors), taus) in matrices.zip(taus.values().chunks_mut(count)) {
                let room = &mut room[..a.len()];
                transpose(a, columns, room);
                reflectors::factor(Workers::Alone, MatMut::from_column_major_slice_mut(room, size, columns), taus);
                transpose(room, size, factors);
            }
        }
        (Routine::Orgqr, [products]) => {
            let (columns, mut rooms) = (operands[0].shape[2], [[T::ZERO; LARGEST * LARGEST]; 2]);
            let matrices = given.chunks(size * columns).zip(products.values().chunks_mut(size * columns));
            for ((a, product), taus) in matrices.zip(operands[1].values().chunks(operands[1].shape[1])) {
                let [packed, q] = rooms.each_mut().map(|room| &mut room[..a.len()]);
                transpose(a, columns, packed);
                q.fill(T::ZERO);
                q.iter_mut().step_by(size + 1).for_each(|entry| *entry = T::ONE);
                let packed = MatRef::from_column_major_slice(packed, size, columns);
                reflectors::multiply_out(
                    Workers::Alone,
                    packed,
                    taus,
                    MatMut::from_column_major_slice_mut(q, size, columns),
                );
                transpose(q, size, product);
            }
        }
        _ => return false,
    }
    true
}

#[inline(always)]
fn transpose<T: Copy>(from: &[T], length: usize, to: &mut [T]) {
    let lines = (from.len() as u32 / length as u32) as usize;
    (0..lines).for_each(|line| (0..length).for_each(|at| to[at * lines + line] = from[line * length + at]));
}

/// Of the lower triangle, by these strides. Gives LAPACK's `info`.
#[inline(always)]
fn cholesky<T: Field>(a: &mut [T], n: usize, [down, across]: [usize; 2]) -> i32 {
    for column in 0..n {
        for row in column..n {
            let at = |row: usize, column: usize| a[row * down + column * across];
            let rest = (0..column).fold(at(row, column), |rest, it| rest - at(row, it) * at(column, it).conj());
            a[row * down + column * across] = match rest.complex().re {
                _ if row > column => T::of(rest.complex() / at(column, column).complex().re),
                pivot if pivot > 0.0 => T::real(pivot.sqrt()),
                _ => return column as i32 + 1,
            };
        }
    }
    0
}

/// With partial pivoting. A column of zeros is passed over. Gives LAPACK's `info`.
#[inline(always)]
fn lu<T: Field>(a: &mut [T], n: usize, pivots: &mut [i32]) -> i32 {
    let mut info = 0;
    for step in 0..n {
        let best = (step + 1..n).fold(step, |best, row| {
            if a[row * n + step].l1_norm() > a[best * n + step].l1_norm() { row } else { best }
        });
        pivots[step] = best as i32 + 1;
        (0..n).for_each(|column| a.swap(step * n + column, best * n + column));
        let (above, below) = a.split_at_mut((step + 1) * n);
        let top = &above[step * n..];
        if top[step] == T::ZERO && info == 0 {
            info = step as i32 + 1;
        }
        for row in below.chunks_exact_mut(n) {
            let factor = if top[step] == T::ZERO { row[step] } else { row[step].over(top[step]) };
            row[step] = factor;
            (step + 1..n).for_each(|column| row[column] -= factor * top[column]);
        }
    }
    info
}

/// Solves in place for `sides` right-hand sides, `AT_ONCE` of which keep the divider busy.
#[inline(always)]
fn substitute<T: Field, const AT_ONCE: usize>(a: &[T], n: usize, x: &mut [T], sides: usize, form: &Triangle) {
    // X A = B is Aᵀ Xᵀ = Bᵀ.
    let is_transposed = form.transpose == form.left;
    let at = |row: usize, column: usize| {
        let entry = if is_transposed { a[column * n + row] } else { a[row * n + column] };
        if form.conjugate { entry.conj() } else { entry }
    };
    let (place, [down, across]) = (
        |step: usize| if form.lower != is_transposed { step } else { n - 1 - step },
        if form.left { [sides, 1] } else { [1, n] },
    );
    let mut solved = [[T::ZERO; AT_ONCE]; LARGEST];
    for first in (0..sides).step_by(AT_ONCE) {
        // The last side stands in for any that are missing.
        let starts: [usize; AT_ONCE] = std::array::from_fn(|it| (first + it).min(sides - 1) * across);
        for step in 0..n {
            let row = place(step);
            let mut rest = starts.map(|start| x[start + row * down]);
            (0..step).for_each(|known| subtract_multiple(&mut rest, at(row, place(known)), &solved[known]));
            if !form.unit_diagonal {
                divide(&mut rest, at(row, row));
            }
            solved[step] = rest;
            starts.into_iter().zip(rest).for_each(|(start, entry)| x[start + row * down] = entry);
        }
    }
}
