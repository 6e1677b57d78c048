//! The Schur decomposition, which faer keeps private, by Francis's double-shift QR iteration.

use super::{
    field::{Double, Field},
    householder::to_hessenberg,
    problem::{Problem, normalized},
    reflectors::{apply, reflect},
};
use faer::{Mat, MatMut};
use num_complex::Complex64;
use workers::Workers;

/// For each eigenvalue, as in LAPACK.
const MAX_SWEEPS: usize = 300;
/// After this many sweeps without progress, one has a shift that breaks the cycle.
const STALL: usize = 10;

/// `z t zᴴ` is the matrix throughout.
struct Similarity<T> {
    t: Mat<T>,
    z: Mat<T>,
}

pub fn schur<T: Double>(problem: &mut Problem) {
    let found = normalized(problem.matrix::<T>(0)).and_then(|(a, scale)| Some((decompose(a)?, scale)));
    let Some((Similarity { t, z }, scale)) = found else { return problem.fail_at(0) };
    problem.write_with(0, &|row, column| t[(row, column)].complex() * scale);
    problem.write(1, z.as_ref());
    // JAX reads the eigenvalues from the triangle, so their results are left as zeros.
}

/// The eigenvalues, with the left and the right eigenvectors. Slower than faer's, but rescaled as they are
/// found, so they do not overflow where the matrix has a long Jordan block.
pub fn eigenvectors(a: Mat<Complex64>) -> Option<(Vec<Complex64>, [Mat<Complex64>; 2])> {
    let Similarity { t, z } = decompose(a)?;
    let flipped = t.adjoint().reverse_rows_and_cols().to_owned();
    let left = &z * triangular_eigenvectors(&flipped).reverse_rows_and_cols();
    Some(((0..t.nrows()).map(|at| t[(at, at)]).collect(), [left, &z * triangular_eigenvectors(&t)]))
}

fn triangular_eigenvectors(t: &Mat<Complex64>) -> Mat<Complex64> {
    let mut x = Mat::<Complex64>::identity(t.nrows(), t.ncols());
    for (row, column) in (0..t.ncols()).flat_map(|column| (0..column).rev().map(move |row| (row, column))) {
        let known: Complex64 = (row + 1..=column).map(|at| t[(row, at)] * x[(at, column)]).sum();
        let gap = t[(column, column)] - t[(row, row)];
        x[(row, column)] = known.over(if gap.l1_norm() < f64::EPSILON { f64::EPSILON.into() } else { gap });
        let size = x[(row, column)].l1_norm().max(1.0);
        (row..=column).for_each(|at| x[(at, column)] /= size);
    }
    x
}

fn decompose<T: Double>(mut t: Mat<T>) -> Option<Similarity<T>> {
    let (n, zero) = (t.nrows(), T::real(0.0));
    let (taus, mut z) = (to_hessenberg(t.as_mut()), Mat::identity(n, n));
    apply(Workers::Alone, t.get(n.min(1).., ..), &taus, false, z.get_mut(n.min(1).., ..));
    let mut it =
        Similarity { t: Mat::from_fn(n, n, |row, column| if row > column + 1 { zero } else { t[(row, column)] }), z };

    let (mut end, mut sweeps) = (n, 0);
    while end > 0 {
        let start = (1..end).rev().find(|&row| it.deflates(row)).unwrap_or(0);
        if end - start > 2 {
            sweeps += 1;
            (sweeps <= MAX_SWEEPS).then(|| it.sweep(start, end, sweeps % STALL == 0))?;
            continue;
        }
        if end - start == 2 {
            it.standardize(start);
        }
        (end, sweeps) = (start, 0);
    }
    Some(it)
}

impl<T: Double> Similarity<T> {
    /// Clears the entry left of the diagonal in `row`, if it is negligible.
    fn deflates(&mut self, row: usize) -> bool {
        let beside = self.t[(row - 1, row - 1)].l1_norm() + self.t[(row, row)].l1_norm();
        let is_negligible = self.t[(row, row - 1)].l1_norm() <= f64::EPSILON * if beside == 0.0 { 1.0 } else { beside };
        if is_negligible {
            self.t[(row, row - 1)] = 0.0.into();
        }
        is_negligible
    }

    /// The reflection of the rows and columns from `at` on that turns `direction` into the first of them.
    fn turn(&mut self, at: usize, direction: &mut [T]) {
        let tau = reflect(direction);
        direction[0] = 1.0.into();
        // Reflectors this short are not worth a matrix product.
        let reflect_rows = |mut a: MatMut<T>, tau: T, entry: &dyn Fn(usize) -> T| {
            for row in 0..a.nrows() {
                let along = (0..direction.len()).fold(T::real(0.0), |sum, k| sum + a[(row, at + k)] * entry(k)) * tau;
                (0..direction.len()).for_each(|k| a[(row, at + k)] -= along * entry(k).conj());
            }
        };
        reflect_rows(self.t.as_mut().transpose_mut(), tau.conj(), &|k| direction[k].conj());
        reflect_rows(self.t.as_mut(), tau, &|k| direction[k]);
        reflect_rows(self.z.as_mut(), tau, &|k| direction[k]);
    }

    fn block(&self, at: usize) -> [T; 4] {
        [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| self.t[(at + row, at + column)])
    }

    /// One implicit step on rows `start..end`, shifted by both eigenvalues of their last two.
    fn sweep(&mut self, start: usize, end: usize, is_stalled: bool) {
        let [mut p, mut q, mut r, mut s] = self.block(end - 2);
        if is_stalled {
            let nudge = r.l1_norm() + self.t[(end - 2, end - 3)].l1_norm();
            s += T::real(0.75 * nudge);
            (p, q, r) = (s, (-0.4375 * nudge).into(), nudge.into());
        }
        let [a, b, c, d] = self.block(start);
        let first_column =
            [(a - p) * (a - s) - q * r + b * c, c * ((a - p) + (d - s)), c * self.t[(start + 2, start + 1)]];
        self.turn(start, &mut first_column.clone());
        for at in start + 1..end - 1 {
            let rows = at..end.min(at + 3);
            self.turn(at, &mut rows.clone().map(|row| self.t[(row, at - 1)]).collect::<Vec<_>>());
            rows.skip(1).for_each(|row| self.t[(row, at - 1)] = 0.0.into());
        }
    }

    /// Makes a 2x2 block triangular or, if it is real with complex eigenvalues, equal on its diagonal.
    fn standardize(&mut self, at: usize) {
        let discriminant = |[a, b, c, d]: [Complex64; 4]| ((a - d) / 2.0).powi(2) + b * c;
        if !T::IS_COMPLEX && discriminant(self.block(at).map(T::complex)).re < 0.0 {
            let [a, b, c, d] = self.block(at).map(|entry| entry.re());
            if a != d {
                let (sin, cos) = libm::sincos(libm::atan2(d - a, b + c) / 2.0);
                self.turn(at, &mut [cos.into(), sin.into()]);
                self.t[(at + 1, at + 1)] = self.t[(at, at)];
            }
            // Rounding may have left real eigenvalues after all.
            if discriminant(self.block(at).map(T::complex)).re < 0.0 {
                return;
            }
        }
        let block @ [a, _, c, d] = self.block(at).map(T::complex);
        let (half_gap, root) = ((a - d) / 2.0, discriminant(block).sqrt());
        let offset =
            if (half_gap + root).norm() >= (half_gap - root).norm() { half_gap + root } else { half_gap - root };
        self.turn(at, &mut [T::of(offset), T::of(c)]);
        self.t[(at + 1, at)] = 0.0.into();
    }
}
