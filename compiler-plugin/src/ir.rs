//! A small layer over melior for rewriting in place. All unsafe access to IR is in here.
//!
//! Handles are `Copy`, and borrow their [`Module`]. Whatever frees IR takes the module mutably, and
//! an op that is erased meanwhile is only set aside, so no handle can dangle.

mod attributes;
mod builder;
mod diagnostic;
mod element;
mod lift;
mod module;
mod op;
mod shaped;
mod sized;
mod tensor;

pub use builder::{Builder, NewOp, Size};
pub use diagnostic::{Diagnostic, LocationId, Result, restate_errors, source_position, users_position};
pub use element::{Element, Kind};
pub use module::{Module, Rewrite};
pub use op::{Block, Op, Region, Value, ValueExt};
pub use shaped::Shaped;
pub use sized::{SizedTensor, tensor_type};
pub use tensor::{Edges, Tensor};
