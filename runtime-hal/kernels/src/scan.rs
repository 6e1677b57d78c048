//! Running sums, products, minima and maxima.

use crate::{
    number::{Number, with_combiner, with_number},
    strips::strips,
    tensor::{Operand, Output},
};
use manifest::{Combiner, ElementType};
use products::CompensatedSum;
use workers::Workers;

/// For one element.
const CYCLES: u64 = 3;
/// A sum of doubles has no wider type, so only this many terms are added one after another.
const TERMS_IN_A_BLOCK: usize = 128;
/// A long line is scanned in stretches of at least so many elements, each from the total of those before it.
const SHORTEST_STRETCH: usize = 4096;
const MOST_STRETCHES: usize = 512;
const FEWEST_LANES_IN_A_STRIP: usize = 16;

/// A fold that is under way. It has taken one element at least.
trait Running<W>: Copy {
    fn start(first: W) -> Self;
    /// Gives the total so far.
    fn take(&mut self, value: W, combine: impl Fn(W, W) -> W) -> W;
}

#[derive(Clone, Copy)]
struct Plain<W>(W);

#[derive(Clone, Copy)]
struct Compensated {
    sum: CompensatedSum,
    terms: usize,
}

impl<W: Copy> Running<W> for Plain<W> {
    fn start(first: W) -> Self {
        Self(first)
    }

    fn take(&mut self, value: W, combine: impl Fn(W, W) -> W) -> W {
        self.0 = combine(self.0, value);
        self.0
    }
}

impl Running<f64> for Compensated {
    fn start(first: f64) -> Self {
        let mut sum = CompensatedSum::default();
        sum.add(first);
        Self { sum, terms: 1 }
    }

    fn take(&mut self, value: f64, _: impl Fn(f64, f64) -> f64) -> f64 {
        let total = self.sum.add(value);
        self.terms += 1;
        if self.terms.is_multiple_of(TERMS_IN_A_BLOCK) {
            self.sum.end_block();
        }
        total
    }
}

/// Along the middle axis of `[_, length, lanes]`.
#[derive(Clone, Copy)]
struct Scan {
    length: usize,
    lanes: usize,
    reverse: bool,
    /// The length of a line's stretches.
    stretch: usize,
}

pub fn scan(combiner: Combiner, reverse: bool, operand: &Operand, result: &mut Output, workers: Workers) {
    let (length, lanes) = (operand.shape[1], operand.shape[2..].iter().product());
    // A stretch's own product could overflow where the running one does not.
    let stretch =
        if combiner == Combiner::Multiply { length } else { SHORTEST_STRETCH.max(length.div_ceil(MOST_STRETCHES)) };
    let scan = Scan { length, lanes, reverse, stretch };
    let is_double = matches!(operand.element, ElementType::F64 | ElementType::Complex128);
    if is_double && combiner == Combiner::Add && length > TERMS_IN_A_BLOCK {
        let scan = Scan { lanes: lanes * operand.element.bytes() / size_of::<f64>(), ..scan };
        return scan.run::<f64, Compensated>(operand.values(), result.values(), Number::add, workers);
    }
    with_number!(operand.element, T => with_combiner!(combiner, combine: <T as Number>::Wide => {
        scan.run::<T, Plain<_>>(operand.values(), result.values(), combine, workers)
    }))
}

