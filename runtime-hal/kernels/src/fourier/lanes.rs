//! Many transforms at once, one in each lane of the vectors, by Stockham's method.
//!
//! Its passes need no shuffles, unlike those of a library that takes one transform at a time.

use cpu::vectorized;
use num_complex::Complex;
use rustfft::{FftDirection, FftNum};
use std::{array::from_fn, f64::consts::TAU};

const RADICES: [usize; 5] = [4, 2, 3, 5, 7];

/// One element of each transform: the real parts, and the imaginary ones.
pub type Lanes<T, const N: usize> = [[T; N]; 2];

pub struct Plan<T> {
    radices: Vec<usize>,
    /// The powers of the root of unity of twice the length, which a real signal of that length needs.
    pub roots: Vec<Complex<T>>,
}

/// Two buffers, of which each pass reads one and writes the other.
pub struct Room<'a, T> {
    pub present: &'a mut [T],
    spare: &'a mut [T],
}

impl<T: FftNum> Plan<T> {
    /// `None` if the length has a large prime factor.
    pub fn new(length: usize, direction: FftDirection) -> Option<Self> {
        let (mut radices, mut rest) = (Vec::new(), length);
        while rest > 1 {
            radices.push(RADICES.into_iter().find(|radix| rest.is_multiple_of(*radix))?);
            rest /= radices[radices.len() - 1];
        }
        let root = |exponent: usize| {
            let (sin, cos) = libm::sincos(TAU * exponent.min(2 * length - exponent) as f64 / (2 * length) as f64);
            let is_up = (exponent > length) == (direction == FftDirection::Forward);
            let [re, im] = [cos, if is_up { sin } else { -sin }].map(|it| T::from_f64(it).expect("it is a float"));
            Complex::new(re, im)
        };
        Some(Self { radices, roots: (0..2 * length).map(root).collect() })
    }

    pub fn length(&self) -> usize {
        self.roots.len() / 2
    }

    /// It has one element to spare.
    pub fn with_room<const N: usize>(&self, work: impl FnOnce(&mut Room<T>)) {
        let half = (self.length() + 1) * 2 * N;
        let mut numbers = vec![T::zero(); 2 * half + N];
        let unaligned = numbers.as_ptr().align_offset(size_of::<[T; N]>()).min(N);
        let (present, spare) = numbers[unaligned..][..2 * half].split_at_mut(half);
        work(&mut Room { present, spare })
    }

    pub fn run<const N: usize>(&self, room: &mut Room<T>) {
        let (length, mut stride) = (self.length(), 1);
        for &radix in &self.radices {
            let pass = match radix {
                2 => pass::<T, N, 2>,
                3 => pass::<T, N, 3>,
                4 => pass::<T, N, 4>,
                5 => pass::<T, N, 5>,
                _ => pass::<T, N, 7>,
            };
            room.step(|from, to| pass(&lanes_of(from)[..length], &mut lanes_of(to)[..length], stride, &self.roots));
            stride *= radix;
        }
    }
}

impl<T> Room<'_, T> {
    pub fn step(&mut self, pass: impl FnOnce(&mut [T], &mut [T])) {
        pass(self.present, self.spare);
        std::mem::swap(&mut self.present, &mut self.spare);
    }
}

pub fn lanes_of<T, const N: usize>(numbers: &mut [T]) -> &mut [Lanes<T, N>] {
    numbers.as_chunks_mut().0.as_chunks_mut().0
}

#[inline(always)]
pub fn each<T: FftNum, const N: usize>(
    mut x: Lanes<T, N>,
    y: Lanes<T, N>,
    function: impl Fn(Complex<T>, Complex<T>) -> Complex<T>,
) -> Lanes<T, N> {
    for lane in 0..N {
        let z = function(Complex::new(x[0][lane], x[1][lane]), Complex::new(y[0][lane], y[1][lane]));
        (x[0][lane], x[1][lane]) = (z.re, z.im);
    }
    x
}

#[inline(always)]
pub fn times_i<T: FftNum>(z: Complex<T>) -> Complex<T> {
    Complex::new(-z.im, z.re)
}

#[inline(always)]
fn sum_and_difference<T: FftNum, const N: usize>(x: Lanes<T, N>, y: Lanes<T, N>) -> [Lanes<T, N>; 2] {
    [each(x, y, |a, b| a + b), each(x, y, |a, b| a - b)]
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
        let own_roots: [_; RADIX] = from_fn(|it| roots[2 * it * apart]);
        for (step, to) in to.chunks_exact_mut(RADIX * stride).enumerate() {
            let twiddles: [_; RADIX] = from_fn(|it| roots[2 * it * step * stride]);
            for at in 0..stride {
                let mut given = [from[0]; RADIX];
                for it in 0..RADIX {
                    given[it] = from[it * apart + step * stride + at];
                }
                let made = butterfly(&given, &own_roots);
                for it in 0..RADIX {
                    let z = made[it];
                    to[it * stride + at] = if it * step == 0 { z } else { each(z, z, |z, _| z * twiddles[it]) };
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
        [y[0], y[1]] = sum_and_difference(x[0], x[1]);
    } else if RADIX == 4 {
        let ([even_sum, even], [odd_sum, odd]) = (sum_and_difference(x[0], x[2]), sum_and_difference(x[1], x[3]));
        [y[0], y[2]] = sum_and_difference(even_sum, odd_sum);
        [y[1], y[3]] = sum_and_difference(even, each(odd, odd, |z, _| times_i(z) * roots[1].im));
    } else {
        // Opposite elements share their cosines, and their sines but for the sign.
        let mut pairs = *x;
        for it in 1..RADIX / 2 + 1 {
            [pairs[it], pairs[RADIX - it]] = sum_and_difference(x[it], x[RADIX - it]);
            y[0] = each(y[0], pairs[it], |total, sum| total + sum);
        }
        for frequency in 1..RADIX / 2 + 1 {
            let (mut cosines, mut sines) = (x[0], [[T::zero(); N]; 2]);
            for it in 1..RADIX / 2 + 1 {
                let root = roots[it * frequency % RADIX];
                cosines = each(cosines, pairs[it], |total, sum| total + sum * root.re);
                sines = each(sines, pairs[RADIX - it], |total, gap| total + times_i(gap) * root.im);
            }
            [y[frequency], y[RADIX - frequency]] = sum_and_difference(cosines, sines);
        }
    }
    y
}
