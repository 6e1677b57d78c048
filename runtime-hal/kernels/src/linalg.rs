//! The LAPACK routines that jaxlib calls, with their results and their `info` codes.
//!
//! faer does the matrix products, and the spectral decompositions, in double precision. The other factorizations are
//! written here, in their operands' own precision: JAX shows their packed forms and their behaviour on singular input, in
//! which faer differs from LAPACK, and faer's bits depend on the number of threads.

// Each paragraph imports only from those above it.
mod field;

mod blocked;
mod tridiagonal;

mod problem;

mod reflectors;
mod triangular;

mod cholesky;
mod householder;
mod lu;
mod small;

mod schur;

mod spectral;

use crate::tensor::{Operand, Output};
use cpu::keeping_subnormals;
use field::{Double, Field, with_field};
use manifest::Routine;
use problem::{Columns, Problem};
use triangular::Triangle;
use workers::Workers;

/// Whether several workers can do the routine for one matrix.
pub fn shares_a_matrix(routine: Routine) -> bool {
    use Routine::*;
    matches!(routine, Potrf { .. } | Getrf | Trsm { .. } | Geqrf | Orgqr | Ormqr { .. })
}

pub fn run(routine: Routine, operands: &[Operand], results: &mut [Output], workers: Workers) {
    let mut run = || {
        if !small::run(routine, operands, results) {
            with_field!(operands[0].element, T => run_each::<T>(routine, operands, results, workers))
        }
    };
    // Factorizations and solves flush subnormals, as JAX's do. An iteration counts on them to converge.
    match routine {
        Routine::Syevd { .. } | Routine::Geev { .. } | Routine::Gees | Routine::Gesdd { .. } => keeping_subnormals(run),
        _ => run(),
    }
}

fn run_each<T: Field<Wide: Double>>(routine: Routine, operands: &[Operand], results: &mut [Output], workers: Workers) {
    if routine == Routine::Gtsv {
        return tridiagonal::solve::<T>(operands, results);
    }
    // Those routines always write the whole of their first result.
    let unwritten = usize::from(shares_a_matrix(routine));
    results[unwritten..].iter_mut().for_each(|result| result.bytes.fill(0));
    let mut rooms = [Columns::<T>::new(), Columns::new()];
    for index in 0..operands[0].shape[0] {
        let problem = &mut Problem { operands, results, index, workers };
        match routine {
            Routine::Potrf { lower } => cholesky::cholesky::<T>(problem, lower),
            Routine::Getrf => lu::lu(problem, &mut rooms[0]),
            Routine::Trsm { left, lower, transpose, conjugate, unit_diagonal } => {
                triangular::solve::<T>(problem, Triangle { left, lower, transpose, conjugate, unit_diagonal })
            }
            Routine::Gtsv => unreachable!("it takes a whole batch"),
            Routine::Geqrf => householder::qr(problem, &mut rooms[0]),
            Routine::Orgqr => householder::form_q(problem, &mut rooms),
            Routine::Ormqr { left, adjoint } => householder::multiply_by_q::<T>(problem, left, adjoint),
            Routine::Geqp3 => householder::pivoted_qr::<T::Wide>(problem),
            Routine::Gehrd => householder::hessenberg::<T::Wide>(problem),
            Routine::Sytrd { lower } => householder::tridiagonalize::<T::Wide>(problem, lower),
            Routine::Syevd { lower, vectors } => spectral::hermitian_eigen::<T::Wide>(problem, lower, vectors),
            Routine::Geev { left, right } => spectral::eigen::<T::Wide>(problem, left, right),
            Routine::Gees => schur::schur::<T::Wide>(problem),
            Routine::Gesdd { vectors } => spectral::singular::<T::Wide>(problem, vectors),
        }
    }
}
