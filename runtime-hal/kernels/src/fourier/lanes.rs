//! Many transforms at once, one in each lane of the vectors, by Stockham's method.
//!
//! A library that takes one transform at a time needs columns transposed, and spends most of a short one's time on the call.

use crate::vectors::vectorized;
use num_complex::Complex;
use rustfft::FftNum;
use std::{array::from_fn, f64::consts::TAU};

const RADICES: [usize; 7] = [4, 2, 3, 5, 7, 11, 13];

/// One element of each transform.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Lanes<T, const N: usize> {
    pub re: [T; N],
    pub im: [T; N],
}

/// For the forward transform of one length. The inverse is that with the real and the imaginary parts exchanged.
pub struct Plan<T> {
    radices: Vec<usize>,
    roots: Vec<Complex<T>>,
}

impl<T: FftNum> Plan<T> {
    /// `None` if the length has a large prime factor.
    pub fn new(length: usize) -> Option<Self> {
        let (mut radices, mut rest) = (Vec::new(), length);
        while rest > 1 {
            radices.push(RADICES.into_iter().find(|radix| rest.is_multiple_of(*radix))?);
            rest /= radices[radices.len() - 1];
        }
        let root = |exponent: usize| {
            let (sin, cos) = libm::sincos(TAU * exponent.min(length - exponent) as f64 / length as f64);
            let [re, im] = [cos, if 2 * exponent > length { sin } else { -sin }].map(T::from_f64).map(Option::unwrap);
            Complex::new(re, im)
        };
        Some(Self { radices, roots: (0..length).map(root).collect() })
    }

    /// Transforms the first half of `room`, and gives the half that then has the result.
    pub fn run<'a, const N: usize>(&self, room: &'a mut [Lanes<T, N>]) -> &'a [Lanes<T, N>] {
        let ((mut from, mut to), mut stride) = (room.split_at_mut(self.roots.len()), 1);
        for &radix in &self.radices {
            let pass = match radix {
                2 => pass::<T, N, 2>,
                3 => pass::<T, N, 3>,
                4 => pass::<T, N, 4>,
                5 => pass::<T, N, 5>,
                7 => pass::<T, N, 7>,
                11 => pass::<T, N, 11>,
                _ => pass::<T, N, 13>,
            };
            pass(from, to, stride, &self.roots);
            (from, to, stride) = (to, from, stride * radix);
        }
        from
    }
}

impl<T: FftNum, const N: usize> Lanes<T, N> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self { re: [T::zero(); N], im: [T::zero(); N] }
    }

    #[inline(always)]
    fn each(self, other: Self, function: impl Fn(Complex<T>, Complex<T>) -> Complex<T>) -> Self {
        let mut result = self;
        for lane in 0..N {
            let z = function(Complex::new(self.re[lane], self.im[lane]), Complex::new(other.re[lane], other.im[lane]));
            (result.re[lane], result.im[lane]) = (z.re, z.im);
        }
        result
    }

    #[inline(always)]
    fn sum_and_difference(self, other: Self) -> [Self; 2] {
        [self.each(other, |a, b| a + b), self.each(other, |a, b| a - b)]
    }

    #[inline(always)]
    fn times_i(self) -> Self {
        self.each(self, |z, _| Complex::new(-z.im, z.re))
    }
}

vectorized! {
    /// Cuts each of `stride` interleaved transforms into `RADIX` shorter ones.
    fn pass<T: FftNum, const N: usize, const RADIX: usize>(
        from: &[Lanes<T, N>],
        to: &mut [Lanes<T, N>],
        stride: usize,
        roots: &[Complex<T>],
    ) {
        let apart = from.len() / RADIX;
        let own_roots: [_; RADIX] = from_fn(|it| roots[it * apart]);
        for (step, to) in to.chunks_exact_mut(RADIX * stride).enumerate() {
            let twiddles: [_; RADIX] = from_fn(|it| roots[it * step * stride]);
            for at in 0..stride {
                let mut given = [Lanes::zero(); RADIX];
                for it in 0..RADIX {
                    given[it] = from[it * apart + step * stride + at];
                }
                let made = butterfly(&given, &own_roots);
                for it in 0..RADIX {
                    let z = made[it];
                    to[it * stride + at] = if it * step == 0 { z } else { z.each(z, |z, _| z * twiddles[it]) };
                }
            }
        }
    }
}

#[inline(always)]
fn butterfly<T: FftNum, const N: usize, const RADIX: usize>(
    x: &[Lanes<T, N>; RADIX],
    roots: &[Complex<T>; RADIX],
) -> [Lanes<T, N>; RADIX] {
    let mut y = *x;
    if RADIX == 2 {
        [y[0], y[1]] = x[0].sum_and_difference(x[1]);
    } else if RADIX == 4 {
        let ([even_sum, even], [odd_sum, odd]) = (x[0].sum_and_difference(x[2]), x[1].sum_and_difference(x[3]));
        [y[0], y[2]] = even_sum.sum_and_difference(odd_sum);
        [y[3], y[1]] = even.sum_and_difference(odd.times_i());
    } else {
        // Opposite elements share their cosines, and their sines but for the sign.
        let mut pairs = *x;
        for it in 1..=RADIX / 2 {
            [pairs[it], pairs[RADIX - it]] = x[it].sum_and_difference(x[RADIX - it]);
            y[0] = y[0].each(pairs[it], |total, sum| total + sum);
        }
        for frequency in 1..RADIX / 2 + 1 {
            let (mut cosines, mut sines) = (x[0], Lanes::zero());
            for it in 1..RADIX / 2 + 1 {
                let root = roots[it * frequency % RADIX];
                cosines = cosines.each(pairs[it], |total, sum| total + sum * root.re);
                sines = sines
                    .each(pairs[RADIX - it], |total, gap| if it == 1 { gap * root.im } else { total + gap * root.im });
            }
            [y[frequency], y[RADIX - frequency]] = cosines.sum_and_difference(sines.times_i());
        }
    }
    y
}
