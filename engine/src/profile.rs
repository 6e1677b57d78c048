//! Records what the ranks do, and writes it out.

// Each paragraph imports only from those above it.
pub mod report;

pub mod profiler;
