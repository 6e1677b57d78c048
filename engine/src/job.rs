//! The process's one job, and the order in which threads and processes use it.

// Each paragraph imports only from those above it.
pub mod lanes;
pub mod movable;
pub mod rank_lock;

pub mod queue;

pub mod engine;
pub mod intent;

pub mod access;
