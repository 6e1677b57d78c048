//! How a module is loaded.

use crate::iree::Driver;
use std::num::{NonZeroU16, NonZeroUsize};

#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// By default, the module's rank count. If that is open: one rank for each process under a
    /// launcher, and otherwise the fewest that the module allows.
    pub ranks: Option<usize>,
    /// By default, `local-task` if each rank has more than one worker.
    pub driver: Option<Driver>,
    /// Each rank's worker threads on `local-task`. By default, one for each of its cores.
    pub workers: Option<NonZeroUsize>,
    /// Whether a profile can include the computations. That costs a little in each, so by default it cannot.
    pub times_computations: bool,
    /// Cuts native code's ops for so many workers, and runs the pieces in turn. A profile then projects their time.
    pub projected_workers: Option<NonZeroU16>,
}

impl SessionOptions {
    pub fn ranks(self, ranks: Option<usize>) -> Self {
        Self { ranks, ..self }
    }

    pub fn driver(self, driver: Option<Driver>) -> Self {
        Self { driver, ..self }
    }

    pub fn workers(self, workers: Option<NonZeroUsize>) -> Self {
        Self { workers, ..self }
    }

    pub fn projected_workers(self, projected_workers: Option<NonZeroU16>) -> Self {
        Self { projected_workers, ..self }
    }

    pub fn times_computations(self, times_computations: bool) -> Self {
        Self { times_computations, ..self }
    }
}
