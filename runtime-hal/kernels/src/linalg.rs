//! The LAPACK routines that jaxlib calls, with their results and their `info` codes.
//!
//! All but small QRs and solves are computed in double precision. faer does the products, the triangular solves, and
//! the spectral decompositions. LU and Householder QR are written here, because JAX shows their
//! packed forms and their behaviour on singular input, in which faer differs from LAPACK.

mod blocked;
mod householder;
mod problem;
mod schur;
mod small;
mod small_qr;
mod solve;
mod spectral;

use crate::tensor::{Operand, Output};
use manifest::{ElementType, Routine};
use num_complex::Complex64;
use problem::{Field, Problem};
use subnormals::keeping_subnormals;
use workers::{BYTES_COPIED_IN_A_CYCLE, Workers};

/// Whether several workers can do the routine for one matrix.
pub fn shares_a_matrix(routine: Routine) -> bool {
    matches!(routine, Routine::Potrf { .. } | Routine::Getrf | Routine::Trsm { .. })
}

pub fn run(routine: Routine, operands: &[Operand], results: &mut [Output], workers: Workers) {
    // Changing the mode would take as long as a small solve.
    if !small::run(routine, operands, results) {
        keeping_subnormals(|| run_each(routine, operands, results, workers));
    }
}

fn run_each(routine: Routine, operands: &[Operand], results: &mut [Output], workers: Workers) {
    for Output { bytes, .. } in &mut *results {
        let cycles = (bytes.len() / BYTES_COPIED_IN_A_CYCLE) as u64;
        workers.share_rows(bytes, 1, cycles, |_, run| run.fill(0));
    }
    for index in 0..operands[0].shape[0] {
        let problem = &mut Problem { operands, results, index, workers };
        let is_small = (1..=small_qr::MAX_REFLECTORS).contains(operands[0].shape[1..].iter().min().unwrap_or(&0));
        match operands[0].element {
            ElementType::F32 if routine == Routine::Geqrf && is_small => small_qr::qr(problem),
            ElementType::F32 | ElementType::F64 => run_one::<f64>(routine, problem),
            _ => run_one::<Complex64>(routine, problem),
        }
    }
}

fn run_one<T: Field>(routine: Routine, problem: &mut Problem) {
    match routine {
        Routine::Potrf { lower } => solve::cholesky::<T>(problem, lower),
        Routine::Getrf => solve::lu::<T>(problem),
        Routine::Trsm { left, lower, transpose, conjugate, unit_diagonal } => {
            solve::triangular::<T>(problem, solve::Triangle { left, lower, transpose, conjugate, unit_diagonal })
        }
        Routine::Gtsv => solve::tridiagonal::<T>(problem),
        Routine::Geqrf => householder::qr::<T>(problem),
        Routine::Geqp3 => householder::pivoted_qr::<T>(problem),
        Routine::Orgqr => householder::form_q::<T>(problem),
        Routine::Ormqr { left, adjoint } => householder::multiply_by_q::<T>(problem, left, adjoint),
        Routine::Gehrd => householder::hessenberg::<T>(problem),
        Routine::Sytrd { lower } => householder::tridiagonalize::<T>(problem, lower),
        Routine::Syevd { lower, vectors } => spectral::hermitian_eigen::<T>(problem, lower, vectors),
        Routine::Geev { left, right } => spectral::eigen::<T>(problem, left, right),
        Routine::Gees => schur::schur::<T>(problem),
        Routine::Gesdd { vectors } => spectral::singular::<T>(problem, vectors),
    }
}
