//! Facts about a function, which passes and the planner both ask for.

mod overlap;
mod overwrites;
mod ranges;
mod scatters;
mod trips;

pub use overlap::{Overlap, bytes_exchanged, cap_for, reorderable};
pub use overwrites::Overwrites;
pub use ranges::Ranges;
pub use scatters::as_scatter_sum;
pub use trips::{Counter, GUESSED_TRIPS, counter_of, trip_count};
