//! Eigenvalues and singular values, through faer.

use super::{
    field::Double,
    problem::{Problem, normalized},
    schur,
};
use faer::{
    Mat, MatRef, Par,
    diag::Diag,
    dyn_stack::{MemBuffer, MemStack},
    linalg::{
        evd::{self, ComputeEigenvectors},
        svd::{self, ComputeSvdVectors},
    },
};
use num_complex::Complex64;

fn wanted(vectors: bool) -> ComputeEigenvectors {
    if vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No }
}

pub fn hermitian_eigen<T: Double>(problem: &mut Problem, lower: bool, vectors: bool) {
    let Some((a, scale)) = normalized(problem.hermitian::<T>(0, lower)) else { return problem.fail_at(0) };
    let n = a.nrows();
    let (mut values, mut basis) = (Diag::<T>::zeros(n), Mat::<T>::zeros(n, n));
    let mut scratch =
        MemBuffer::new(evd::self_adjoint_evd_scratch::<T>(n, wanted(vectors), Par::Seq, Default::default()));
    let (u, stack) = (vectors.then_some(basis.as_mut()), MemStack::new(&mut scratch));
    if evd::self_adjoint_evd(a.as_ref(), values.as_mut(), u, Par::Seq, stack, Default::default()).is_err() {
        return problem.fail_at(0);
    }
    problem.write(0, basis.as_ref());
    problem.write_with(1, &|at, _| values[at].complex() * scale);
}

pub fn singular<T: Double>(problem: &mut Problem, vectors: bool) {
    let Some((a, scale)) = normalized(problem.matrix::<T>(0)) else { return problem.fail_at(0) };
    let (m, n) = a.shape();
    let kept = |length: usize| if vectors { length } else { 0 };
    let (mut u, mut v) =
        (Mat::<T>::zeros(m, kept(problem.result_size(2).1)), Mat::<T>::zeros(n, kept(problem.result_size(3).0)));
    let extent = |basis: &Mat<T>| match (vectors, basis.ncols() == basis.nrows()) {
        (false, _) => ComputeSvdVectors::No,
        (true, false) => ComputeSvdVectors::Thin,
        (true, true) => ComputeSvdVectors::Full,
    };
    let mut scratch = MemBuffer::new(svd::svd_scratch::<T>(m, n, extent(&u), extent(&v), Par::Seq, Default::default()));
    let (mut values, stack) = (Diag::<T>::zeros(m.min(n)), MemStack::new(&mut scratch));
    let (left, right) = (vectors.then_some(u.as_mut()), vectors.then_some(v.as_mut()));
    if svd::svd(a.as_ref(), values.as_mut(), left, right, Par::Seq, stack, Default::default()).is_err() {
        return problem.fail_at(0);
    }
    problem.write_with(1, &|at, _| values[at].complex() * scale);
    if vectors {
        problem.write(2, u.as_ref());
        problem.write_with(3, &|row, column| v[(column, row)].complex().conj());
    }
}

/// The eigenvalues, and the left and right eigenvectors where they are wanted.
type Eigen = (Vec<Complex64>, [Mat<Complex64>; 2]);

pub fn eigen<T: Double>(problem: &mut Problem, left: bool, right: bool) {
    let solve = |scale: f64, found: Option<Eigen>| {
        let found =
            found.filter(|(_, bases)| bases.iter().all(|basis| basis.col_iter().all(|it| it.norm_l2().is_finite())));
        Some((found.or_else(|| schur::eigenvectors(normalized(problem.matrix(0))?.0))?, scale))
    };
    let found = if T::IS_COMPLEX {
        normalized(problem.matrix(0)).and_then(|(a, scale)| solve(scale, complex_eigen(a.as_ref(), left, right)))
    } else {
        normalized(problem.matrix(0)).and_then(|(a, scale)| solve(scale, real_eigen(a.as_ref(), left, right)))
    };
    let Some(((values, bases), scale)) = found else { return problem.fail_at(0) };
    problem.write_with(0, &|at, _| values[at] * scale);
    if !T::IS_COMPLEX {
        problem.write_with(1, &|at, _| (values[at].im * scale).into());
    }
    let first_basis = problem.results.len() - 3;
    for (side, mut basis) in bases.into_iter().enumerate().filter(|(side, _)| [left, right][*side]) {
        // As in LAPACK, a vector has length 1. If it is complex, its largest entry is real.
        for column in basis.col_iter_mut() {
            let entries = || column.as_ref().iter().copied();
            let largest = entries().fold(Complex64::ZERO, |best, z| if z.norm() > best.norm() { z } else { best });
            let turn = if entries().all(|z| z.im == 0.0) { Complex64::ONE } else { largest.conj() / largest.norm() };
            let factor = turn / column.as_ref().norm_l2();
            column.iter_mut().for_each(|z| *z *= factor);
        }
        problem.write(first_basis + side, basis.as_ref());
    }
}

fn complex_eigen(a: MatRef<Complex64>, left: bool, right: bool) -> Option<Eigen> {
    let n = a.nrows();
    let (mut values, [mut u, mut v]) = (Diag::zeros(n), [(); 2].map(|()| Mat::zeros(n, n)));
    let needs = evd::evd_scratch::<Complex64>(n, wanted(left), wanted(right), Par::Seq, Default::default());
    let (left, right, mut scratch) = (left.then_some(u.as_mut()), right.then_some(v.as_mut()), MemBuffer::new(needs));
    evd::evd_cplx(a, values.as_mut(), left, right, Par::Seq, MemStack::new(&mut scratch), Default::default()).ok()?;
    Some(((0..n).map(|at| values[at]).collect(), [u, v]))
}

fn real_eigen(a: MatRef<f64>, left: bool, right: bool) -> Option<Eigen> {
    let n = a.nrows();
    let ([mut re, mut im], [mut u, mut v]) = ([(); 2].map(|()| Diag::zeros(n)), [(); 2].map(|()| Mat::zeros(n, n)));
    let needs = evd::evd_scratch::<f64>(n, wanted(left), wanted(right), Par::Seq, Default::default());
    let (left, right, mut scratch) = (left.then_some(u.as_mut()), right.then_some(v.as_mut()), MemBuffer::new(needs));
    evd::evd_real(a, re.as_mut(), im.as_mut(), left, right, Par::Seq, MemStack::new(&mut scratch), Default::default())
        .ok()?;

    // A conjugate pair's two columns hold the real and imaginary parts of the first one's vector.
    let mut is_second = vec![false; n];
    (1..n).for_each(|at| is_second[at] = im[at - 1] != 0.0 && !is_second[at - 1]);
    let unpack = |packed: Mat<f64>| {
        Mat::from_fn(n, n, |row, at| match (is_second[at], im[at] != 0.0) {
            (true, _) => Complex64::new(packed[(row, at - 1)], -packed[(row, at)]),
            (false, true) => Complex64::new(packed[(row, at)], packed[(row, at + 1)]),
            (false, false) => packed[(row, at)].into(),
        })
    };
    Some(((0..n).map(|at| Complex64::new(re[at], im[at])).collect(), [u, v].map(unpack)))
}
