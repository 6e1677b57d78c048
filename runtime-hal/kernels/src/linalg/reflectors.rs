//! Householder reflectors, packed as in LAPACK.
//!
//! Reflector `k` is `I - tau[k] v vᴴ`. Its `v` starts with a 1, and the rest lies below the diagonal.

use super::{
    blocked::{cycles_for, strips},
    field::{Field, divide, dot, subtract_multiple},
    problem::{column_of, column_of_mut},
};
use cpu::vectorized;
use faer::{
    Accum, ColMut, ColRef, Mat, MatMut, MatRef, Par,
    linalg::matmul::matmul,
    reborrow::{Reborrow, ReborrowMut},
};
use std::ops::Range;
use workers::Workers;

/// How many reflectors are applied in one matrix product: to the rest of a matrix, and within such a panel.
const PANEL: usize = 32;
const THIN_PANEL: usize = 8;
/// To a matrix of no more entries they are applied one by one.
const MOST_ENTRIES_WITHOUT_PRODUCTS: usize = 48 * 48;
const COLUMNS_IN_A_STRIP: usize = 32;
/// In this range, a sum of squares has neither overflowed nor lost its terms, in any type.
const SAFE_SQUARES: Range<f64> = 1e-30..1e30;

/// The product of some reflectors, as `I - V T Vᴴ`.
struct Block<T> {
    v: Mat<T>,
    t: Mat<T>,
}

impl<T: Field> Block<T> {
    fn new(packed: MatRef<T>, taus: &[T]) -> Self {
        let (count, mut v) = (taus.len(), packed.get(.., ..taus.len()).to_owned());
        for column in 0..count {
            v.col_as_slice_mut(column)[..column].fill(T::ZERO);
            v[(column, column)] = T::ONE;
        }
        let [mut t, mut overlaps] = [(); 2].map(|()| Mat::zeros(count, count));
        matmul(&mut overlaps, Accum::Replace, v.adjoint(), &v, T::ONE, Par::Seq);
        fill_triangle(t.as_mut(), overlaps.as_ref(), taus);
        Self { v, t }
    }

    fn apply(&self, workers: Workers, adjoint: bool, c: MatMut<T>) {
        let (count, cycles) = (self.t.nrows(), cycles_for(2 * self.v.ncols() * c.nrows() * c.ncols()));
        workers.for_each(&mut strips(c, COLUMNS_IN_A_STRIP), cycles, |(_, strip)| {
            let [mut along, mut weights] = [(); 2].map(|()| Mat::zeros(count, strip.ncols()));
            matmul(&mut along, Accum::Replace, self.v.adjoint(), strip.rb(), T::ONE, Par::Seq);
            match adjoint {
                true => matmul(&mut weights, Accum::Replace, self.t.adjoint(), &along, T::ONE, Par::Seq),
                false => matmul(&mut weights, Accum::Replace, &self.t, &along, T::ONE, Par::Seq),
            }
            matmul(strip.rb_mut(), Accum::Add, &self.v, &weights, -T::ONE, Par::Seq);
        });
    }
}

vectorized! {
    /// A block's `T`, from the products of its vectors with each other.
    fn fill_triangle<T: Field>(mut t: MatMut<T>, overlaps: MatRef<T>, taus: &[T]) {
        let mut columns = [[T::ZERO; PANEL]; PANEL];
        for (column, &tau) in taus.iter().enumerate() {
            let mut own = [T::ZERO; PANEL];
            for (earlier, overlap) in columns[..column].iter().zip(column_of(overlaps, column)) {
                subtract_multiple(&mut own, tau * *overlap, earlier);
            }
            columns[column] = own;
            columns[column][column] = tau;
            column_of_mut(t.rb_mut(), column).copy_from_slice(&columns[column][..taus.len()]);
        }
    }
}

/// Without overflow.
pub fn length<T: Field>(x: ColRef<T>) -> f64 {
    T::from_real_impl(&x.norm_l2()).complex().re
}

/// Turns `x` into a real head and the tail of the reflector that leaves only that head. Returns its tau.
#[inline(always)]
pub fn reflect<T: Field>(x: &mut [T]) -> T {
    let (head, tail) = x.split_first_mut().expect("it has a head");
    let (alpha, squares) = (head.complex(), dot(tail, tail).complex().re);
    if alpha.im == 0.0 && tail.iter().all(|entry| *entry == T::ZERO) {
        return T::ZERO;
    }
    let size = match alpha.norm_sqr() + squares {
        sum if SAFE_SQUARES.contains(&sum) => sum.sqrt(),
        _ => libm::hypot(libm::hypot(alpha.re, alpha.im), length(ColRef::from_slice(tail))),
    };
    let beta = -size.copysign(alpha.re);
    divide(tail, T::of(alpha - beta));
    *head = T::real(beta);
    T::of((beta - alpha) / beta)
}

