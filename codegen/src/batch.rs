//! Runs a stretch of ops for one tile of a batch at a time: in cache, and on whichever worker is free.
//!
//! A *batch* is an axis along which the ops do not mix elements, such as that of a `vmap`, the rows of pairwise terms,
//! or the trips of a `lax.map`. The ops become a function of one tile, which is compiled as any other is. What is
//! chosen depends on the shapes alone, so no result depends on the number of workers.

mod facts;
mod guards;

mod cuts;

mod demands;

mod mapping;
mod region;

mod costs;
mod replace;

mod choose;
mod tile;

mod search;

pub use costs::TileSize;
pub use cuts::{Batch, Cut, kernel_of, shortened};
pub use facts::Facts;
pub use search::cut_into_tiles;
