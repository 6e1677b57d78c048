//! A call's place in the queues, from which it follows what the call's callbacks can wait for.

use crate::failure::{Result, failure};
use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Of callbacks that call programs with callbacks.
const MOST_DEPTH: usize = 6;
/// A lane is an engine, with a queue and threads of its own. This one has the process's job.
pub const MAIN_LANE: usize = 0;

thread_local! {
    static CURRENT: Cell<Option<QueuePosition>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, PartialEq)]
pub struct QueuePosition {
    /// How many calls' callbacks it is within.
    depth: usize,
    /// Those calls, from the outermost, and then its own.
    places: [Place; MOST_DEPTH],
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Place {
    lane: usize,
    number: u64,
}

impl QueuePosition {
    /// Of the call that this thread is doing for a rank. What it asks of the engine then comes from a callback.
    pub fn current() -> Option<Self> {
        CURRENT.get()
    }

    /// After every call so far, for one that a callback of `outer` makes, if any.
    pub fn next(lane: usize, outer: Option<Self>) -> Result<Self> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let (depth, mut places) = outer.map_or(Default::default(), |outer| (outer.depth + 1, outer.places));
        let too_deep = || failure(format!("callbacks that call programs with callbacks may be {MOST_DEPTH} deep"));
        *places.get_mut(depth).ok_or_else(too_deep)? = Place { lane, number: CALLS.fetch_add(1, Relaxed) };
        Ok(Self { depth, places })
    }

    pub fn lane(&self) -> usize {
        self.places[self.depth].lane
    }

    /// Whether it, or a call that waits for it, is in `lane`.
    pub fn blocks_lane(&self, lane: usize) -> bool {
        self.places[..=self.depth].iter().any(|place| place.lane == lane)
    }

    /// Whether `other` may be unable to finish before this call has.
    pub fn holds_up(&self, other: &Self) -> bool {
        let theirs = other.places[other.depth];
        self.places[..=self.depth].iter().any(|ours| ours.lane == theirs.lane && ours.number <= theirs.number)
    }

    /// For work that has reached a rank's own thread.
    pub fn occupy(self, work: impl FnOnce()) {
        CURRENT.set(Some(self));
        work();
        CURRENT.set(None);
    }
}
