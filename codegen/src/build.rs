//! Adds to a graph, and simplifies as it goes. Each file has the methods for some ops.

mod scopes;
mod selections;

mod arithmetic;
mod control;
mod shapes;

mod interiors;

mod folds;

mod any_op;

pub use scopes::Builder;
