//! Passes on the whole of one function.

mod liveness;
mod planes;

mod contract;
mod order;
mod rebuild;

mod scatters;

use crate::{build::Builder, graph::BlockId, target::Target};

pub struct Pass {
    pub name: &'static str,
    /// Gives the function, which may be a new block.
    pub run: fn(&mut Builder, BlockId, &Target) -> BlockId,
}

/// These come before batches are cut into tiles.
pub const EARLY: [Pass; 5] = [
    // It also makes constants of what loops only pass on.
    Pass { name: "simplify", run: rebuild::rebuild },
    // With those constants, it can count more loops' trips, and unroll the short ones.
    Pass { name: "simplify-again", run: rebuild::rebuild },
    // It would hide from those what a loop only passes on.
    Pass { name: "planes", run: rebuild::rebuild_in_planes },
    // Now it is known which products have only one user.
    Pass { name: "contract", run: contract::contract },
    // The planner makes a step of whatever is left.
    Pass { name: "sweep", run: liveness::sweep },
];

/// For a function whose collectives have been moved between trips, or cut into pieces.
pub const AFTER_SHIFTS: [Pass; 2] =
    [Pass { name: "simplify-shifted", run: rebuild::rebuild }, Pass { name: "sweep-shifted", run: liveness::sweep }];
pub const AFTER_PIECES: [Pass; 2] =
    [Pass { name: "simplify-pieces", run: rebuild::rebuild }, Pass { name: "sweep-pieces", run: liveness::sweep }];

/// For a function that has been cut into tiles, and for a tile's own. Their products have been contracted already.
pub const AFTER_TILES: [Pass; 2] =
    [Pass { name: "simplify-tiled", run: rebuild::rebuild }, Pass { name: "sweep-tiled", run: liveness::sweep }];

pub const LATE: [Pass; 2] = [
    // Tiles may have taken some of them.
    Pass { name: "scatters", run: scatters::call_the_runtime },
    // Last, since a dead reader must not count.
    Pass { name: "readers-first", run: order::put_readers_first },
];
