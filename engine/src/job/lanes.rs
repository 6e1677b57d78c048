//! Finds a lane for a call that a callback may be waiting for, and so must not be queued behind.

use crate::{
    failure::{Result, failure},
    values::position::{MAIN_LANE, QueuePosition},
};
use collectives::lock;
use std::{
    sync::Mutex,
    thread::{self, ThreadId},
};

/// Each has a thread for every rank, so this stops callbacks that start threads with callbacks without end.
const MOST_LANES: usize = 256;

#[derive(Default)]
pub struct Lanes {
    /// For each rank that is in a call with callbacks: that call, and the thread that made it.
    calling_back: Mutex<Vec<(QueuePosition, ThreadId)>>,
}

impl Lanes {
    /// Runs a rank's part in a call that has callbacks, which `caller` has made.
    pub fn call_back(&self, position: QueuePosition, caller: ThreadId, work: impl FnOnce()) {
        lock(&self.calling_back).push((position, caller));
        work();
        let mut calls = lock(&self.calling_back);
        let ours = calls.iter().position(|(other, _)| *other == position).expect("it was added");
        calls.swap_remove(ours);
    }

    /// The running calls that other threads have made, whose callbacks may have handed their work to this one.
    pub fn calls_that_may_wait_for_us(&self) -> Vec<QueuePosition> {
        let calls = lock(&self.calling_back);
        calls.iter().filter(|(_, caller)| *caller != thread::current().id()).map(|(position, _)| *position).collect()
    }

    /// The first beside the main lane in which nothing may be waiting for this thread, which is within `outer`.
    pub fn free(&self, outer: Option<QueuePosition>) -> Result<usize> {
        let calls = self.calls_that_may_wait_for_us();
        let is_free = |lane: &usize| {
            calls.iter().all(|call| call.lane() != *lane) && outer.is_none_or(|outer| !outer.blocks_lane(*lane))
        };
        let refusal = || failure(format!("at most {MOST_LANES} threads may be in calls with callbacks at once"));
        (MAIN_LANE + 1..MOST_LANES).find(is_free).ok_or_else(refusal)
    }
}
