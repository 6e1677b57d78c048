//! Stable sorts by several keys, and the first few of such a sort.

mod ranks;

mod radix;

use crate::{
    scratch::Scratch,
    tensor::{Operand, Output, with_bytes_of},
};
use cpu::vectorized;
use manifest::SortKey;
use radix::Buckets;
use ranks::{Entry, Key, Word, rank_of, rank_run, with_bits_of};
use std::ops::Range;
use workers::Workers;

/// For one element: to rank it, to find its bucket, and to sort it there.
const RANKING_CYCLES: u64 = 1;
const DEALING_CYCLES: u64 = 10;
const SORTING_CYCLES: u64 = 20;
/// A longer line is read in stretches of this length, side by side.
const STRETCH: usize = 1 << 14;
const SHORTEST_BUCKET: usize = 1 << 12;
const MOST_BUCKETS: usize = 512;
const SAMPLES_FOR_A_BUCKET: usize = 32;
const RANKS_AT_ONCE: usize = 256;
/// If no more than one element in so many is kept, the others are passed over unsorted.
const FEWEST_ELEMENTS_FOR_ONE_KEPT: usize = 12;
const MOST_SELECTED: usize = 4096;

pub fn sort(orders: &[SortKey], operands: &[Operand], results: &mut [Output], workers: Workers) {
    let is_narrow = operands[..orders.len()].iter().all(|key| key.element.bytes() <= size_of::<u32>());
    if operands[0].shape[2..].iter().product::<usize>() > 1 {
        sort_lanes(orders, operands, results, workers)
    } else if is_narrow && u32::try_from(operands[0].shape[1]).is_ok() {
        sort_lines::<u32>(orders, operands, results, workers)
    } else {
        sort_lines::<u64>(orders, operands, results, workers)
    }
}

/// Along an axis that is not the last, by way of copies. The compiler transposes what has a static shape.
fn sort_lanes(orders: &[SortKey], operands: &[Operand], results: &mut [Output], workers: Workers) {
    let lanes = operands[0].shape[2..].iter().product::<usize>();
    let room = |bytes: usize| vec![0u128; (bytes / lanes).div_ceil(size_of::<u128>())];
    let mut given = Vec::from_iter(operands.iter().map(|it| room(it.bytes.len())));
    let mut made = Vec::from_iter(results.iter().map(|it| room(it.bytes.len())));
    for lane in 0..lanes {
        let lines = Vec::from_iter(operands.iter().zip(&mut given).map(|(whole, own)| {
            let (size, bytes) =
                (whole.element.bytes(), &mut bytemuck::cast_slice_mut(own)[..whole.bytes.len() / lanes]);
            let elements = whole.bytes.chunks(size).skip(lane).step_by(lanes);
            bytes.chunks_mut(size).zip(elements).for_each(|(to, from)| to.copy_from_slice(from));
            Operand { element: whole.element, shape: &whole.shape[..2], bytes }
        }));
        let mut sorted = Vec::from_iter(results.iter().zip(&mut made).map(|(whole, own)| {
            let bytes = &mut bytemuck::cast_slice_mut(own)[..whole.bytes.len() / lanes];
            Output { element: whole.element, shape: &whole.shape[..2], bytes }
        }));
        sort(orders, &lines, &mut sorted, workers);
        for (whole, own) in results.iter_mut().zip(&sorted) {
            let elements = whole.bytes.chunks_mut(own.element.bytes()).skip(lane).step_by(lanes);
            elements.zip(own.bytes.chunks(own.element.bytes())).for_each(|(to, from)| to.copy_from_slice(from));
        }
    }
}

fn sort_lines<W: Word>(orders: &[SortKey], operands: &[Operand], results: &mut [Output], workers: Workers) {
    let (keys, values) = operands.split_at(orders.len());
    let keys = &Vec::from_iter(keys.iter().zip(orders).map(|(key, order)| Key::<W>::new(key, *order)));
    let (length, kept) = (operands[0].shape[1], results[0].shape[1]);
    let selects = keys.len() == 1 && kept <= MOST_SELECTED && kept * FEWEST_ELEMENTS_FOR_ONE_KEPT <= length;
    let carries_value = !selects && keys.len() == 1 && matches!(values, [it] if it.element.bytes() <= size_of::<W>());
    let (mut room, mut rests) = (Room::default(), Vec::from_iter(results.iter_mut().map(|it| &mut *it.bytes)));
    for start in (0..operands[0].shape[0]).map(|line| line * length) {
        let line = Line { keys, values, start, length, kept, carries_value };
        if selects {
            line.select(&mut room, workers);
        } else if length <= STRETCH {
            line.read(0..length, &mut room);
        } else {
            line.sort_in_buckets(&mut rests, workers);
            continue;
        }
        line.finish(&mut room, kept, &mut rests);
    }
}

