//! Cholesky, LU and triangular solves of small matrices, with no allocation.

use super::{
    field::{Field, with_field},
    triangular::Triangle,
};
use crate::tensor::{Operand, Output};
use manifest::{ElementType, Routine};

const LARGEST: usize = 12;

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
    let is_small = matches!(operands[0].shape, &[_, rows @ 1..=LARGEST, columns] if rows == columns)
        && results.iter().all(|result| !result.bytes.is_empty())
        && results[1..].iter().all(|result| result.element == ElementType::I32);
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
                if sides == 1 { substitute(a, n, x, 1, &form) } else { substitute(a, n, x, sides, &form) }
            })
        }
        _ => return false,
    }
    true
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

/// Solves in place for `sides` right-hand sides.
#[inline(always)]
fn substitute<T: Field>(a: &[T], n: usize, x: &mut [T], sides: usize, form: &Triangle) {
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
    for step in 0..n {
        let row = place(step);
        for side in 0..sides {
            let known = (0..step).map(place).map(|it| at(row, it) * x[it * down + side * across]);
            let rest = known.fold(x[row * down + side * across], |rest, term| rest - term);
            x[row * down + side * across] = if form.unit_diagonal { rest } else { rest.over(at(row, row)) };
        }
    }
}
