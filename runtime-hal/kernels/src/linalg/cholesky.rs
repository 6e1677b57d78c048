//! The Cholesky factorization, by halves.

use super::{
    blocked::{half_of, subtract_square},
    field::{Field, divide, subtract_multiple},
    problem::Problem,
    triangular::{BLOCK, Triangular},
};
use cpu::vectorized;
use faer::{
    Conj, MatMut,
    reborrow::{Reborrow, ReborrowMut},
};
use workers::Workers;

/// As in LAPACK, the other triangle stays as it was given.
pub fn cholesky<T: Field>(problem: &mut Problem, lower: bool) {
    let (workers, a) = (problem.workers, problem.working_copy::<T>(0));
    // The transpose of the upper triangle has the transposed factor.
    if let Err(step) = factorize(workers, if lower { a } else { a.transpose_mut() }) {
        problem.fail_at(step);
    }
}

/// Of the lower triangle. An error is the step whose pivot is not positive.
fn factorize<T: Field>(workers: Workers, a: MatMut<T>) -> Result<(), usize> {
    if a.nrows() <= BLOCK {
        return factorize_block(a);
    }
    let half = half_of(a.nrows());
    let (mut first, _, mut below, mut rest) = a.split_at_mut(half, half);
    factorize(workers, first.rb_mut())?;
    // X Lᴴ = B is conj(L) Xᵀ = Bᵀ.
    Triangular { matrix: (first.rb(), Conj::Yes), lower: true, unit_diagonal: false }
        .solve(workers, below.rb_mut().transpose_mut());
    subtract_square(workers, rest.rb_mut(), below.rb());
    factorize(workers, rest).map_err(|step| half + step)
}

vectorized! {
    fn factorize_block<T: Field>(mut a: MatMut<T>) -> Result<(), usize> {
        // What they have above the diagonal is never used.
        let mut columns = [[T::ZERO; BLOCK]; BLOCK];
        for step in 0..a.nrows() {
            (step..a.nrows()).for_each(|row| columns[step][row] = a[(row, step)]);
            let mut rest = columns[step];
            for known in &columns[..step] {
                subtract_multiple(&mut rest, known[step].conj(), known);
            }
            columns[step] = rest;
            let pivot = Some(columns[step][step].complex().re).filter(|it| *it > 0.0).ok_or(step)?;
            let root = T::real(pivot.sqrt());
            divide(&mut columns[step], root);
            columns[step][step] = root;
            (step..a.nrows()).for_each(|row| a[(row, step)] = columns[step][row]);
        }
        Ok(())
    }
}
