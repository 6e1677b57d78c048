//! Transforms along an axis that is not the last, a few adjacent columns at a time.

use super::{
    lanes::{Lanes, Plan, Room, lanes_of},
    transform::{Transform, cycles_for},
};
use crate::strips::{Strip, strips};
use cpu::vectorized;
use num_complex::Complex;
use rustfft::FftNum;

/// Where a strip is to be read from, if not from itself, and how far apart its rows are there.
type Source<'a, T> = Option<(&'a [Complex<T>], usize)>;

impl<T: FftNum, const N: usize> Transform<'_, T, N> {
    /// Along the middle axis of `[_, length, lanes]`. Without a `source`, it is the data itself.
    pub(super) fn columns(&self, source: Option<&[Complex<T>]>, data: &mut [Complex<T>], length: usize, lanes: usize) {
        let (cycles, source) = (cycles_for(data), source.map(|it| (it, lanes)));
        let strips = &mut strips(data, [length, lanes], N);
        if let Some(plan) = self.plan_in_lanes(length, lanes) {
            return self.workers.share_rows(strips, 1, cycles, |_, strips| {
                plan.with_room::<N>(|room| {
                    strips.iter_mut().for_each(|strip| in_lanes::<T, N>(&plan, source, strip, room))
                })
            });
        }
        let fft = self.plan(length);
        self.workers.share_rows(strips, 1, cycles, |_, strips| {
            // Lines that are a power of two apart would evict each other.
            let (zero, apart) = (Complex::from(T::zero()), length + N / 2);
            let (mut lines, mut scratch) =
                (vec![zero; apart * lanes.min(N)], vec![zero; fft.get_inplace_scratch_len()]);
            for strip in strips {
                let lines = &mut lines[..apart * strip.rows.ncols()];
                read(source, strip, |at, row| {
                    row.iter().enumerate().for_each(|(lane, z)| lines[lane * apart + at] = *z)
                });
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

#[inline(always)]
fn read<T>(source: Source<T>, strip: &mut Strip<Complex<T>>, mut take: impl FnMut(usize, &[Complex<T>])) {
    let offset = strip.offset;
    for (at, row) in strip.rows().enumerate() {
        take(at, source.map_or(row, |(whole, apart)| &whole[offset + at * apart..][..row.len()]));
    }
}

vectorized! {
    fn in_lanes<T: FftNum, const N: usize>(plan: &Plan<T>, source: Source<T>, strip: &mut Strip<Complex<T>>, room: &mut Room<T>) {
        // The arms of each match are the same, but the first knows the width.
        let elements = lanes_of::<T, N>(room.present);
        read(source, strip, #[inline(always)] |at, row| match <[Complex<T>; N]>::try_from(row) {
            Ok(whole) => take_apart(&whole, &mut elements[at]),
            Err(_) => take_apart(row, &mut elements[at]),
        });
        plan.run::<N>(room);
        for (row, &mut element) in strip.rows().zip(lanes_of::<T, N>(room.present)) {
            match <&mut [Complex<T>; N]>::try_from(&mut *row) {
                Ok(whole) => put_together(element, whole),
                Err(_) => put_together(element, row),
            }
        }
    }
}

#[inline(always)]
fn take_apart<T: Copy, const N: usize>(row: &[Complex<T>], [re, im]: &mut Lanes<T, N>) {
    re.iter_mut().zip(im).zip(row).for_each(|((re, im), z)| (*re, *im) = (z.re, z.im));
}

#[inline(always)]
fn put_together<T: Copy, const N: usize>([re, im]: Lanes<T, N>, row: &mut [Complex<T>]) {
    row.iter_mut().zip(re.iter().zip(&im)).for_each(|(z, (re, im))| *z = Complex::new(*re, *im));
}
