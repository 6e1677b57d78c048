//! Cholesky, LU, and triangular and tridiagonal solves.

use super::{
    blocked::{SIDE, Triangular, half_of, strips, subtract_product},
    problem::{Field, Problem},
};
use faer::{
    Conj, Mat, MatMut, Side,
    linalg::solvers::LltError,
    perm::swap_rows_idx,
    reborrow::{IntoConst, Reborrow, ReborrowMut},
};
use workers::Workers;

const CYCLES_FOR_A_SWAP: u64 = 4;
const COLUMNS_SWAPPED_AT_ONCE: usize = 16;

/// As in LAPACK, the other triangle stays as it was given.
pub fn cholesky<T: Field>(problem: &mut Problem, lower: bool) {
    let given = problem.given(0);
    let mut stored = given.to_columns::<T>(problem.workers);
    // The transpose of the upper triangle has the transposed factor.
    let mut factor = if lower { stored.view() } else { stored.view().transpose_mut() };
    factor.rb_mut().diagonal_mut().column_vector_mut().iter_mut().for_each(|it| *it = T::real(it.re()));
    if let Err(step) = factorize(problem.workers, factor) {
        return problem.fail_at(step);
    }
    let factor = stored.view().into_const();
    problem.write_with(0, &|row, column| match row == column || (row > column) == lower {
        true => factor[(row, column)].complex(),
        false => given.at::<T>(row, column).complex(),
    })
}

/// Recursive Cholesky of the lower triangle. An error is the step whose pivot is not positive.
fn factorize<T: Field>(workers: Workers, mut a: MatMut<T>) -> Result<(), usize> {
    if a.nrows() <= SIDE {
        let factor = a.llt(Side::Lower).map_err(|LltError::NonPositivePivot { index }| index)?;
        a.copy_from(factor.L());
        return Ok(());
    }
    let half = half_of(a.nrows());
    let (mut first, _, mut below, mut rest) = a.split_at_mut(half, half);
    factorize(workers, first.rb_mut())?;
    // X Lᴴ = B is conj(L) Xᵀ = Bᵀ.
    Triangular { matrix: (first.rb(), Conj::Yes), lower: true, unit_diagonal: false }
        .solve(workers, below.rb_mut().transpose_mut());
    let factors = [(below.rb(), Conj::No), (below.rb().transpose(), Conj::Yes)];
    subtract_product(workers, rest.rb_mut(), factors, |row, column| row >= column);
    factorize(workers, rest).map_err(|step| half + step)
}

pub fn lu<T: Field>(problem: &mut Problem) {
    let mut a = problem.given(0).to_columns::<T>(problem.workers);
    let mut a = a.view();
    let mut pivots = vec![0; a.nrows().min(a.ncols())];
    eliminate(problem.workers, a.rb_mut(), &mut pivots);
    problem.write(0, a.rb());
    problem.write_positions(1, &pivots);
    if let Some(step) = (0..pivots.len()).find(|&step| a[(step, step)] == 0.0.into()) {
        problem.fail_at(step);
    }
}

/// Recursive LU with partial pivoting. A column of zeros is passed over, so singular input has factors too.
fn eliminate<T: Field>(workers: Workers, mut a: MatMut<T>, pivots: &mut [usize]) {
    match pivots.len() {
        0 => {}
        1 => {
            let sizes = a.rb().col(0).iter().map(|entry| entry.l1_norm()).enumerate();
            pivots[0] = sizes.reduce(|best, it| if it.1 > best.1 { it } else { best }).map_or(0, |best| best.0);
            swap_rows_idx(a.rb_mut(), 0, pivots[0]);
            let pivot = a[(0, 0)];
            if pivot != 0.0.into() {
                let column = a.col_mut(0).try_as_col_major_mut().expect("its rows are adjacent").as_slice_mut();
                column[1..].iter_mut().for_each(|entry| *entry = entry.over(pivot));
            }
        }
        steps => {
            let half = half_of(steps);
            let ((mut left, mut right), (first, second)) = (a.split_at_col_mut(half), pivots.split_at_mut(half));
            eliminate(workers, left.rb_mut(), first);
            swap_rows(workers, right.rb_mut(), first);
            let ((triangle, below), (mut top, mut rest)) = (left.split_at_row_mut(half), right.split_at_row_mut(half));
            Triangular { matrix: (triangle.rb(), Conj::No), lower: true, unit_diagonal: true }
                .solve(workers, top.rb_mut());
            subtract_product(workers, rest.rb_mut(), [(below.rb(), Conj::No), (top.rb(), Conj::No)], |_, _| true);
            eliminate(workers, rest, second);
            swap_rows(workers, below, second);
            second.iter_mut().for_each(|pivot| *pivot += half);
        }
    }
}

