//! A compiled program, apart from any job.

// Each paragraph imports only from those above it.
pub mod call;
pub mod compiled;

pub mod callbacks;
