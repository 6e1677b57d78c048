//! Whether this process is working outside its ranks' threads, so that its peers wait for it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

static COMPILES: AtomicUsize = AtomicUsize::new(0);
static CALLS: AtomicU64 = AtomicU64::new(0);

/// The process counts as compiling while this lasts.
pub struct Compiling(());

impl Compiling {
    pub fn begin() -> Self {
        COMPILES.fetch_add(1, Relaxed);
        Self(())
    }

    pub(crate) fn is_under_way() -> bool {
        COMPILES.load(Relaxed) > 0
    }
}

impl Drop for Compiling {
    fn drop(&mut self) {
        COMPILES.fetch_sub(1, Relaxed);
    }
}

/// Gives a call its number, from 1. Most calls are too short for the monitor to see them running.
pub fn count_call() -> u64 {
    CALLS.fetch_add(1, Relaxed) + 1
}

pub(crate) fn calls_so_far() -> u64 {
    CALLS.load(Relaxed)
}