fn swap_rows<T: Field>(workers: Workers, block: MatMut<T>, pivots: &[usize]) {
    let cycles = CYCLES_FOR_A_SWAP * (block.ncols() * pivots.len()) as u64;
    workers.for_each(&mut strips(block, COLUMNS_SWAPPED_AT_ONCE), cycles, |(_, strip)| {
        for column in strip.rb_mut().col_iter_mut() {
            let column = column.try_as_col_major_mut().expect("its rows are adjacent").as_slice_mut();
            pivots.iter().enumerate().for_each(|(row, &pivot)| column.swap(row, pivot));
        }
    });
}

pub struct Triangle {
    pub left: bool,
    pub lower: bool,
    pub transpose: bool,
    pub conjugate: bool,
    pub unit_diagonal: bool,
}

pub fn triangular<T: Field>(problem: &mut Problem, form: Triangle) {
    let [mut a, mut x] = [0, 1].map(|it| problem.given(it).to_columns::<T>(problem.workers));
    let (a, mut x) = (a.view().into_const(), x.view());
    // X A = B is Aᵀ Xᵀ = Bᵀ.
    let is_transposed = form.transpose == form.left;
    let matrix = (if is_transposed { a.transpose() } else { a }, if form.conjugate { Conj::Yes } else { Conj::No });
    let sides = if form.left { x.rb_mut() } else { x.rb_mut().transpose_mut() };
    Triangular { matrix, lower: form.lower != is_transposed, unit_diagonal: form.unit_diagonal }
        .solve(problem.workers, sides);
    problem.write(0, x.rb());
}

/// Gaussian elimination with partial pivoting. The results before the solution are LAPACK's scratch space.
pub fn tridiagonal<T: Field>(problem: &mut Problem) {
    let ([below, diagonal, above], mut x): (_, Mat<T>) =
        ([0, 1, 2].map(|it| problem.vector::<T>(it)), problem.matrix(3));
    let (n, zero) = (diagonal.len(), T::real(0.0));
    let right_of = |row: usize| if row + 1 < n { above[row] } else { zero };
    // Each row's entries from its diagonal on. A swap fills in the third.
    let mut upper: Vec<[T; 3]> = (0..n).map(|row| [diagonal[row], right_of(row), zero]).collect();
    for row in 1..n {
        let mut lower = [below[row], diagonal[row], right_of(row)];
        if lower[0].l1_norm() > upper[row - 1][0].l1_norm() {
            std::mem::swap(&mut lower, &mut upper[row - 1]);
            swap_rows_idx(x.as_mut(), row - 1, row);
        }
        let (pivot, factor) = (upper[row - 1], lower[0].over(upper[row - 1][0]));
        upper[row] = [lower[1] - factor * pivot[1], lower[2] - factor * pivot[2], zero];
        (0..x.ncols()).for_each(|column| x[(row, column)] = x[(row, column)] - factor * x[(row - 1, column)]);
    }
    if let Some(step) = upper.iter().position(|row| row[0] == zero) {
        return problem.fail_at(step);
    }
    for (row, column) in (0..x.ncols()).flat_map(|column| (0..n).rev().map(move |row| (row, column))) {
        let known = (row + 1..n.min(row + 3)).fold(zero, |sum, at| sum + upper[row][at - row] * x[(at, column)]);
        x[(row, column)] = (x[(row, column)] - known).over(upper[row][0]);
    }
    problem.write(3, x.as_ref());
}
