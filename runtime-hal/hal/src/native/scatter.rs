//! Adds terms into a large array at offsets that may repeat, on any number of workers.
//!
//! Each stretch of the array has one owner, which takes its terms in their order. So the bits are those of a plain loop.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use cpu::vectorized;
use manifest::Scalar;
use std::{
    num::Wrapping,
    ops::{AddAssign, Range},
};
use workers::Workers;

const CYCLES_FOR_A_TERM: u64 = 4;
/// The terms are taken in blocks of so many.
const BLOCK: usize = 4096;
const GROUP: usize = u64::BITS as usize;
/// If each block would be read by more owners than this, the terms are dealt to their owners first.
const MOST_READERS: usize = 4;

/// A negative offset is left out.
pub fn sum(scalar: Scalar, array: &mut [u8], offsets: &[u8], terms: &[u8], workers: Workers) {
    let offsets = cast_slice(offsets);
    match scalar {
        Scalar::F32 => scatter::<f32>(cast_slice_mut(array), offsets, cast_slice(terms), workers),
        Scalar::F64 => scatter::<f64>(cast_slice_mut(array), offsets, cast_slice(terms), workers),
        Scalar::I32 => scatter::<Wrapping<i32>>(cast_slice_mut(array), offsets, cast_slice(terms), workers),
        Scalar::I64 => scatter::<Wrapping<i64>>(cast_slice_mut(array), offsets, cast_slice(terms), workers),
        _ => unreachable!("the compiler makes its own code for {scalar}"),
    }
}

/// Some consecutive terms. As unsigned numbers, negative offsets are outside every array.
struct Block<'a, T> {
    offsets: &'a [u32],
    terms: &'a [T],
    /// The elements that it reaches are among these.
    reach: Range<usize>,
}

/// Some blocks' terms, in the order of their owners.
struct Dealt<T> {
    entries: Vec<(u32, T)>,
    /// Where each owner's start, and where the last one's end.
    starts: Vec<u32>,
}

fn scatter<T: Pod + AddAssign + Send + Sync>(array: &mut [T], offsets: &[u32], terms: &[T], workers: Workers) {
    let cycles = CYCLES_FOR_A_TERM * terms.len() as u64;
    let owners = workers.threads_for(cycles);
    // Reading the offsets twice would gain nothing on two threads.
    if owners <= 2 {
        return add(array, 0, offsets.iter().copied().zip(terms.iter().copied()));
    }
    let block = |(offsets, terms)| Block { offsets, terms, reach: 0..0 };
    let mut blocks = Vec::from_iter(offsets.chunks(BLOCK).zip(terms.chunks(BLOCK)).map(block));
    workers.for_each(&mut blocks, cycles / 8, |block| block.reach = reach_of(block.offsets));

    let stretch = array.len().div_ceil(owners);
    let readings: usize = blocks.iter().map(|block| block.reach.len().div_ceil(stretch)).sum();
    if readings > MOST_READERS * blocks.len() {
        return deal_and_add(array, &blocks, cycles, workers);
    }
    let mut stretches = Vec::from_iter(array.chunks_mut(stretch).zip((0..).step_by(stretch)));
    workers.for_each(&mut stretches, cycles, |(own, first)| {
        let (first, end) = (*first, *first + own.len());
        for block in blocks.iter().filter(|block| block.reach.start < end && first < block.reach.end) {
            match first <= block.reach.start && block.reach.end <= end {
                true => add(own, first, block.offsets.iter().copied().zip(block.terms.iter().copied())),
                false => add_own(own, first, block),
            }
        }
    });
}

vectorized! {
    fn reach_of(offsets: &[u32]) -> Range<usize> {
        let ends = |(least, greatest): (u32, i32), offset: &u32| (least.min(*offset), greatest.max(offset.cast_signed()));
        let (least, greatest) = offsets.iter().fold((u32::MAX, -1), ends);
        least as usize..(i64::from(greatest) + 1) as usize
    }
}

/// `own` starts at the array's element `first`.
#[inline]
fn add<T: AddAssign>(own: &mut [T], first: usize, entries: impl Iterator<Item = (u32, T)>) {
    for (offset, term) in entries {
        if let Some(element) = own.get_mut((offset as usize).wrapping_sub(first)) {
            *element += term;
        }
    }
}