impl Scan {
    fn run<T: Number, R: Running<T::Wide>>(
        self,
        source: &[T],
        target: &mut [T],
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy + Sync,
        workers: Workers,
    ) {
        let (Self { length, lanes, .. }, cycles) = (self, CYCLES * source.len() as u64);
        if lanes == 1 && length <= self.stretch {
            workers.share_rows(target, length, cycles, |first, lines| {
                for (source, target) in
                    source[first * length..].chunks_exact(length).zip(lines.chunks_exact_mut(length))
                {
                    self.fold::<T, R>(source, combine, |at, total| target[at] = T::narrow(total));
                }
            })
        } else if lanes == 1 {
            for (source, target) in source.chunks_exact(length).zip(target.chunks_exact_mut(length)) {
                self.line::<T, R>(source, target, combine, workers);
            }
        } else if source.len() >= workers.threads_for(cycles) * length * lanes {
            workers.share_rows(target, length * lanes, cycles, |first, blocks| {
                let (sources, mut totals) = (source[first * length * lanes..].chunks(length * lanes), Vec::<R>::new());
                for (source, target) in sources.zip(blocks.chunks_mut(length * lanes)) {
                    self.rows(source.chunks(lanes).zip(target.chunks_mut(lanes)), &mut totals, combine);
                }
            })
        } else {
            let width = lanes.div_ceil(workers.threads_for(cycles)).next_multiple_of(FEWEST_LANES_IN_A_STRIP);
            workers.for_each(&mut strips(target, [length, lanes], width), cycles, |strip| {
                let offset = strip.offset;
                let rows = strip.rows().enumerate().map(|(at, row)| (&source[offset + at * lanes..][..row.len()], row));
                self.rows(rows, &mut Vec::<R>::new(), combine)
            })
        }
    }

    /// Each lane of the rows has a total of its own.
    fn rows<'a, T: Number, R: Running<T::Wide>>(
        self,
        mut rows: impl DoubleEndedIterator<Item = (&'a [T], &'a mut [T])>,
        totals: &mut Vec<R>,
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy,
    ) {
        let mut next = || if self.reverse { rows.next_back() } else { rows.next() };
        let Some((first, copy)) = next() else { return };
        copy.copy_from_slice(first);
        totals.clear();
        totals.extend(first.iter().map(|value| R::start(value.widen())));
        while let Some((row, folded)) = next() {
            for ((total, value), folded) in totals.iter_mut().zip(row).zip(folded) {
                *folded = T::narrow(total.take(value.widen(), combine));
            }
        }
    }

    /// Each stretch goes on from exactly where the last one ended, so that a sum of positive terms never falls.
    fn line<T: Number, R: Running<T::Wide>>(
        self,
        source: &[T],
        target: &mut [T],
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy + Sync,
        workers: Workers,
    ) {
        let cycles = CYCLES * source.len() as u64;
        let after = |before: Option<T::Wide>, own: T::Wide| before.map_or(own, |before| combine(before, own));
        let write = |source: &[T], target: &mut [T], before: Option<T::Wide>| {
            // The loops take a few cycles for an element, so they are kept free of branches and of checks of bounds.
            let target = &mut target[..source.len()];
            let own = match before {
                Some(it) => self.fold::<T, R>(source, combine, |at, own| target[at] = T::narrow(combine(it, own))),
                None => self.fold::<T, R>(source, combine, |at, own| target[at] = T::narrow(own)),
            };
            after(before, own)
        };
        let mut stretches = source.chunks(self.stretch).zip(target.chunks_mut(self.stretch));
        let stretches = std::iter::from_fn(|| if self.reverse { stretches.next_back() } else { stretches.next() });
        // Two passes would gain nothing on two threads.
        if workers.threads_for(cycles) <= 2 {
            stretches.fold(None, |before, (source, target)| Some(write(source, target, before)));
            return;
        }
        let mut stretches = Vec::from_iter(stretches.map(|(source, target)| (source, target, None)));
        workers.for_each(&mut stretches, cycles, |(source, _, total)| {
            *total = Some(self.fold::<T, R>(source, combine, |_, _| {}))
        });
        let mut before = None;
        for (_, _, total) in &mut stretches {
            (*total, before) = (before, total.map(|own| after(before, own)));
        }
        workers.for_each(&mut stretches, cycles, |(source, target, before)| _ = write(source, target, *before));
    }

    /// Tells `note` the total at each position, and gives the last.
    #[inline]
    fn fold<T: Number, R: Running<T::Wide>>(
        self,
        source: &[T],
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy,
        mut note: impl FnMut(usize, T::Wide),
    ) -> T::Wide {
        let position = |step: usize| if self.reverse { source.len() - 1 - step } else { step };
        let mut total = source[position(0)].widen();
        let mut running = R::start(total);
        note(position(0), total);
        for at in (1..source.len()).map(position) {
            total = running.take(source[at].widen(), combine);
            note(at, total);
        }
        total
    }
}
