//! Makes work that a collective can run beside, where a program has none. The plan then [overlaps](crate::plan) them.

mod pieces;
mod trips;

pub use pieces::cut_into_pieces;
pub use trips::shift_between_trips;
