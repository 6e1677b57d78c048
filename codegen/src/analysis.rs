//! Facts about a function, which passes and the planner both ask for.

mod overwrites;
mod ranges;
mod trips;

pub use overwrites::Overwrites;
pub use ranges::Ranges;
pub use trips::{GUESSED_TRIPS, trip_count};
