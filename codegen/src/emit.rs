//! Writes a planned function as LLVM IR.

mod writer;

mod conversion;
mod memory;

mod math;

mod gamma;
mod power;

mod arithmetic;

mod elements;

mod loops;

mod reductions;
mod updates;

mod nests;

mod library;

mod statements;

pub use library::Library;
pub use statements::{Form, emit_function};
