//! A graph and its plan as text, for people and for file tests. docs/codegen.md explains it.

mod names;

mod graph;
mod plan;

pub use graph::graph;
pub use names::op_name;
pub use plan::plan;
