//! A long transform as a matrix of short ones, which fit the cache and which workers share: the four-step FFT.

use super::{
    row_groups::unmixed,
    transform::{Transform, cycles_for},
};
use crate::scratch::Scratch;
use bytemuck::Pod;
use num_complex::{Complex, Complex64};
use rustfft::{FftDirection, FftNum};
use std::f64::consts::TAU;

const SHORTEST: usize = 1 << 16;
/// A thinner matrix has too few lines to share.
const SHORTEST_SIDE: usize = 64;
/// So many roots in a row are found from one, by products.
const ROOTS_AT_ONCE: usize = 32;

pub fn is_long(length: usize) -> bool {
    length >= SHORTEST && shorter_side(length).is_some()
}

fn shorter_side(length: usize) -> Option<usize> {
    (SHORTEST_SIDE..=length.isqrt()).rfind(|side| length.is_multiple_of(*side))
}

/// The powers of a root of unity, each as the product of two from short tables.
struct Roots {
    fine: Vec<Complex64>,
    coarse: Vec<Complex64>,
    fine_bits: u32,
}

impl Roots {
    fn new(order: usize, direction: FftDirection) -> Self {
        let power = |exponent: usize| {
            // Within half a turn, the angle is rounded less.
            let turns =
                if 2 * exponent > order { exponent as f64 - order as f64 } else { exponent as f64 } / order as f64;
            let (sin, cos) = libm::sincos(TAU * turns);
            Complex64::new(cos, if direction == FftDirection::Forward { -sin } else { sin })
        };
        let fine_bits = order.ilog2() / 2;
        let (fine, coarse) = ((0..1 << fine_bits).map(power), (0..order).step_by(1 << fine_bits).map(power));
        Self { fine: fine.collect(), coarse: coarse.collect(), fine_bits }
    }

    /// Of an exponent below the order.
    #[inline]
    fn power<T: FftNum>(&self, exponent: usize) -> Complex<T> {
        let power = self.coarse[exponent >> self.fine_bits] * self.fine[exponent & ((1 << self.fine_bits) - 1)];
        let [re, im] = [power.re, power.im].map(|part| T::from_f64(part).expect("it is a float"));
        Complex::new(re, im)
    }
}

impl<T: FftNum + Pod, const N: usize> Transform<'_, T, N> {
    /// Of the signal that has an `element` at each position, times `factor`.
    pub(super) fn long_row(&self, element: impl Fn(usize) -> Complex<T> + Sync, wanted: &mut [Complex<T>], factor: T) {
        let rows = shorter_side(wanted.len()).expect("it is long");
        let (length, cycles, zero) = (wanted.len() / rows, cycles_for(wanted), Complex::from(T::zero()));
        let (fft, roots) = (self.plan(length), Roots::new(wanted.len(), self.direction));
        // Row `r` of the matrix is made from every element whose position leaves `r` when divided by the count of rows.
        let mut groups = Vec::from_iter(wanted.chunks_mut(N * length));
        self.workers.share_rows(&mut groups, 1, cycles, |first, groups| {
            let apart = length + N / 2;
            let (mut lines, mut scratch) = (vec![zero; apart * N], vec![zero; fft.get_inplace_scratch_len()]);
            for (first_row, group) in (first * N..).step_by(N).zip(groups) {
                let count = group.len() / length;
                for at in 0..length {
                    (0..count).for_each(|lane| lines[lane * apart + at] = element(at * rows + first_row + lane));
                }
                for ((row, line), wanted) in (first_row..).zip(lines.chunks_mut(apart)).zip(group.chunks_mut(length)) {
                    fft.process_with_scratch(&mut line[..length], &mut scratch);
                    let near: [Complex<T>; ROOTS_AT_ONCE] = std::array::from_fn(|at| roots.power(row * at) * factor);
                    let runs = wanted.chunks_mut(ROOTS_AT_ONCE).zip(line.chunks(ROOTS_AT_ONCE));
                    for (start, (wanted, line)) in (0..).step_by(ROOTS_AT_ONCE).zip(runs) {
                        let far = roots.power::<T>(row * start);
                        wanted.iter_mut().zip(line).zip(near).for_each(|((to, from), near)| *to = from * (far * near));
                    }
                }
            }
        });
        self.columns(None, wanted, rows, length);
    }

    /// Pairs of reals are transformed as complex numbers, and the spectra of the even and the odd ones then told apart.
    pub(super) fn long_real_row(&self, given: &[T], half: &mut [Complex<T>]) {
        let (pairs, count) = (bytemuck::cast_slice::<T, Complex<T>>(given), given.len() / 2);
        let (mut mixed, roots) = (Scratch::new(count), Roots::new(given.len(), self.direction));
        self.long_row(|at| pairs[at], &mut mixed, T::one() / (T::one() + T::one()));
        let (mixed, cycles): (&[Complex<T>], _) = (&mixed, cycles_for(half));
        let (even, odd) = (mixed[0].re + mixed[0].re, mixed[0].im + mixed[0].im);
        (half[0], half[count]) = ((even + odd).into(), (even - odd).into());
        self.workers.share_rows(&mut half[1..count], 1, cycles, |first, run| {
            for (at, wanted) in (first + 1..).zip(run) {
                *wanted = unmixed(mixed[at], mixed[count - at], roots.power(at));
            }
        });
    }

    /// The inverse of [`Self::long_real_row`], times `factor`.
    pub(super) fn long_row_to_real(&self, half: &[Complex<T>], wanted: &mut [T], factor: T) {
        let (count, roots) = (wanted.len() / 2, Roots::new(wanted.len(), self.direction));
        let mixed = |at: usize| {
            // No real signal has imaginary parts at the ends.
            let [own, opposite] = [half[at], half[count - at]].map(|it| if at == 0 { it.re.into() } else { it });
            unmixed(own, opposite, -roots.power(at))
        };
        self.long_row(mixed, bytemuck::cast_slice_mut(wanted), factor);
    }
}
