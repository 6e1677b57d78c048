//! A small layer over melior for rewriting in place. All unsafe access to IR is in here.

mod builder;
mod diagnostic;
mod op;
mod shaped;

pub use builder::{Builder, NewOp, Size};
pub use diagnostic::{Diagnostic, Result, source_position};
pub use op::{Block, Op, Value, ValueExt};
pub use shaped::Shaped;
