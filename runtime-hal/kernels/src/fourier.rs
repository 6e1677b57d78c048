//! Discrete Fourier transforms of any length and rank, an axis at a time.

mod long;

use crate::{
    scratch::Scratch,
    strips::strips,
    tensor::{Operand, Output},
};
use bytemuck::Pod;
use long::is_long;
use manifest::ElementType;
use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use std::{cell::RefCell, sync::Arc, thread::LocalKey};
use workers::Workers;

/// For one element, along one axis.
const CYCLES: u64 = 8;
/// Short rows are copied together.
const ELEMENTS_AT_ONCE: usize = 512;
const LANES_AT_ONCE: usize = 16;

/// They keep their twiddle factors, which cost more than a transform.
type Planners<T> = RefCell<(FftPlanner<T>, RealFftPlanner<T>)>;

thread_local! {
    static SINGLE: Planners<f32> = RefCell::new((FftPlanner::new(), RealFftPlanner::new()));
    static DOUBLE: Planners<f64> = RefCell::new((FftPlanner::new(), RealFftPlanner::new()));
}

struct Transform<'a, T: FftNum> {
    planners: &'static LocalKey<Planners<T>>,
    direction: FftDirection,
    workers: Workers<'a>,
}

pub fn transform(inverse: bool, operand: &Operand, result: &mut Output, workers: Workers) {
    if operand.bytes.is_empty() {
        return result.bytes.fill(0);
    }
    let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
    match operand.element {
        ElementType::F32 | ElementType::Complex64 => {
            Transform { planners: &SINGLE, direction, workers }.run(operand, result)
        }
        _ => Transform { planners: &DOUBLE, direction, workers }.run(operand, result),
    }
}

fn cycles_for<T>(data: &[T]) -> u64 {
    CYCLES * data.len() as u64
}

fn scale<T: FftNum>(parts: &mut [T], factor: T) {
    parts.iter_mut().for_each(|part| *part = *part * factor);
}

