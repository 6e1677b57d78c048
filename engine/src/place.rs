//! A call's place in the queues, from which it follows what the call's callbacks can wait for.

use crate::failure::{Result, failure};
use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Of callbacks that call programs with callbacks. Each level has threads of its own.
const MOST_DEPTH: usize = 6;

thread_local! {
    static CURRENT: Cell<Option<Place>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub struct Place {
    /// That of its engine, from 0.
    pub depth: usize,
    /// By depth, up to its own: the numbers of the calls that are waiting for it, and its own number.
    numbers: [u64; MOST_DEPTH],
}

impl Place {
    /// Of the call that this thread is doing for a rank. What it asks of the engine then comes from a callback.
    pub fn current() -> Option<Self> {
        CURRENT.get()
    }

    /// After every call so far, for one that a callback of `outer` makes, if any.
    pub fn next(outer: Option<Self>) -> Result<Self> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let (depth, mut numbers) = outer.map_or((0, [0; MOST_DEPTH]), |outer| (outer.depth + 1, outer.numbers));
        let too_deep = || failure(format!("callbacks that call programs with callbacks may be {MOST_DEPTH} deep"));
        *numbers.get_mut(depth).ok_or_else(too_deep)? = CALLS.fetch_add(1, Relaxed);
        Ok(Self { depth, numbers })
    }

    /// Whether `other` may be unable to finish before this call has.
    pub fn holds_up(&self, other: &Self) -> bool {
        other.depth <= self.depth && other.numbers[other.depth] >= self.numbers[other.depth]
    }

    /// For work that has reached a rank's own thread.
    pub fn occupy(self, work: impl FnOnce()) {
        CURRENT.set(Some(self));
        work();
        CURRENT.set(None);
    }
}
