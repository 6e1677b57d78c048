//! Transforms along the last axis, with a row in each lane.
//!
//! Interleaving the two halves of `N` rows, `log₂ N` times over, transposes them. Each such pass is a plain vector loop.

use super::{
    lanes::{Lanes, Plan, Room, each, lanes_of, times_i},
    transform::{Transform, cycles_for},
};
use cpu::vectorized;
use num_complex::Complex;
use rustfft::FftNum;

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Complex,
    /// Of an even length. Its pairs are transformed as complex numbers, and the two spectra then told apart.
    RealInPairs,
    Real,
}

impl<T: FftNum, const N: usize> Transform<'_, T, N> {
    /// Says whether the rows were such that it has transformed them, times `factor`. A complex number is two of `T`.
    pub(super) fn in_row_groups(&self, is_real: bool, length: usize, given: &[T], wanted: &mut [T], factor: T) -> bool {
        let (signal, points, in_signal, in_spectrum) = match is_real {
            false => (Signal::Complex, length, 2 * length, 2 * length),
            true if length.is_multiple_of(2) => (Signal::RealInPairs, length / 2, length, length + 2),
            true => (Signal::Real, length, length, length + 1),
        };
        let Some(plan) = self.plan_in_lanes(points, self.rows) else { return false };
        let (is_inverse, cycles) = (self.is_inverse(), cycles_for(given) / 2);
        let (in_given, in_wanted) = if is_inverse { (in_spectrum, in_signal) } else { (in_signal, in_spectrum) };
        let mut groups = Vec::from_iter(given.chunks(N * in_given).zip(wanted.chunks_mut(N * in_wanted)));
        self.workers.share_rows(&mut groups, 1, cycles, |_, groups| {
            plan.with_room::<N>(|room| {
                for (given, wanted) in groups {
                    into_lanes::<T, N>(given, N * in_given, room);
                    if is_inverse && is_real {
                        room.step(|from, to| from_half::<T, N>(signal, &plan, lanes_of(from), lanes_of(to)));
                    } else if signal == Signal::Real {
                        room.step(|from, to| with_zeros::<T, N>(&from[..N * length], lanes_of(to)));
                    }
                    plan.run::<N>(room);
                    match (signal, is_inverse) {
                        (Signal::RealInPairs, false) => {
                            room.step(|from, to| to_half::<T, N>(&plan, lanes_of(from), lanes_of(to)))
                        }
                        (Signal::Real, true) => room.step(|from, to| real_parts::<T, N>(lanes_of(from), to)),
                        _ => {}
                    }
                    out_of_lanes::<T, N>(room, N * in_wanted, wanted, factor);
                }
            })
        });
        true
    }
}

/// A whole group has `count` numbers. The lanes of any missing rows are zeros.
fn into_lanes<T: FftNum, const N: usize>(rows: &[T], count: usize, room: &mut Room<T>) {
    if rows.len() == count {
        interleave(rows, room.present);
    } else {
        room.present[..rows.len()].copy_from_slice(rows);
        room.present[rows.len()..count].fill(T::zero());
        room.step(|from, to| interleave(&from[..count], to));
    }
    (1..N.ilog2()).for_each(|_| room.step(|from, to| interleave(&from[..count], to)));
}

fn out_of_lanes<T: FftNum, const N: usize>(room: &mut Room<T>, count: usize, rows: &mut [T], factor: T) {
    (1..N.ilog2()).for_each(|_| room.step(|from, to| deinterleave(from, &mut to[..count], T::one())));
    if rows.len() == count {
        deinterleave(room.present, rows, factor);
    } else {
        room.step(|from, to| deinterleave(from, &mut to[..count], factor));
        rows.copy_from_slice(&room.present[..rows.len()]);
    }
}

vectorized! {
    fn interleave<T: FftNum>(from: &[T], to: &mut [T]) {
        let (first, second) = from.split_at(from.len() / 2);
        to.as_chunks_mut().0.iter_mut().zip(first).zip(second).for_each(|((pair, first), second)| *pair = [*first, *second]);
    }
}

vectorized! {
    fn deinterleave<T: FftNum>(from: &[T], to: &mut [T], factor: T) {
        let (first, second) = to.split_at_mut(to.len() / 2);
        for ((&[even, odd], first), second) in from.as_chunks().0.iter().zip(first).zip(second) {
            (*first, *second) = (even * factor, odd * factor);
        }
    }
}

fn with_zeros<T: FftNum, const N: usize>(reals: &[T], signal: &mut [Lanes<T, N>]) {
    signal.iter_mut().zip(reals.as_chunks().0).for_each(|(element, re)| *element = [*re, [T::zero(); N]]);
}

fn real_parts<T: FftNum, const N: usize>(signal: &[Lanes<T, N>], reals: &mut [T]) {
    reals.as_chunks_mut().0.iter_mut().zip(signal).for_each(|(wanted, [re, _])| *wanted = *re);
}

/// Twice one frequency of a real signal, from that of its pairs and the opposite one. `root` is the frequency's.
#[inline(always)]
pub fn unmixed<T: FftNum>(own: Complex<T>, opposite: Complex<T>, root: Complex<T>) -> Complex<T> {
    own + opposite.conj() - times_i((own - opposite.conj()) * root)
}

vectorized! {
    fn to_half<T: FftNum, const N: usize>(plan: &Plan<T>, mixed: &[Lanes<T, N>], half: &mut [Lanes<T, N>]) {
        let (count, share) = (plan.length(), T::one() / (T::one() + T::one()));
        half[0] = each(mixed[0], mixed[0], |z, _| (z.re + z.im).into());
        half[count] = each(mixed[0], mixed[0], |z, _| (z.re - z.im).into());
        for at in 1..count {
            let root = plan.roots[at];
            half[at] = each(mixed[at], mixed[count - at], |own, opposite| unmixed(own, opposite, root) * share);
        }
    }
}

vectorized! {
    fn from_half<T: FftNum, const N: usize>(signal: Signal, plan: &Plan<T>, half: &[Lanes<T, N>], whole: &mut [Lanes<T, N>]) {
        // No real signal has imaginary parts at the frequencies that are their own opposites.
        let count = plan.length();
        if signal == Signal::RealInPairs {
            whole[0] = each(half[0], half[count], |first, last| Complex::new(first.re + last.re, first.re - last.re));
            for at in 1..count {
                let root = -plan.roots[at];
                whole[at] = each(half[at], half[count - at], |own, opposite| unmixed(own, opposite, root));
            }
        } else {
            whole[0] = each(half[0], half[0], |z, _| z.re.into());
            for at in 1..count / 2 + 1 {
                (whole[at], whole[count - at]) = (half[at], each(half[at], half[at], |z, _| z.conj()));
            }
        }
    }
}
