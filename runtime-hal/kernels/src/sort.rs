//! Stable sorts by several keys, and the first few of such a sort.

use crate::tensor::{Operand, Output, with_bytes_of, with_type};
use manifest::{ElementType, SortKey};
use std::cmp::Ordering;
use workers::Workers;

/// For one element: to rank it, to find its bucket, and to sort it there.
const RANKING_CYCLES: u64 = 2;
const DEALING_CYCLES: u64 = 10;
const SORTING_CYCLES: u64 = 40;
const SHORTEST_BUCKET: usize = 2048;
const SAMPLES_FOR_A_BUCKET: usize = 64;
const BUCKETS_FOR_A_THREAD: usize = 4;

/// The elements along the sorted axis, at one position of all other axes.
#[derive(Clone, Copy)]
struct Line {
    block: usize,
    lane: usize,
    lanes: usize,
}

impl Line {
    fn offset(self, position: usize, length: usize) -> usize {
        (self.block * length + position) * self.lanes + self.lane
    }
}

/// The first key's rank and then the position, so that there are no ties, and an unstable sort is stable.
trait Entry: Copy + Ord + Send + Sync {
    fn new(rank: u64, position: usize) -> Self;
    fn rank(self) -> u64;
    fn position(self) -> usize;
}

macro_rules! entry {
    ($whole:ty, $half:ty) => {
        impl Entry for $whole {
            fn new(rank: u64, position: usize) -> Self {
                Self::from(rank as $half) << <$half>::BITS | position as Self
            }

            fn rank(self) -> u64 {
                (self >> <$half>::BITS) as u64
            }

            fn position(self) -> usize {
                self as $half as usize
            }
        }
    };
}

entry!(u64, u32);
entry!(u128, u64);

pub fn sort(orders: &[SortKey], operands: &[Operand], results: &mut [Output], workers: Workers) {
    if operands[0].element.bytes() <= size_of::<u32>() && u32::try_from(operands[0].shape[1]).is_ok() {
        sort_lines::<u64>(orders, operands, results, workers)
    } else {
        sort_lines::<u128>(orders, operands, results, workers)
    }
}

fn sort_lines<E: Entry>(orders: &[SortKey], operands: &[Operand], results: &mut [Output], workers: Workers) {
    let ((keys, values), shape) = (operands.split_at(orders.len()), operands[0].shape);
    let (length, kept, lanes) = (shape[1], results[0].shape[1], shape[2..].iter().product());
    let (mut ranks, mut entries) = (Vec::from_iter(keys.iter().map(|_| vec![0; length])), Vec::new());
    for line in (0..shape[0]).flat_map(|block| (0..lanes).map(move |lane| Line { block, lane, lanes })) {
        for ((key, order), ranks) in keys.iter().zip(orders).zip(&mut ranks) {
            workers
                .share_rows(ranks, 1, RANKING_CYCLES * length as u64, |first, run| rank(key, *order, line, first, run));
        }
        let later_keys = |entry: E| ranks[1..].iter().map(move |ranks| ranks[entry.position()]);
        let by_all_keys =
            |a: &E, b: &E| a.rank().cmp(&b.rank()).then_with(|| later_keys(*a).cmp(later_keys(*b))).then(a.cmp(b));
        let sorted = Sorted { values, line, kept };
        if keys.len() == 1 {
            sorted.find(&ranks[0], E::cmp, &mut entries, results, workers)
        } else {
            sorted.find(&ranks[0], by_all_keys, &mut entries, results, workers)
        }
    }
}

/// The first so many values of a line, in their order.
#[derive(Clone, Copy)]
struct Sorted<'a> {
    values: &'a [Operand<'a>],
    line: Line,
    kept: usize,
}

