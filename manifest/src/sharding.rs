//! How a global array is cut into the ranks' shards.

use serde::{Deserialize, Serialize};

/// A global array cut into equal tiles, each held by one or more ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharding {
    /// The number of tiles along each global dimension.
    pub tiles: Vec<usize>,
    /// Each rank's tile, as a row-major index into `tiles`.
    pub tile_of_rank: Vec<usize>,
    /// The global array has a leading axis that a shard lacks, as in `pmap`.
    #[serde(default)]
    pub stacked: bool,
}

impl Sharding {
    /// Whether this can describe shards of `dimensions` axes on `ranks` ranks, with every tile held.
    pub fn fits(&self, dimensions: usize, ranks: usize) -> bool {
        let tile_count = self.tiles.iter().try_fold(1usize, |product, &tiles| product.checked_mul(tiles));
        let mut held = self.tile_of_rank.clone();
        held.sort_unstable();
        held.dedup();
        self.tiles.len() == dimensions + usize::from(self.stacked)
            && self.tile_of_rank.len() == ranks
            && tile_count.is_some_and(|count| held.into_iter().eq(0..count))
    }

    /// The shape of one tile within the global array.
    pub fn tile_shape(&self, shard: &[usize]) -> Vec<usize> {
        self.stacked.then_some(1).into_iter().chain(shard.iter().copied()).collect()
    }

    pub fn global_shape(&self, shard: &[usize]) -> Vec<usize> {
        self.tile_shape(shard).iter().zip(&self.tiles).map(|(length, tiles)| length * tiles).collect()
    }

    /// The global index of the first element of `rank`'s shard.
    pub fn origin(&self, shard: &[usize], rank: usize) -> Vec<usize> {
        let mut origin = self.tile_shape(shard);
        let mut tile = self.tile_of_rank[rank];
        for (start, tiles) in origin.iter_mut().zip(&self.tiles).rev() {
            *start *= tile % tiles;
            tile /= tiles;
        }
        origin
    }

    /// Whether `rank` is the lowest rank that holds its tile.
    pub fn is_first_holder(&self, rank: usize) -> bool {
        !self.tile_of_rank[..rank].contains(&self.tile_of_rank[rank])
    }
}
