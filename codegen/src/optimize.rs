//! Passes on the whole of one function.

mod divergence;
mod liveness;
mod order;
mod trips;

pub mod combine;

mod rebuild;

pub use trips::trip_count;

use crate::{build::Builder, graph::BlockId};
use liveness::Liveness;
use manifest::Manifest;
use rebuild::{Options, rebuild};

pub fn optimize(builder: &mut Builder, mut function: BlockId, manifest: &Manifest) -> BlockId {
    // Ranks that take one path drop and combine the same collectives. Others must meet as the program says.
    let is_pinned = divergence::ranks_can_diverge(builder, function, manifest);
    // The first pass makes constants of what loops only pass on, so that the second can count their trips.
    for is_last in [false, false, true] {
        let (liveness, mut sets) = (Liveness::of(builder, function, is_pinned), combine::Sets::default());
        if is_last && !is_pinned {
            combine::find_sets(&mut builder.graph, function, &liveness, &mut sets);
        }
        function = rebuild(builder, function, &liveness, Options { manifest, sets: &sets, contracts: is_last });
    }
    Liveness::of(builder, function, is_pinned).sweep(&mut builder.graph, function);
    order::put_readers_first(&mut builder.graph, function);
    function
}
