//! Facts about a function, which passes and the planner both ask for.

mod overwrites;
mod trips;

pub use overwrites::Overwrites;
pub use trips::{GUESSED_TRIPS, trip_count};
