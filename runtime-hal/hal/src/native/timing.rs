//! Charges a call's time to the sites that it passes.

use super::descriptions::describe;
use crate::computations::{Computation, Cost, Log};
use manifest::native::{Site, Work};
use std::time::{Duration, Instant};
use workers::{Projected, Workers};

pub struct Timing<'a> {
    pub stopwatch: Stopwatch<'a>,
    workers: Workers<'a>,
    /// All that has gone to sites, and the time that it took to note that.
    charged: Cost,
    /// Each one's site and start, innermost last.
    open_loops: Vec<(usize, Moment)>,
}

/// What a call's timing has in common with that of its tiles.
#[derive(Clone, Copy)]
pub struct Stopwatch<'a> {
    pub log: &'a Log,
    pub is_first_call: bool,
    /// So many workers run tiles, of which one is timed.
    pub copies: u32,
}

#[derive(Clone, Copy)]
pub struct Moment {
    instant: Instant,
    help: Duration,
    projected: Projected,
    charged: Cost,
}

impl<'a> Timing<'a> {
    pub fn new(stopwatch: Stopwatch<'a>, workers: Workers<'a>) -> Self {
        Self { stopwatch, workers, charged: Cost::default(), open_loops: Vec::new() }
    }

    pub fn now(&self) -> Moment {
        let (help, projected) = (self.workers.help(), self.workers.projected());
        Moment { instant: Instant::now(), help, projected, charged: self.charged }
    }

    /// Less what has been charged meanwhile.
    fn cost_since(&self, start: Moment) -> Cost {
        let (time, end) = (start.instant.elapsed(), self.now());
        let help = end.help - start.help + time * (self.stopwatch.copies - 1);
        Cost { time, help, projected: end.projected - start.projected } - (self.charged - start.charged)
    }

    pub fn charged(&self) -> Cost {
        self.charged
    }

    /// What the timing of a site's tiles has charged is not the site's own.
    pub fn count_as_charged(&mut self, cost: Cost) {
        self.charged = self.charged + cost;
    }

    /// For a site whose work began at `start`, and has just ended.
    pub fn charge(&mut self, sites: &[Site], number: usize, start: Moment) {
        let (number, start) = match &sites[number].work {
            Work::Enter => return self.open_loops.push((number, start)),
            Work::Leave => self.open_loops.pop().expect("it was entered"),
            Work::Poll => return,
            Work::Copy { .. } | Work::Restore { .. } if !self.open_loops.is_empty() => return,
            _ => (number, start),
        };
        self.record([0, number], start, || describe(&sites[number]));
        self.count_as_charged(self.cost_since(start));
    }

    pub fn charge_argument_copy(&self, start: Moment) {
        self.record([1, 0], start, || Some(Computation::new("copy of an argument".into(), None)));
    }

    fn record(&self, key: [usize; 2], start: Moment, describe: impl FnOnce() -> Option<Computation>) {
        let (cost, Stopwatch { log, is_first_call, copies }) = (self.cost_since(start), self.stopwatch);
        if let Some(index) = log.index_of(key, describe) {
            log.record(index, start.instant, cost, is_first_call, copies);
        }
    }
}
