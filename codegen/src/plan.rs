//! Decides which values are stored, in which loops they are computed, and where they lie.

mod access;
mod layout;
mod steps;

mod estimates;
mod fusion;
mod interiors;
mod tiling;

mod buffers;
mod overlap;
mod schedule;

pub use estimates::{MOST_WEIGHT, weight};
pub use fusion::{Fusion, can_fuse};
pub use layout::{Address, Base, Home, Layout, Place};
pub use steps::{Body, Loop, Move, Nest, Part, Root, Step};
pub use tiling::{lane_positions, windows};

use crate::{
    analysis::{Overlap, Overwrites},
    graph::{BlockId, Graph},
    target::Target,
};
use std::collections::BTreeSet;

pub struct Plan {
    pub body: Body,
    pub layout: Layout,
}

/// `donated` are the positions of the arguments that callers give up.
pub fn plan(graph: &Graph, function: BlockId, donated: &BTreeSet<usize>, target: &Target, overlap: Overlap) -> Plan {
    let overwrites = Overwrites::of(graph, function);
    let mut body = schedule::schedule(graph, function, &fusion::Fusion::of(graph, function, &overwrites), target);
    overlap::overlap_collectives(graph, &mut body, &graph[function].yields, &overwrites, overlap);
    let layout = buffers::assign(graph, function, &mut body, &overwrites, donated);
    estimates::fill_in(graph, &mut body);
    Plan { body, layout }
}
