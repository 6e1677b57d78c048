//! Checks a graph and its plan, so that a bug in a pass is an error and not a wrong number.
//!
//! Each check takes time in proportion to the program, and works from the result of a pass, not from its reasoning.

mod fault;

mod bounds;
mod flight;
mod lifetimes;
mod nests;
mod types;

mod contents;
mod scopes;

#[cfg(test)]
mod tests;

pub use contents::verify_plan;
pub use fault::Fault;
pub use scopes::verify_graph;
