//! Transforms along the last axis: short ones in lanes, long ones in four steps, and the others by the library.

use super::{
    long::is_long,
    transform::{InLanes, Transform, cycles_for},
};
use bytemuck::Pod;
use num_complex::Complex;
use rustfft::FftNum;

/// For longer rows, the library gains more than it takes to call it.
const LONGEST_ROW_IN_LANES: usize = 40;

fn scale<T: FftNum>(parts: &mut [T], factor: T) {
    if factor != T::one() {
        parts.iter_mut().for_each(|part| *part = *part * factor);
    }
}

impl<T: FftNum + Pod, const N: usize> Transform<'_, T, N> {
    pub(super) fn complex_rows(&self, given: &[Complex<T>], wanted: &mut [Complex<T>], length: usize, factor: T) {
        if let Some(plan) = self.plan_for_short_rows(length) {
            return self.short_rows(&plan, wanted, length, |row, at| given[row * length + at], |z| z * factor);
        } else if is_long(length) {
            let rows = given.chunks_exact(length).zip(wanted.chunks_exact_mut(length));
            return rows.for_each(|(given, wanted)| self.long_row(|at| given[at], wanted, factor));
        }
        let fft = self.plan(length);
        self.workers.share_rows(wanted, length, cycles_for(given), |first, rows| {
            let mut scratch = vec![Complex::from(T::zero()); fft.get_immutable_scratch_len()];
            for (row, given) in rows.chunks_exact_mut(length).zip(given[first * length..].chunks_exact(length)) {
                fft.process_immutable_with_scratch(given, row, &mut scratch);
                scale(bytemuck::cast_slice_mut(row), factor);
            }
        });
    }

    pub(super) fn real_rows(&self, given: &[T], halves: &mut [Complex<T>], length: usize) {
        let kept = length / 2 + 1;
        if let Some(plan) = self.plan_for_short_rows(length) {
            return self.short_rows(&plan, halves, kept, |row, at| given[row * length + at].into(), |z| z);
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
        // No real signal has imaginary parts at the frequencies that are their own mirror images.
        let element = |row: usize, at: usize| match at {
            _ if at == 0 || 2 * at == length => halves[row * kept + at].re.into(),
            _ if at < kept => halves[row * kept + at],
            _ => halves[row * kept + length - at].conj(),
        };
        if let Some(plan) = self.plan_for_short_rows(length) {
            return self.short_rows(&plan, wanted, length, element, |z| z.re * factor);
        } else if length.is_multiple_of(2) && is_long(length / 2) {
            let rows = halves.chunks_exact(kept).zip(wanted.chunks_exact_mut(length));
            return rows.for_each(|(half, wanted)| self.long_row_to_real(half, wanted, factor));
        }
        let fft = self.planners.with_borrow_mut(|it| it.real.plan_fft_inverse(length));
        self.workers.share_rows(wanted, length, cycles_for(halves), |first, rows| {
            let (mut half, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
            for (number, row) in (first..).zip(rows.chunks_exact_mut(length)) {
                half.copy_from_slice(&halves[number * kept..][..kept]);
                [0, kept - 1].into_iter().for_each(|at| half[at] = element(number, at));
                fft.process_with_scratch(&mut half, row, &mut scratch).expect("the lengths are the plan's");
                scale(row, factor);
            }
        });
    }

    fn plan_for_short_rows(&self, length: usize) -> Option<InLanes<T>> {
        (length <= LONGEST_ROW_IN_LANES).then(|| self.plan_in_lanes(length, self.rows))?
    }

    /// Of the signals that have an `element` for each row and position. `finish` gets the first `kept` results of each.
    fn short_rows<U: Send>(
        &self,
        plan: &InLanes<T>,
        wanted: &mut [U],
        kept: usize,
        element: impl Fn(usize, usize) -> Complex<T> + Sync,
        finish: impl Fn(Complex<T>) -> U + Sync,
    ) {
        let cycles = cycles_for(wanted);
        self.workers.share_rows(wanted, kept, cycles, |first, rows| {
            let mut room = plan.room::<N>();
            for (first, rows) in (first..).step_by(N).zip(rows.chunks_mut(N * kept)) {
                let (numbers, length) = (first..first + rows.len() / kept, room.len() / 2);
                (0..length).for_each(|at| plan.put(&mut room[at], numbers.clone().map(|row| element(row, at))));
                for (at, lanes) in plan.run(&mut room)[..kept].iter().enumerate() {
                    plan.take(lanes).zip(0..numbers.len()).for_each(|(z, row)| rows[row * kept + at] = finish(z));
                }
            }
        });
    }
}