/// What a thread uses again and again.
struct Room<W> {
    entries: Vec<Entry<W>>,
    spare: Vec<Entry<W>>,
    ranks: Vec<W>,
}

impl<W> Default for Room<W> {
    fn default() -> Self {
        Self { entries: Vec::new(), spare: Vec::new(), ranks: Vec::new() }
    }
}

/// The elements along the sorted axis, at one position of all other axes.
#[derive(Clone, Copy)]
struct Line<'a, W> {
    keys: &'a [Key<'a, W>],
    values: &'a [Operand<'a>],
    /// In the operands.
    start: usize,
    length: usize,
    kept: usize,
    /// Whether the entries have the value in place of a position.
    carries_value: bool,
}

impl<W: Word> Line<'_, W> {
    /// Replaces the room's entries.
    fn read(self, positions: Range<usize>, Room { entries, ranks, .. }: &mut Room<W>) {
        ranks.resize(positions.len(), W::of(0));
        rank_run(self.keys[0], self.start + positions.start, ranks);
        entries.clear();
        if self.carries_value {
            with_bits_of!(self.values[0].element, T => {
                let values = &self.values[0].values::<T>()[self.start..][positions];
                entries.extend(ranks.iter().zip(values).map(|(rank, value)| [*rank, W::of(Into::<u64>::into(*value))]))
            })
        } else {
            entries.extend(ranks.iter().zip(positions).map(|(rank, position)| [*rank, W::of(position as u64)]))
        }
    }

    /// Sorts the room's entries, and moves the values of the first `kept` to the start of `rests`, which it advances.
    fn finish(self, Room { entries, spare, .. }: &mut Room<W>, kept: usize, rests: &mut [&mut [u8]]) {
        spare.resize(spare.len().max(entries.len()), [W::of(0); 2]);
        self.order(entries, spare, &self.keys[1..]);
        for (source, rest) in self.values.iter().zip(rests) {
            let bytes = rest.split_off_mut(..kept * source.element.bytes()).expect("the result has room");
            let payloads = entries.iter().map(|[_, payload]| payload.bits());
            if self.carries_value {
                with_bits_of!(source.element, T => {
                    bytemuck::cast_slice_mut(bytes).iter_mut().zip(payloads).for_each(|(to, bits): (&mut T, _)| *to = bits as T)
                })
            } else {
                with_bytes_of!(source.element, T => {
                    let line = &source.values::<T>()[self.start..];
                    bytemuck::cast_slice_mut(bytes).iter_mut().zip(payloads).for_each(|(to, at)| *to = line[at as usize])
                })
            }
        }
    }

    fn order(self, entries: &mut [Entry<W>], spare: &mut [Entry<W>], later_keys: &[Key<W>]) {
        radix::sort(entries, spare);
        let Some((key, later_keys)) = later_keys.split_first() else { return };
        for tied in entries.chunk_by_mut(|a, b| rank_of(a) == rank_of(b)).filter(|tied| tied.len() > 1) {
            tied.iter_mut().for_each(|[rank, position]| *rank = key.rank_at(self.start + position.bits() as usize));
            self.order(tied, spare, later_keys);
        }
    }

    /// A sample sort: each stretch of the line is dealt into buckets, which are then sorted side by side.
    fn sort_in_buckets(self, rests: &mut [&mut [u8]], workers: Workers) {
        let count = self.length.div_ceil(SHORTEST_BUCKET).min(MOST_BUCKETS);
        let samples = scattered(self.length, count * SAMPLES_FOR_A_BUCKET);
        let samples = Vec::from_iter(samples.map(|position| self.keys[0].rank_at(self.start + position).bits()));
        let (buckets, mut dealt) = (Buckets::from_samples(&samples, count), Scratch::new(self.length));

        let mut stretches = Vec::from_iter(dealt.chunks_mut(STRETCH).map(|entries| (entries, Vec::new())));
        workers.share_rows(&mut stretches, 1, DEALING_CYCLES * self.length as u64, |first, stretches| {
            let mut room = Room::default();
            for (start, (entries, bounds)) in (first * STRETCH..).step_by(STRETCH).zip(stretches) {
                self.read(start..start + entries.len(), &mut room);
                *bounds = buckets.deal(&room.entries, entries);
            }
        });

        let (mut shares, mut left) = (Vec::new(), self.kept);
        for bucket in 0..buckets.count {
            let pieces = Vec::from_iter(stretches.iter().map(|(it, bounds)| &it[bounds[bucket]..bounds[bucket + 1]]));
            let size = |pieces: &[&[Entry<W>]]| pieces.iter().map(|piece| piece.len()).sum::<usize>();
            // Equal keys are in order already, so their bucket can be divided.
            let mut ranks = pieces.iter().flat_map(|piece| piece.iter().map(rank_of));
            let is_in_order = self.keys.len() == 1
                && size(&pieces) > STRETCH
                && ranks.next().is_some_and(|first| ranks.all(|rank| rank == first));
            for pieces in pieces.chunks(if is_in_order { 1 } else { pieces.len() }) {
                let kept = size(pieces).min(left);
                let own =
                    rests.iter_mut().zip(self.values).map(|(rest, it)| rest.split_off_mut(..kept * it.element.bytes()));
                shares.extend((kept > 0).then(|| (pieces.to_vec(), kept, Vec::from_iter(own.flatten()))));
                left -= kept;
            }
        }
        workers.share_rows(&mut shares, 1, SORTING_CYCLES * self.kept as u64, |_, shares| {
            let mut room = Room::default();
            for (pieces, kept, rests) in shares {
                room.entries.clear();
                pieces.iter().for_each(|piece| room.entries.extend_from_slice(piece));
                self.finish(&mut room, *kept, rests);
            }
        });
    }

    /// Leaves the room some entries that include the first `kept`, with ties in their order.
    fn select(self, room: &mut Room<W>, workers: Workers) {
        let cycles = RANKING_CYCLES * self.length as u64;
        let count = workers.threads_for(cycles).min(self.length / STRETCH.max(self.kept));
        if count <= 1 {
            return keep_first(self, 0..self.length, &mut room.entries);
        }
        let mut found = vec![Vec::new(); count];
        workers.share_rows(&mut found, 1, cycles, |first, found| {
            for (part, entries) in (first..).zip(found) {
                keep_first(self, self.length * part / count..self.length * (part + 1) / count, entries);
            }
        });
        room.entries = found.concat();
    }
}

