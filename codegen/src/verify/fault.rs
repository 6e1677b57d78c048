//! What a verifier has found.

use crate::{
    graph::{Graph, NodeId},
    print::op_name,
};
use std::fmt;

#[derive(Debug)]
pub struct Fault(String);

pub type Result<T = ()> = std::result::Result<T, Fault>;

pub fn require(holds: bool, otherwise: &str) -> Result {
    if holds { Ok(()) } else { Err(Fault::new(otherwise)) }
}

impl Fault {
    pub fn new(what: &str) -> Self {
        Self(what.into())
    }

    /// Names the node, and its source line.
    pub(crate) fn at(self, graph: &Graph, node: NodeId) -> Self {
        let location =
            graph.locations.get(graph[node].location).map(|it| &it.position).filter(|location| !location.is_empty());
        let line = location.map(|location| format!(" at {location}")).unwrap_or_default();
        Self(format!("{}, in the {}{line}", self.0, op_name(graph, &graph[node])))
    }

    pub(crate) fn after(self, stage: &str) -> Self {
        Self(format!("after '{stage}', {}", self.0))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
