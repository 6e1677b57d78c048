//! Transforms along the last axis: many in lanes, long ones in four steps, and the others by the library.

use super::{
    long::is_long,
    transform::{Transform, cycles_for},
};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::Complex;
use rustfft::FftNum;

fn scale<T: FftNum>(parts: &mut [T], factor: T) {
    if factor != T::one() {
        parts.iter_mut().for_each(|part| *part = *part * factor);
    }
}

impl<T: FftNum + Pod, const N: usize> Transform<'_, T, N> {
    pub(super) fn complex_rows(&self, given: &[Complex<T>], wanted: &mut [Complex<T>], length: usize, factor: T) {
        if self.in_row_groups(false, length, cast_slice(given), cast_slice_mut(wanted), factor) {
            return;
        } else if is_long(length) {
            let rows = given.chunks_exact(length).zip(wanted.chunks_exact_mut(length));
            return rows.for_each(|(given, wanted)| self.long_row(|at| given[at], wanted, factor));
        }
        let fft = self.plan(length);
        self.workers.share_rows(wanted, length, cycles_for(given), |first, rows| {
            let mut scratch = vec![Complex::from(T::zero()); fft.get_immutable_scratch_len()];
            for (row, given) in rows.chunks_exact_mut(length).zip(given[first * length..].chunks_exact(length)) {
                fft.process_immutable_with_scratch(given, row, &mut scratch);
                scale(cast_slice_mut(row), factor);
            }
        });
    }

    pub(super) fn real_rows(&self, given: &[T], halves: &mut [Complex<T>], length: usize) {
        let kept = length / 2 + 1;
        if self.in_row_groups(true, length, given, cast_slice_mut(halves), T::one()) {
            return;
        } else if length.is_multiple_of(2) && is_long(length / 2) {
            let rows = given.chunks_exact(length).zip(halves.chunks_exact_mut(kept));
            return rows.for_each(|(given, half)| self.long_real_row(given, half));
        }
        let fft = self.planners.with_borrow_mut(|it| it.real.plan_fft_forward(length));
        self.workers.share_rows(halves, kept, cycles_for(given), |first, rows| {
            let (mut signal, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
            for (half, given) in rows.chunks_exact_mut(kept).zip(given[first * length..].chunks_exact(length)) {
                signal.copy_from_slice(given);
                fft.process_with_scratch(&mut signal, half, &mut scratch).expect("the lengths are the plan's");
            }
        });
    }

    pub(super) fn rows_to_real(&self, halves: &[Complex<T>], wanted: &mut [T], length: usize, factor: T) {
        let kept = length / 2 + 1;
        if self.in_row_groups(true, length, cast_slice(halves), wanted, factor) {
            return;
        } else if length.is_multiple_of(2) && is_long(length / 2) {
            let rows = halves.chunks_exact(kept).zip(wanted.chunks_exact_mut(length));
            return rows.for_each(|(half, wanted)| self.long_row_to_real(half, wanted, factor));
        }
        let fft = self.planners.with_borrow_mut(|it| it.real.plan_fft_inverse(length));
        self.workers.share_rows(wanted, length, cycles_for(halves), |first, rows| {
            let (mut half, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
            for (number, row) in (first..).zip(rows.chunks_exact_mut(length)) {
                half.copy_from_slice(&halves[number * kept..][..kept]);
                // No real signal has these parts.
                half[0].im = T::zero();
                if length.is_multiple_of(2) {
                    half[kept - 1].im = T::zero();
                }
                fft.process_with_scratch(&mut half, row, &mut scratch).expect("the lengths are the plan's");
                scale(row, factor);
            }
        });
    }
}