vectorized! {
    /// Replaces `entries` by the first few at these positions, in their order. The worst of those so far is a bound that
    /// few later ones pass.
    fn keep_first<W: Word>(line: Line<W>, positions: Range<usize>, entries: &mut Vec<Entry<W>>) {
        const LANES: usize = 16;
        let (mut ranks, mut bound) = ([W::of(0); RANKS_AT_ONCE], None);
        entries.clear();
        for start in positions.clone().step_by(RANKS_AT_ONCE) {
            let ranks = &mut ranks[..RANKS_AT_ONCE.min(positions.end - start)];
            rank_run(line.keys[0], line.start + start, ranks);
            for (first, ranks) in (start as u64..).step_by(LANES).zip(ranks.chunks(LANES)) {
                let passes = |rank: W| bound.is_none_or(|bound| rank < bound);
                if <&[W; LANES]>::try_from(ranks).is_ok_and(|all| !all.iter().fold(false, |any, it| any | passes(*it))) {
                    continue;
                }
                entries.extend((first..).zip(ranks).filter(|it| passes(*it.1)).map(|(at, rank)| [*rank, W::of(at)]));
                if entries.len() >= 2 * line.kept + LANES / 2 {
                    bound = Some(rank_of(entries.select_nth_unstable(line.kept - 1).1));
                    entries.truncate(line.kept);
                }
            }
        }
        entries.sort_unstable();
        entries.truncate(line.kept);
    }
}

/// By the golden ratio, which falls in step with no period of the data.
fn scattered(length: usize, count: usize) -> impl Iterator<Item = usize> {
    const GOLDEN_FRACTION: u64 = 0x9e37_79b9_7f4a_7c15;
    let fractions = (0..count as u64).map(|index| u128::from(index.wrapping_mul(GOLDEN_FRACTION)));
    fractions.map(move |fraction| ((fraction * length as u128) >> u64::BITS) as usize)
}
