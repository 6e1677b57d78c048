//! Runs in turn the pieces that were cut for many workers, and works out what those would have saved.
//!
//! It leaves out memory bandwidth and the time to wake them, so the gain that it gives is an upper bound.

use serde::{Deserialize, Serialize};
use std::{
    cell::Cell,
    cmp::Reverse,
    collections::BinaryHeap,
    ops::{Add, Sub},
    time::{Duration, Instant},
};

pub struct Projection {
    pub(crate) workers: usize,
    so_far: Cell<Projected>,
}

/// What the workers would have made of some ops.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Projected {
    pub time_saved: Duration,
    /// By the compiler's estimates, which no clock disturbs: the cycles in all, and those of the busiest workers.
    pub work: f64,
    pub span: f64,
}

impl Projection {
    pub fn new(workers: usize) -> Self {
        Self { workers, so_far: Cell::default() }
    }

    pub fn so_far(&self) -> Projected {
        self.so_far.get()
    }

    /// Each piece is charged to the worker that is free first.
    pub(crate) fn run(&self, pieces: usize, cycles: u64, work: &dyn Fn(usize)) {
        let (mut clocks, start) =
            (BinaryHeap::from(vec![Reverse(Duration::ZERO); self.workers.min(pieces)]), Instant::now());
        for piece in 0..pieces {
            let began = Instant::now();
            work(piece);
            clocks.peek_mut().expect("there is a worker").0 += began.elapsed();
        }
        let busiest = clocks.into_iter().map(|Reverse(clock)| clock).max().unwrap_or_default();
        let span = cycles as f64 * pieces.div_ceil(self.workers) as f64 / pieces as f64;
        self.so_far.set(self.so_far() + Projected { time_saved: start.elapsed() - busiest, work: cycles as f64, span });
    }
}

impl Add for Projected {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            time_saved: self.time_saved + other.time_saved,
            work: self.work + other.work,
            span: self.span + other.span,
        }
    }
}

impl Sub for Projected {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            time_saved: self.time_saved - other.time_saved,
            work: self.work - other.work,
            span: self.span - other.span,
        }
    }
}