/// It finds its own terms by masks, without a branch that it could mispredict.
fn add_own<T: Pod + AddAssign>(own: &mut [T], first: usize, block: &Block<T>) {
    let (groups, rest) = block.offsets.as_chunks::<GROUP>();
    let mut masks = [0; BLOCK / GROUP];
    mark(groups, first as u32, own.len() as u32, &mut masks);
    for ((offsets, terms), mut mask) in groups.iter().zip(block.terms.as_chunks::<GROUP>().0).zip(masks) {
        while mask != 0 {
            let at = mask.trailing_zeros() as usize % GROUP;
            own[offsets[at] as usize - first] += terms[at];
            mask &= mask - 1;
        }
    }
    add(own, first, rest.iter().copied().zip(block.terms[groups.len() * GROUP..].iter().copied()));
}

vectorized! {
    fn mark(groups: &[[u32; GROUP]], first: u32, count: u32, masks: &mut [u64]) {
        for (offsets, mask) in groups.iter().zip(masks) {
            *mask = (0..GROUP).fold(0, |mask, at| mask | u64::from(offsets[at].wrapping_sub(first) < count) << at);
        }
    }
}

fn deal_and_add<T: Pod + AddAssign + Send + Sync>(array: &mut [T], blocks: &[Block<T>], cycles: u64, workers: Workers) {
    let threads = workers.threads_for(cycles);
    let shift = (array.len() / (2 * threads)).max(1).ilog2();
    let owners = array.len().div_ceil(1 << shift);
    let mut shares = Vec::from_iter(blocks.chunks(blocks.len().div_ceil(threads)).map(|share| (share, None)));
    workers.for_each(&mut shares, cycles, |(share, dealt)| *dealt = Some(Dealt::new(share, shift, owners)));
    let mut stretches = Vec::from_iter(array.chunks_mut(1 << shift).enumerate());
    workers.for_each(&mut stretches, cycles, |(owner, own)| {
        for Dealt { entries, starts } in shares.iter().flat_map(|(_, dealt)| dealt) {
            add(own, *owner << shift, entries[starts[*owner] as usize..starts[*owner + 1] as usize].iter().copied());
        }
    });
}

impl<T: Pod> Dealt<T> {
    /// By a counting sort. What is left out goes to one more owner.
    fn new(blocks: &[Block<T>], shift: u32, owners: usize) -> Self {
        let (owner_of, mut starts) = (|offset: u32| owners.min((offset >> shift) as usize), vec![0u32; owners + 2]);
        blocks.iter().flat_map(|block| block.offsets).for_each(|offset| starts[owner_of(*offset) + 1] += 1);
        (1..starts.len()).for_each(|owner| starts[owner] += starts[owner - 1]);
        let (mut entries, mut ends) = (vec![(0, T::zeroed()); starts[owners + 1] as usize], starts.clone());
        for block in blocks {
            for (&offset, &term) in block.offsets.iter().zip(block.terms) {
                let end = &mut ends[owner_of(offset)];
                entries[*end as usize] = (offset, term);
                *end += 1;
            }
        }
        Self { entries, starts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use workers::{Projection, ThreadPool};

    #[test]
    fn any_number_of_workers_gives_a_plain_loops_bits() {
        let (elements, count) = (10_007, 300_001u32);
        let scrambled = |at: u32| at.wrapping_mul(0x9e37_79b1) >> 8;
        let orders: [&dyn Fn(u32) -> i32; 3] =
            [&|at| (at / 30) as i32, &|at| (scrambled(at) % 10_100) as i32 - 93, &|at| if at < 9000 { -1 } else { 5 }];
        let terms = Vec::from_iter((0..count).map(|at| scrambled(at) as f32 / 7.0 - 1e6));
        let (pool, many) = (ThreadPool::new(3), Projection::new(64));
        for order in orders {
            let (offsets, mut expected) = (Vec::from_iter((0..count).map(order)), vec![1f32; elements]);
            offsets
                .iter()
                .zip(&terms)
                .filter(|(at, _)| **at >= 0)
                .for_each(|(at, term)| expected[*at as usize] += term);
            for workers in [Workers::Alone, Workers::Pool(&pool), Workers::Projected(&many)] {
                let mut found = vec![1f32; elements];
                scatter(&mut found, cast_slice(&offsets), &terms, workers);
                assert_eq!(found, expected);
            }
        }
    }
}