impl<T: FftNum + Pod> Transform<'_, T> {
    fn run(&self, operand: &Operand, result: &mut Output) {
        let is_real = |element: ElementType| element.bytes() == size_of::<T>();
        let (shape, last) = (result.shape, result.shape.len() - 1);
        let share = T::one() / T::from_usize(shape[1..].iter().product()).expect("a float takes any count");
        if is_real(operand.element) {
            self.real_rows(operand.values(), result.values(), operand.shape[last]);
            self.outer_axes(result.values(), shape);
        } else if is_real(result.element) && last == 1 {
            self.rows_to_real(operand.values(), result.values(), shape[last], share);
        } else if is_real(result.element) {
            let given = operand.values::<Complex<T>>();
            let mut halves = Scratch::<Complex<T>>::new(given.len());
            self.workers.share_rows(&mut halves, 1, given.len() as u64, |first, run| {
                run.copy_from_slice(&given[first..][..run.len()])
            });
            self.outer_axes(&mut halves, operand.shape);
            self.rows_to_real(&halves, result.values(), shape[last], share);
        } else {
            let factor = (self.direction == FftDirection::Inverse).then_some(share);
            self.complex_rows(operand.values(), result.values(), shape[last], factor);
            self.outer_axes(result.values(), shape);
        }
    }

    fn complex_rows(&self, given: &[Complex<T>], wanted: &mut [Complex<T>], length: usize, factor: Option<T>) {
        if is_long(length) {
            let rows = given.chunks_exact(length).zip(wanted.chunks_exact_mut(length));
            return rows.for_each(|(given, wanted)| self.long_row(|at| given[at], wanted, factor.unwrap_or(T::one())));
        }
        let (fft, run) = (self.plan(length), ELEMENTS_AT_ONCE.next_multiple_of(length));
        self.workers.share_rows(wanted, length, cycles_for(given), |first, rows| {
            let mut scratch = vec![Complex::from(T::zero()); fft.get_inplace_scratch_len()];
            for (rows, given) in rows.chunks_mut(run).zip(given[first * length..].chunks(run)) {
                rows.copy_from_slice(&given[..rows.len()]);
                // The library has other code for a pair of short rows, and a row's bits must not depend on its place.
                rows.chunks_exact_mut(length).for_each(|row| fft.process_with_scratch(row, &mut scratch));
                factor.into_iter().for_each(|factor| scale(bytemuck::cast_slice_mut(rows), factor));
            }
        });
    }

    fn plan(&self, length: usize) -> Arc<dyn Fft<T>> {
        self.planners.with_borrow_mut(|it| it.0.plan_fft(length, self.direction))
    }

    fn real_rows(&self, given: &[T], halves: &mut [Complex<T>], length: usize) {
        if length.is_multiple_of(2) && is_long(length / 2) {
            let rows = given.chunks_exact(length).zip(halves.chunks_exact_mut(length / 2 + 1));
            return rows.for_each(|(given, half)| self.long_real_row(given, half));
        }
        let fft = self.planners.with_borrow_mut(|it| it.1.plan_fft_forward(length));
        self.workers.share_rows(halves, fft.complex_len(), cycles_for(given), |first, rows| {
            let (mut signal, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
            for (half, given) in
                rows.chunks_exact_mut(fft.complex_len()).zip(given[first * length..].chunks_exact(length))
            {
                signal.copy_from_slice(given);
                fft.process_with_scratch(&mut signal, half, &mut scratch).expect("the lengths are the plan's");
            }
        });
    }

    fn rows_to_real(&self, halves: &[Complex<T>], wanted: &mut [T], length: usize, factor: T) {
        if length.is_multiple_of(2) && is_long(length / 2) {
            let rows = halves.chunks_exact(length / 2 + 1).zip(wanted.chunks_exact_mut(length));
            return rows.for_each(|(half, wanted)| self.long_row_to_real(half, wanted, factor));
        }
        let fft = self.planners.with_borrow_mut(|it| it.1.plan_fft_inverse(length));
        self.workers.share_rows(wanted, length, cycles_for(halves), |first, rows| {
            let (mut half, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
            for (row, given) in rows.chunks_exact_mut(length).zip(halves[first * half.len()..].chunks_exact(half.len()))
            {
                half.copy_from_slice(given);
                // No real signal has these parts.
                half[0].im = T::zero();
                if length.is_multiple_of(2) {
                    half[length / 2].im = T::zero();
                }
                fft.process_with_scratch(&mut half, row, &mut scratch).expect("the lengths are the plan's");
                scale(row, factor);
            }
        });
    }

    /// Those between the batch and the last.
    fn outer_axes(&self, data: &mut [Complex<T>], shape: &[usize]) {
        (1..shape.len() - 1).for_each(|axis| self.columns(data, shape[axis], shape[axis + 1..].iter().product()))
    }

    /// Along the middle axis of `[_, length, lanes]`.
    fn columns(&self, data: &mut [Complex<T>], length: usize, lanes: usize) {
        let (fft, cycles) = (self.plan(length), cycles_for(data));
        self.workers.share_rows(&mut strips(data, [length, lanes], LANES_AT_ONCE), 1, cycles, |_, strips| {
            // Lines that are a power of two apart would evict each other.
            let (zero, apart) = (Complex::from(T::zero()), length + LANES_AT_ONCE / 2);
            let (mut lines, mut scratch) =
                (vec![zero; apart * lanes.min(LANES_AT_ONCE)], vec![zero; fft.get_inplace_scratch_len()]);
            for strip in strips {
                let lines = &mut lines[..apart * strip.rows.ncols()];
                for (at, row) in strip.rows().enumerate() {
                    row.iter().enumerate().for_each(|(lane, z)| lines[lane * apart + at] = *z);
                }
                lines
                    .chunks_exact_mut(apart)
                    .for_each(|line| fft.process_with_scratch(&mut line[..length], &mut scratch));
                for (at, row) in strip.rows().enumerate() {
                    row.iter_mut().enumerate().for_each(|(lane, z)| *z = lines[lane * apart + at]);
                }
            }
        });
    }
}
