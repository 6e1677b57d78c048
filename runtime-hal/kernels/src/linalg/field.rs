//! The four element types of linear algebra, and short loops over them.

use bytemuck::Pod;
use faer::traits::ComplexField;
use num_complex::{Complex32, Complex64, ComplexFloat};
use std::ops::{AddAssign, DivAssign, MulAssign, SubAssign};

/// Partial results that a loop keeps side by side, whatever the CPU's vectors are.
const LANES: usize = 16;

pub trait Field: ComplexField + ComplexFloat + AddAssign + SubAssign + MulAssign + DivAssign + Pod {
    /// The field of double precision that has its numbers.
    type Wide;

    const IS_COMPLEX: bool;
    const ZERO: Self;
    const ONE: Self;

    /// A real field drops the imaginary part.
    fn of(z: Complex64) -> Self;
    fn complex(self) -> Complex64;

    #[inline(always)]
    fn real(x: f64) -> Self {
        Self::of(x.into())
    }

    /// Does not square the divisor, which could overflow.
    #[inline(always)]
    fn over(self, divisor: Self) -> Self {
        let size = divisor.complex().l1_norm();
        if Self::IS_COMPLEX { Self::of((self.complex() / size) / (divisor.complex() / size)) } else { self / divisor }
    }
}

/// The iterations for spectra run in double precision.
pub trait Double: Field + ComplexField<Real = f64> + ComplexFloat<Real = f64> + From<f64> {}

impl Double for f64 {}
impl Double for Complex64 {}

macro_rules! fields {
    ($($real:ty, $complex:ty;)+) => {$(
        impl Field for $real {
            type Wide = f64;

            const IS_COMPLEX: bool = false;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            #[inline(always)]
            fn of(z: Complex64) -> Self {
                z.re as Self
            }

            #[inline(always)]
            fn complex(self) -> Complex64 {
                Complex64::new(self.into(), 0.0)
            }
        }

        impl Field for $complex {
            type Wide = Complex64;

            const IS_COMPLEX: bool = true;
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);

            #[inline(always)]
            fn of(z: Complex64) -> Self {
                Self::new(z.re as $real, z.im as $real)
            }

            #[inline(always)]
            fn complex(self) -> Complex64 {
                Complex64::new(self.re.into(), self.im.into())
            }
        }
    )+};
}

fields! {
    f32, Complex32;
    f64, Complex64;
}

/// Runs `$body` with `$T` as the [`Field`] for an element type.
macro_rules! with_field {
    ($element:expr, $T:ident => $body:expr) => {{
        use manifest::ElementType::*;
        $crate::tensor::with_type!($element, $T => $body;
            F32 => f32, F64 => f64, Complex64 => num_complex::Complex32, Complex128 => num_complex::Complex64)
    }};
}

pub(super) use with_field;

#[inline(always)]
pub fn divide<T: Field>(entries: &mut [T], divisor: T) {
    if T::IS_COMPLEX {
        let inverse = T::ONE.over(divisor);
        // That of a subnormal number is not finite.
        if inverse.is_finite() {
            return entries.iter_mut().for_each(|entry| *entry *= inverse);
        }
    }
    entries.iter_mut().for_each(|entry| *entry = entry.over(divisor));
}

#[inline(always)]
pub fn subtract_multiple<T: Field>(target: &mut [T], factor: T, source: &[T]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target -= factor * *source);
}

/// With the conjugates of `left`.
#[inline(always)]
pub fn dot<T: Field>(left: &[T], right: &[T]) -> T {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let rest = left_rest.iter().zip(right_rest).fold(T::ZERO, |sum, (a, b)| sum + a.conj() * *b);
    if left.is_empty() {
        return rest;
    }
    let mut sums = [T::ZERO; LANES];
    for (left, right) in left.iter().zip(right) {
        (0..LANES).for_each(|lane| sums[lane] += left[lane].conj() * right[lane]);
    }
    sums.into_iter().fold(rest, |total, sum| total + sum)
}

/// The first entry whose parts' magnitudes have the greatest sum.
#[inline(always)]
pub fn position_of_largest<T: Field>(entries: &[T]) -> usize {
    let larger = |best, size| if size > best { size } else { best };
    let ((chunks, rest), mut sizes) = (entries.as_chunks::<LANES>(), [entries[0].l1_norm(); LANES]);
    for chunk in chunks {
        (0..LANES).for_each(|lane| sizes[lane] = larger(sizes[lane], chunk[lane].l1_norm()));
    }
    let largest = rest.iter().map(|it| it.l1_norm()).chain(sizes).fold(sizes[0], larger);
    entries.iter().position(|it| it.l1_norm() == largest).unwrap_or(0)
}
