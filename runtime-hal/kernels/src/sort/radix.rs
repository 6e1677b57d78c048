//! A stable radix sort of entries that fit the cache, and the dealing of more into buckets that do.

use super::ranks::{Entry, Word, rank_of};
use cpu::vectorized;

const MOST_ENTRIES_COMPARED: usize = 48;
const MOST_BITS_IN_A_DIGIT: u32 = 11;
const MOST_BITS_IN_A_PREFIX: u32 = 16;

/// The leading bits of the ranks in some range.
#[derive(Clone, Copy)]
struct Prefix {
    least: u64,
    shift: u32,
}

impl Prefix {
    /// `None` if all ranks are equal.
    #[inline(always)]
    fn of(ranks: impl Iterator<Item = u64>, bits: u32) -> Option<Self> {
        let (least, greatest) = ranks.fold((u64::MAX, 0), |(least, greatest), it| (least.min(it), greatest.max(it)));
        let width = greatest.checked_sub(least)?.checked_ilog2()? + 1;
        Some(Self { least, shift: width.saturating_sub(bits) })
    }

    /// Of a rank in the range.
    #[inline(always)]
    fn at(self, rank: u64) -> usize {
        ((rank - self.least) >> self.shift) as usize
    }
}

/// Turns counts into where each class starts.
#[inline(always)]
fn accumulate(counts: &mut [usize]) {
    counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
}

/// Leaves `starts` at the ends.
#[inline(always)]
fn distribute<W: Word>(from: &[Entry<W>], to: &mut [Entry<W>], starts: &mut [usize], class: impl Fn(u64) -> usize) {
    for entry in from {
        let next = &mut starts[class(rank_of(entry).bits())];
        to[*next] = *entry;
        *next += 1;
    }
}

/// `spare` is at least as long.
#[inline]
pub fn sort<W: Word>(entries: &mut [Entry<W>], spare: &mut [Entry<W>]) {
    if entries.len() <= MOST_ENTRIES_COMPARED {
        sort_by_counting(entries, spare)
    } else {
        sort_by_digits(entries, spare)
    }
}

vectorized! {
    /// Each entry goes after as many as precede it. That has no branch to mispredict.
    fn sort_by_counting<W: Word>(entries: &mut [Entry<W>], spare: &mut [Entry<W>]) {
        const LANES: usize = 8;
        let given = &mut spare[..entries.len()];
        given.copy_from_slice(entries);
        for (first, own) in (0..).step_by(LANES).zip(given.chunks(LANES)) {
            let ranks: [W; LANES] = std::array::from_fn(|lane| rank_of(&own[lane.min(own.len() - 1)]));
            let (positions, mut places): ([W; LANES], _) = (std::array::from_fn(|lane| W::of(first + lane as u64)), [W::of(0); LANES]);
            for (position, &[rank, _]) in (0..).map(W::of).zip(&*given) {
                for lane in 0..LANES {
                    let precedes = (rank < ranks[lane]) | ((rank == ranks[lane]) & (position < positions[lane]));
                    places[lane] = places[lane] + W::of(precedes.into());
                }
            }
            own.iter().zip(places).for_each(|(entry, place)| entries[place.bits() as usize] = *entry);
        }
    }
}

vectorized! {
    /// Two digits tell most entries apart. Those that they do not are sorted again.
    fn sort_by_digits<W: Word>(entries: &mut [Entry<W>], spare: &mut [Entry<W>]) {
        let (bits, spare) = ((entries.len().ilog2() + 2).min(MOST_BITS_IN_A_DIGIT), &mut spare[..entries.len()]);
        let Some(prefix) = Prefix::of(entries.iter().map(|it| rank_of(it).bits()), 2 * bits) else { return };
        let (low, high) = (|rank| prefix.at(rank) & ((1 << bits) - 1), |rank| prefix.at(rank) >> bits);
        let mut counts = vec![0; 2 << bits];
        let (lows, highs) = counts.split_at_mut(1 << bits);
        for [rank, _] in &*entries {
            lows[low(rank.bits())] += 1;
            highs[high(rank.bits())] += 1;
        }
        accumulate(lows);
        accumulate(highs);
        distribute(entries, spare, lows, low);
        distribute(spare, entries, highs, high);

        let mut next = if prefix.shift > 0 { 1 } else { entries.len() };
        while next < entries.len() {
            if rank_of(&entries[next - 1]) > rank_of(&entries[next]) {
                let shared = prefix.at(rank_of(&entries[next]).bits());
                let is_tied = |it: &&Entry<W>| prefix.at(rank_of(it).bits()) == shared;
                let first = next - entries[..next].iter().rev().take_while(is_tied).count();
                next += entries[next..].iter().take_while(is_tied).count();
                sort(&mut entries[first..next], spare);
            }
            next += 1;
        }
    }
}

/// Ranges of ranks, with about as many entries in each.
pub struct Buckets {
    prefix: Prefix,
    by_prefix: Vec<u16>,
    pub count: usize,
}

impl Buckets {
    /// `count` must fit 16 bits.
    pub fn from_samples(samples: &[u64], count: usize) -> Self {
        let bits = (samples.len().ilog2() + 4).min(MOST_BITS_IN_A_PREFIX);
        let prefix = Prefix::of(samples.iter().copied(), bits).unwrap_or(Prefix { least: samples[0], shift: 0 });
        let mut before = vec![0; 1 << bits];
        samples.iter().for_each(|rank| before[prefix.at(*rank)] += 1);
        accumulate(&mut before);
        let share = (count as f32 - 0.5) / samples.len() as f32;
        Self { prefix, by_prefix: before.into_iter().map(|it| (it as f32 * share) as u16).collect(), count }
    }

    /// Orders the entries by bucket, and gives where each bucket starts, and the last ends.
    pub fn deal<W: Word>(&self, from: &[Entry<W>], to: &mut [Entry<W>]) -> Vec<usize> {
        let (prefix, table) = (self.prefix, &self.by_prefix[..]);
        let bucket = |rank: u64| usize::from(table[prefix.at(rank.max(prefix.least)).min(table.len() - 1)]);
        let mut bounds = vec![0; self.count + 1];
        let starts = &mut bounds[1..];
        from.iter().for_each(|entry| starts[bucket(rank_of(entry).bits())] += 1);
        accumulate(starts);
        distribute(from, to, starts, bucket);
        bounds
    }
}
