//! Decides which values are stored, in which loops they are computed, and where they lie.

mod access;
mod steps;

mod fusion;
mod tiling;

mod buffers;
mod schedule;

pub use buffers::{Address, Layout};
pub use steps::{Base, Body, Loop, Move, Nest, Place, Root, Step};
pub use tiling::{lane_positions, windows};

use crate::{
    graph::{BlockId, Graph, Value},
    target::Target,
};
use std::collections::BTreeSet;

pub fn plan(graph: &Graph, function: BlockId, donated: &BTreeSet<usize>, target: &Target) -> (Body, Layout) {
    let mut body = schedule::schedule(graph, function, &fusion::Fusion::of(graph, function), target);
    let donated = Vec::<Value>::from_iter(donated.iter().map(|position| graph[function].parameters[*position]));
    let layout = buffers::assign(graph, function, &mut body, &donated);
    (body, layout)
}
