//! The runtime's half of XLA's foreign function interface, so that a library's C++ or Rust kernel runs on a rank.
//!
//! Design decisions:
//!
//! - A handler is called on the rank's thread, on the program's own buffers. Only an operand that is not aligned as XLA
//!   would align it is copied.
//! - There is only the stage that executes. jaxlib keeps to itself the one that makes a handler's state.
//! - The tests are in Python, since they build their handlers against the header of each jaxlib.

// Each paragraph imports only from those above it.
mod sys;

mod attributes;
mod outcome;

mod catching;
mod services;

mod call;

pub use attributes::Attribute;
pub use call::{Call, Port};
pub use outcome::Error;
pub use services::Context;
