//! The StableHLO process grid, and the spec's four ways to split it into groups.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The length of one axis of the grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    Exactly(usize),
    /// Left to the launch.
    AtLeast(usize),
}

impl Extent {
    pub fn exact(self) -> Option<usize> {
        match self {
            Self::Exactly(length) => Some(length),
            Self::AtLeast(_) => None,
        }
    }

    pub fn least(self) -> usize {
        let (Self::Exactly(length) | Self::AtLeast(length)) = self;
        length
    }
}

/// The grids that a module can run on. At most one axis is left to the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    pub replicas: Extent,
    pub partitions: Extent,
}

/// The grid of a running job. A rank is `replica_id * partitions + partition_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessGrid {
    pub replicas: usize,
    pub partitions: usize,
}

impl Grid {
    pub const ANY: Self = Self { replicas: Extent::AtLeast(1), partitions: Extent::Exactly(1) };

    pub fn fewest_ranks(self) -> usize {
        self.replicas.least().saturating_mul(self.partitions.least())
    }

    pub fn fixed(self) -> Option<ProcessGrid> {
        Some(ProcessGrid { replicas: self.replicas.exact()?, partitions: self.partitions.exact()? })
    }

    /// The grid that a job of `ranks` runs on, if the module allows that many.
    pub fn fit(self, ranks: usize) -> Option<ProcessGrid> {
        let partitions = self.partitions.exact().unwrap_or(ranks / self.replicas.least());
        let replicas = self.replicas.exact().unwrap_or(ranks / self.partitions.least());
        (replicas * partitions == ranks && ranks >= self.fewest_ranks()).then_some(ProcessGrid { replicas, partitions })
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fewest = self.fewest_ranks();
        let ranks = if fewest == 1 { "rank" } else { "ranks" };
        match (self.fixed(), self.replicas.exact().or(self.partitions.exact())) {
            (Some(_), _) => write!(f, "{fewest} {ranks}"),
            (None, Some(step @ 2..)) => write!(f, "a multiple of {step} ranks, at least {fewest}"),
            (None, _) => write!(f, "at least {fewest} {ranks}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    CrossReplica,
    CrossPartition,
    CrossReplicaAndPartition,
    FlattenedIds,
}

impl Strategy {
    /// How many ids of this strategy's kind there are, unless that is left to the launch.
    pub fn id_count(self, grid: Grid) -> Option<usize> {
        match self {
            Self::CrossReplica | Self::CrossReplicaAndPartition => grid.replicas.exact(),
            Self::CrossPartition => grid.partitions.exact(),
            Self::FlattenedIds => grid.fixed().map(|_| grid.fewest_ranks()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grouping {
    pub strategy: Strategy,
    /// Ids of the strategy's kind, in listed order. No groups at all means one group of every id.
    pub groups: Vec<Vec<usize>>,
}

impl Grouping {
    pub const EVERYONE: Self = Self { strategy: Strategy::FlattenedIds, groups: Vec::new() };

    /// The size of every group, if they have one size and it does not depend on the launch.
    pub fn group_size(&self, grid: Grid) -> Option<usize> {
        let ids = self.groups.first().map(Vec::len).or(self.strategy.id_count(grid))?;
        let ranks_per_id =
            if self.strategy == Strategy::CrossReplicaAndPartition { grid.partitions.exact()? } else { 1 };
        self.groups.iter().all(|group| group.len() == ids).then_some(ids * ranks_per_id)
    }

    /// Whether every rank is in a group, on any launch.
    pub fn covers(&self, grid: Grid) -> bool {
        self.groups.is_empty() || self.strategy.id_count(grid) == Some(self.groups.iter().map(Vec::len).sum())
    }

    /// The size of every rank's group, if it is known. A rank that is left out has a group of another size.
    pub fn common_size(&self, grid: Grid) -> Option<usize> {
        self.group_size(grid).filter(|_| self.covers(grid))
    }

    /// A form that equivalent groupings share, so that they can share a channel.
    pub fn normalized(&self, grid: Grid) -> Self {
        let mut normal = match grid.fixed() {
            Some(fixed) => Self { strategy: Strategy::FlattenedIds, groups: self.expand(fixed) },
            None => self.clone(),
        };
        normal.groups.sort();
        let is_everyone = match (normal.strategy, &normal.groups[..]) {
            (Strategy::FlattenedIds, [only]) => {
                grid.fixed().is_some() && only.iter().copied().eq(0..grid.fewest_ranks())
            }
            (Strategy::CrossReplica | Strategy::CrossReplicaAndPartition, []) => grid.partitions.exact() == Some(1),
            (Strategy::CrossPartition, []) => grid.replicas.exact() == Some(1),
            _ => false,
        };
        if is_everyone { Self::EVERYONE } else { normal }
    }

    /// The groups of ranks on `grid`. A rank that is left out is in none.
    pub fn expand(&self, grid: ProcessGrid) -> Vec<Vec<usize>> {
        let ProcessGrid { replicas, partitions } = grid;
        let exact = Grid { replicas: Extent::Exactly(replicas), partitions: Extent::Exactly(partitions) };
        let every_id = [(0..self.strategy.id_count(exact).unwrap_or_default()).collect()];
        let listed = if self.groups.is_empty() { &every_id[..] } else { &self.groups };
        let mut groups = Vec::new();
        for ids in listed {
            let in_partition = |partition| ids.iter().map(move |replica| replica * partitions + partition);
            let in_replica = |replica| ids.iter().map(move |partition| replica * partitions + partition);
            match self.strategy {
                Strategy::CrossReplica => groups.extend((0..partitions).map(|p| in_partition(p).collect())),
                Strategy::CrossPartition => groups.extend((0..replicas).map(|r| in_replica(r).collect())),
                Strategy::CrossReplicaAndPartition => groups.push((0..partitions).flat_map(in_partition).collect()),
                Strategy::FlattenedIds => groups.push(ids.clone()),
            }
        }
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strategies_expand_as_the_spec_defines() {
        let grid = ProcessGrid { replicas: 4, partitions: 2 };
        let expand = |strategy, groups: &[&[usize]]| {
            Grouping { strategy, groups: groups.iter().map(|ids| ids.to_vec()).collect() }.expand(grid)
        };
        assert_eq!(expand(Strategy::CrossReplica, &[&[0, 1], &[3, 2]]), [[0, 2], [1, 3], [6, 4], [7, 5]]);
        assert_eq!(expand(Strategy::CrossPartition, &[&[1, 0]]), [[1, 0], [3, 2], [5, 4], [7, 6]]);
        assert_eq!(expand(Strategy::CrossReplicaAndPartition, &[&[0, 1], &[2, 3]]), [[0, 2, 1, 3], [4, 6, 5, 7]]);
        assert_eq!(expand(Strategy::FlattenedIds, &[]), [[0, 1, 2, 3, 4, 5, 6, 7]]);
    }

    #[test]
    fn an_open_axis_takes_the_rest_of_the_launch() {
        let grid = Grid { replicas: Extent::Exactly(2), partitions: Extent::AtLeast(2) };
        assert_eq!(grid.fit(6), Some(ProcessGrid { replicas: 2, partitions: 3 }));
        assert_eq!([grid.fit(2), grid.fit(5)], [None, None]);
        assert_eq!(grid.to_string(), "a multiple of 2 ranks, at least 4");
    }
}