/// As [`reflect`], for entries that need not be adjacent.
pub fn reflect_column<T: Field>(mut x: ColMut<T>) -> T {
    let mut entries = Vec::from_iter(x.rb().iter().copied());
    let tau = reflect(&mut entries);
    x.copy_from(ColRef::from_slice(&entries));
    tau
}

/// Reflects the rows from `step` on, of a matrix whose columns are adjacent.
#[inline(always)]
fn apply_one<T: Field>(packed: MatRef<T>, step: usize, tau: T, mut c: MatMut<T>) {
    let v = &column_of(packed, step)[step + 1..];
    for column in (0..c.ncols()).filter(|_| tau != T::ZERO) {
        let (head, tail) = column_of_mut(c.rb_mut(), column).split_at_mut(step + 1);
        let weight = tau * (head[step] + dot(v, tail));
        head[step] -= weight;
        subtract_multiple(tail, weight, v);
    }
}

fn is_small<T>(matrix: MatRef<T>, reflectors: usize) -> bool {
    reflectors <= THIN_PANEL || matrix.nrows() * matrix.ncols() <= MOST_ENTRIES_WITHOUT_PRODUCTS
}

/// Multiplies `c` from the left by the product of the reflectors, or by its adjoint.
pub fn apply<T: Field>(workers: Workers, packed: MatRef<T>, taus: &[T], adjoint: bool, mut c: MatMut<T>) {
    let mut panels = Vec::from_iter((0..).step_by(PANEL).zip(taus.chunks(PANEL)));
    if !adjoint {
        panels.reverse();
    }
    for (start, taus) in panels {
        Block::new(packed.get(start.., start..), taus).apply(workers, adjoint, c.rb_mut().get_mut(start.., ..));
    }
}

/// As [`apply`], from the right: C Q is (Qᴴ Cᴴ)ᴴ, or the transpose of conj(Q)ᴴ Cᵀ.
pub fn apply_from_right<T: Field>(workers: Workers, packed: MatRef<T>, taus: &[T], adjoint: bool, c: MatMut<T>) {
    let conjugate = Mat::from_fn(packed.nrows(), taus.len(), |row, column| packed[(row, column)].conj());
    let taus: Vec<T> = taus.iter().map(|tau| tau.conj()).collect();
    apply(workers, conjugate.as_ref(), &taus, !adjoint, c.transpose_mut());
}

/// Turns `q`, which is the identity, into the product of the reflectors. Both matrices' columns are adjacent.
pub fn multiply_out<T: Field>(workers: Workers, packed: MatRef<T>, taus: &[T], mut q: MatMut<T>) {
    if is_small(q.rb(), taus.len()) {
        return multiply_out_each(packed, taus, q);
    }
    // The later reflectors leave the earlier columns alone.
    for (start, taus) in (0..taus.len()).step_by(PANEL).zip(taus.chunks(PANEL)).rev() {
        Block::new(packed.get(start.., start..), taus).apply(workers, false, q.rb_mut().get_mut(start.., start..));
    }
}

vectorized! {
    fn multiply_out_each<T: Field>(packed: MatRef<T>, taus: &[T], mut q: MatMut<T>) {
        for (step, &tau) in taus.iter().enumerate().rev() {
            apply_one(packed, step, tau, q.rb_mut().get_mut(.., step..));
        }
    }
}

/// Reflects a matrix whose columns are adjacent, until as many of them as there are `taus` are a triangle.
pub fn factor<T: Field>(workers: Workers, mut a: MatMut<T>, taus: &mut [T]) {
    if is_small(a.rb(), taus.len()) {
        return factor_each(a, taus);
    }
    let width = if taus.len() > PANEL { PANEL } else { THIN_PANEL };
    for (start, taus) in (0..).step_by(width).zip(taus.chunks_mut(width)) {
        let (mut panel, rest) = a.rb_mut().get_mut(start.., start..).split_at_col_mut(taus.len());
        factor(workers, panel.rb_mut(), taus);
        if rest.ncols() > 0 {
            Block::new(panel.rb(), taus).apply(workers, true, rest);
        }
    }
}

vectorized! {
    fn factor_each<T: Field>(mut a: MatMut<T>, taus: &mut [T]) {
        for (step, tau) in taus.iter_mut().enumerate() {
            let (mut done, rest) = a.rb_mut().split_at_col_mut(step + 1);
            *tau = reflect(&mut column_of_mut(done.rb_mut(), step)[step..]);
            apply_one(done.rb(), step, tau.conj(), rest);
        }
    }
}
