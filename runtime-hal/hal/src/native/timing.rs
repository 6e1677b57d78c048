//! Charges a call's time to the sites that it passes.

use crate::computations::{Cost, Log};
use manifest::native::{Site, Work};
use std::time::Instant;
use workers::{Projected, Workers};

pub struct Timing<'a> {
    log: &'a Log,
    workers: Workers<'a>,
    /// The outermost loop's site, when it began, and how much of its cost belongs to other sites.
    open_loop: Option<(usize, Moment, Cost)>,
}

#[derive(Clone, Copy)]
pub struct Moment(Instant, Projected);

impl<'a> Timing<'a> {
    pub fn new(log: &'a Log, workers: Workers<'a>) -> Self {
        Self { log, workers, open_loop: None }
    }

    pub fn now(&self) -> Moment {
        Moment(Instant::now(), self.workers.projected())
    }

    fn cost_since(&self, Moment(instant, projected): Moment) -> Cost {
        Cost { time: instant.elapsed(), projected: self.workers.projected() - projected }
    }

    /// For a site whose work began at `start`, and has just ended.
    pub fn charge(&mut self, sites: &[Site], number: usize, start: Moment) {
        let cost = self.cost_since(start);
        match (&sites[number].work, self.open_loop) {
            (Work::Enter, _) => self.open_loop = Some((number, start, Cost::default())),
            (Work::Leave, Some((entry, start, elsewhere))) => {
                self.record(sites, entry, start, self.cost_since(start) - elsewhere);
                self.open_loop = None;
            }
            (Work::Poll, _) | (Work::Copy { .. } | Work::Restore { .. }, Some(_)) => {}
            _ => {
                self.open_loop.iter_mut().for_each(|(_, _, elsewhere)| *elsewhere = *elsewhere + cost);
                self.record(sites, number, start, cost);
            }
        }
    }

    pub fn charge_argument_copy(&self, start: Moment) {
        let index = self.log.index_of([1, 0], || ("copy of an argument".into(), None));
        self.log.record(index, start.0, self.cost_since(start));
    }

    fn record(&self, sites: &[Site], number: usize, start: Moment, cost: Cost) {
        let Site { work, location } = &sites[number];
        let name = match work {
            Work::Enter => "loop".into(),
            Work::Nest { name, .. } | Work::Foreign { name, .. } => name.clone(),
            Work::Kernel(call) => call.kernel.name(),
            Work::Tiles(tiles) => format!("tiles_{}x{}", tiles.count(), tiles.size),
            Work::Copy { .. } | Work::Restore { .. } => "copy".into(),
            _ => return,
        };
        let line = || location.rsplit_once(':').map(|(line, _)| line.into());
        self.log.record(self.log.index_of([0, number], || (name, line())), start.0, cost);
    }
}