impl Sorted<'_> {
    fn find<E: Entry>(
        self,
        ranks: &[u64],
        compare: impl Fn(&E, &E) -> Ordering + Copy + Sync,
        entries: &mut Vec<E>,
        results: &mut [Output],
        workers: Workers,
    ) {
        let threads = workers.threads_for(SORTING_CYCLES * ranks.len() as u64).min(ranks.len() / SHORTEST_BUCKET);
        if threads > 1 {
            return self.find_by_samples(ranks, compare, threads, results, workers);
        }
        entries.clear();
        entries.extend(ranks.iter().enumerate().map(|(position, rank)| E::new(*rank, position)));
        sort_first(entries, self.kept, compare);
        for (source, result) in self.values.iter().zip(results) {
            self.gather(source, entries, self.rows_of(result));
        }
    }

    /// A sample sort: each thread deals a stretch of the line into buckets, which are then sorted side by side.
    fn find_by_samples<E: Entry>(
        self,
        ranks: &[u64],
        compare: impl Fn(&E, &E) -> Ordering + Copy + Sync,
        threads: usize,
        results: &mut [Output],
        workers: Workers,
    ) {
        let (length, entry) = (ranks.len(), |position: usize| E::new(ranks[position], position));
        let count = (BUCKETS_FOR_A_THREAD * threads).min(length / SHORTEST_BUCKET);
        let mut samples = Vec::from_iter(scattered(length, count * SAMPLES_FOR_A_BUCKET).map(entry));
        samples.sort_unstable_by(compare);
        let splitters = Vec::from_iter(samples.into_iter().step_by(SAMPLES_FOR_A_BUCKET).skip(1));

        let mut dealt = vec![Vec::new(); threads];
        workers.share_rows(&mut dealt, 1, DEALING_CYCLES * length as u64, |first, run| {
            for (stretch, buckets) in (first..).zip(run) {
                let mut entries =
                    Vec::from_iter((length * stretch / threads..length * (stretch + 1) / threads).map(entry));
                keep_first(&mut entries, self.kept, compare);
                *buckets = Vec::from_iter((0..count).map(|_| Vec::with_capacity(3 * entries.len() / (2 * count))));
                for entry in entries {
                    buckets[splitters.partition_point(|it| compare(it, &entry).is_lt())].push(entry);
                }
            }
        });

        let (mut rows, mut left) = (Vec::from_iter(results.iter_mut().map(|it| self.rows_of(it))), self.kept);
        let mut buckets = Vec::new();
        for bucket in 0..count {
            let kept = left.min(dealt.iter().map(|stretch| stretch[bucket].len()).sum());
            let row_bytes = self.values.iter().map(|it| self.line.lanes * it.element.bytes());
            let own = rows.iter_mut().zip(row_bytes).filter_map(|(rest, bytes)| rest.split_off_mut(..kept * bytes));
            buckets.push((bucket, kept, Vec::from_iter(own)));
            left -= kept;
        }
        buckets.retain(|(_, kept, _)| *kept > 0);
        workers.for_each(&mut buckets, SORTING_CYCLES * self.kept as u64, |(bucket, kept, rows)| {
            let mut entries = Vec::from_iter(dealt.iter().map(|stretch| &stretch[*bucket][..])).concat();
            sort_first(&mut entries, *kept, compare);
            self.values.iter().zip(rows).for_each(|(source, rows)| self.gather(source, &entries, rows));
        });
        // Freeing them all would take one thread long.
        workers.for_each(&mut dealt, length as u64, Vec::clear);
    }

    /// Those that have the line's results.
    fn rows_of<'r>(self, result: &'r mut Output) -> &'r mut [u8] {
        let bytes = self.kept * self.line.lanes * result.element.bytes();
        &mut result.bytes[self.line.block * bytes..][..bytes]
    }

    /// Puts the value of each entry in a row of its own.
    fn gather<E: Entry>(self, source: &Operand, entries: &[E], rows: &mut [u8]) {
        with_bytes_of!(source.element, T => {
            let (values, rows) = (source.values::<T>(), bytemuck::cast_slice_mut::<u8, T>(rows));
            for (place, entry) in entries.iter().enumerate() {
                rows[place * self.line.lanes + self.line.lane] = values[self.line.offset(entry.position(), source.shape[1])];
            }
        })
    }
}

/// By the golden ratio, which falls in step with no period of the data.
fn scattered(length: usize, count: usize) -> impl Iterator<Item = usize> {
    const GOLDEN_FRACTION: u64 = 0x9e37_79b9_7f4a_7c15;
    let fractions = (0..count as u64).map(|index| u128::from(index.wrapping_mul(GOLDEN_FRACTION)));
    fractions.map(move |fraction| ((fraction * length as u128) >> u64::BITS) as usize)
}

/// In any order.
fn keep_first<E>(entries: &mut Vec<E>, count: usize, compare: impl Fn(&E, &E) -> Ordering) {
    if count < entries.len() {
        entries.select_nth_unstable_by(count, compare);
        entries.truncate(count);
    }
}

fn sort_first<E>(entries: &mut Vec<E>, count: usize, compare: impl Fn(&E, &E) -> Ordering + Copy) {
    keep_first(entries, count, compare);
    entries.sort_unstable_by(compare);
}

/// Maps a line's keys, from position `first` on, to unsigned integers that ascend in the wanted order. The low half
/// alone does so for a key that would fit in it.
fn rank(key: &Operand, order: SortKey, line: Line, first: usize, ranks: &mut [u64]) {
    use ElementType::*;
    let (length, sign) = (key.shape[1], 1u64 << (8 * key.element.bytes() - 1));
    with_type!(key.element.bytes(), T => {
        let bits = key.values::<T>();
        (first..).zip(&mut *ranks).for_each(|(position, rank)| *rank = Into::<u64>::into(bits[line.offset(position, length)]))
    }; 1 => u8, 2 => u16, 4 => u32, 8 => u64);

    let mut rank_floats = |infinity: u64| {
        for rank in ranks.iter_mut() {
            let magnitude = *rank & !sign;
            *rank = match (order.total_order, *rank & sign != 0) {
                (false, _) if magnitude > infinity => u64::MAX,
                (false, true) => sign - magnitude,
                (true, true) => sign - 1 - magnitude,
                (_, false) => sign + magnitude,
            }
        }
    };
    match key.element {
        F16 => rank_floats(half::f16::INFINITY.to_bits().into()),
        BF16 => rank_floats(half::bf16::INFINITY.to_bits().into()),
        F32 => rank_floats(f32::INFINITY.to_bits().into()),
        F64 => rank_floats(f64::INFINITY.to_bits()),
        I8 | I16 | I32 | I64 => ranks.iter_mut().for_each(|rank| *rank ^= sign),
        Bool | U8 | U16 | U32 | U64 => {}
        other => panic!("{other} is no sort key"),
    }
    if order.descending {
        ranks.iter_mut().for_each(|rank| *rank = !*rank);
    }
}
