//! The routines whose results are Householder [reflectors](super::reflectors), or that take them.

use super::{
    field::{Double, Field},
    problem::{Columns, Problem},
    reflectors::{self, apply, apply_from_right, factor, length, reflect_column},
};
use faer::{
    MatMut,
    perm::swap_cols_idx,
    reborrow::{Reborrow, ReborrowMut},
};
use smallvec::SmallVec;
use workers::Workers;

pub fn qr<T: Field>(problem: &mut Problem, room: &mut Columns<T>) {
    let mut a = room.copy(problem.workers, problem.given(0));
    let mut taus = SmallVec::<[T; 32]>::from_elem(T::ZERO, problem.result_size(1).0);
    factor(problem.workers, a.rb_mut(), &mut taus);
    problem.write_columns(a.rb());
    problem.write_vector(1, &taus);
}

/// Every column is free to move, as JAX always asks.
pub fn pivoted_qr<T: Field>(problem: &mut Problem) {
    let (mut a, mut taus) = (problem.matrix::<T>(0), vec![T::ZERO; problem.result_size(2).0]);
    let mut order: Vec<usize> = (0..a.ncols()).collect();
    for step in 0..taus.len() {
        let norms: Vec<f64> = a.get(step.., step..).col_iter().map(length).collect();
        let longest = (1..norms.len()).fold(0, |best, at| if norms[at] > norms[best] { at } else { best });
        swap_cols_idx(a.as_mut(), step, step + longest);
        order.swap(step, step + longest);
        factor(problem.workers, a.get_mut(step.., step..), &mut taus[step..=step]);
    }
    problem.write(0, a.as_ref());
    problem.write_positions(1, &order);
    problem.write_vector(2, &taus);
}

pub fn form_q<T: Field>(problem: &mut Problem, [packed, q]: &mut [Columns<T>; 2]) {
    let (workers, given) = (problem.workers, problem.given(0));
    let mut q = q.matrix(given.shape());
    q.fill(T::ZERO);
    q.rb_mut().diagonal_mut().fill(T::ONE);
    reflectors::multiply_out(workers, packed.copy(workers, given).rb(), problem.entries(1), q.rb_mut());
    problem.write_columns(q.rb());
}

pub fn multiply_by_q<T: Field>(problem: &mut Problem, left: bool, adjoint: bool) {
    let multiply = if left { apply::<T> } else { apply_from_right };
    multiply(problem.workers, problem.given(0), problem.entries(1), adjoint, problem.working_copy(2));
}

/// A similarity transform to Hessenberg form, whose reflectors start one row below the diagonal.
pub fn to_hessenberg<T: Field>(mut a: MatMut<T>) -> Vec<T> {
    let rows = 1..a.nrows();
    let step = |row: usize| {
        let (done, mut rest) = a.rb_mut().split_at_col_mut(row);
        let mut column = done.get_mut(row.., row - 1..);
        let tau = reflect_column(column.rb_mut().col_mut(0));
        apply_from_right(Workers::Alone, column.rb(), &[tau], false, rest.rb_mut());
        apply(Workers::Alone, column.rb(), &[tau], true, rest.get_mut(row.., ..));
        tau
    };
    rows.map(step).collect()
}

pub fn hessenberg<T: Field>(problem: &mut Problem) {
    let mut a = problem.matrix::<T>(0);
    let taus = to_hessenberg(a.as_mut());
    problem.write(0, a.as_ref());
    problem.write_vector(1, &taus);
}

/// A Hermitian matrix's Hessenberg form is tridiagonal. The upper triangle's is that of the matrix reversed.
pub fn tridiagonalize<T: Double>(problem: &mut Problem, lower: bool) {
    let (given, mut a) = (problem.matrix::<T>(0), problem.hermitian::<T>(0, lower));
    let mut taus = to_hessenberg(if lower { a.as_mut() } else { a.as_mut().reverse_rows_and_cols_mut() });
    if !lower {
        taus.reverse();
    }
    problem.write_with(0, &|row, column| match (row == column, (row > column) == lower) {
        (true, _) => a[(row, row)].re().into(),
        (false, true) => a[(row, column)].complex(),
        (false, false) => given[(row, column)].complex(),
    });
    problem.write_with(1, &|at, _| a[(at, at)].complex());
    problem.write_with(2, &|at, _| a[if lower { (at + 1, at) } else { (at, at + 1) }].complex());
    problem.write_vector(3, &taus);
}
