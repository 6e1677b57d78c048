//! Shares a machine's cores among the ranks that run on it, within what each process is allowed.

use crate::{
    job::kernel,
    model::{Result, Setting},
    system::{
        cgroup::{self, Limit},
        cores, numa,
    },
};
use serde::{Deserialize, Serialize};
use std::iter;

/// Some cores, in order, with their NUMA node if they are all on one of several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Area {
    pub node: Option<usize>,
    pub cores: Vec<usize>,
}

/// What a process may use.
#[derive(Serialize, Deserialize)]
pub struct Resources {
    pub kernel: String,
    pub areas: Vec<Area>,
    pub cpu_quotas: Vec<Limit>,
    /// For this process alone.
    pub most_cores: Option<usize>,
    pub memory_limit: Option<Limit>,
}

/// Where one process's ranks run.
pub struct Placement {
    /// Where they are, with how many ranks of other processes use those cores.
    areas: Vec<(Area, usize)>,
    /// By local rank: its index in `areas`.
    area_of: Vec<usize>,
    /// The process's part of its tightest CPU quota, in thousandths of a core.
    quota: Option<usize>,
}

impl Area {
    fn joining(areas: &[Self]) -> Self {
        let mut cores: Vec<usize> = areas.iter().flat_map(|area| area.cores.clone()).collect();
        cores.sort();
        Self { node: None, cores }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.cores.iter().any(|core| other.cores.binary_search(core).is_ok())
    }
}

impl Resources {
    pub fn ours() -> Result<Self> {
        let nodes = if Setting("NUMA").choose(&["auto", "none"])? == "auto" { numa::nodes() } else { Vec::new() };
        let (areas, cpu_quotas) = (by_node(numa::allowed_cores(), &nodes), cgroup::cpu_quotas());
        Ok(Self {
            kernel: kernel(),
            areas,
            cpu_quotas,
            most_cores: cores::stated_limit(),
            memory_limit: cgroup::memory_limit(),
        })
    }
}

fn by_node(allowed: Vec<usize>, nodes: &[(usize, Vec<usize>)]) -> Vec<Area> {
    let part = |(node, cores): &(usize, Vec<usize>)| Area {
        node: Some(*node),
        cores: cores.iter().copied().filter(|core| allowed.binary_search(core).is_ok()).collect(),
    };
    let areas: Vec<Area> = nodes.iter().map(part).filter(|area| !area.cores.is_empty()).collect();
    let is_complete = !areas.is_empty() && Area::joining(&areas).cores == allowed;
    if nodes.len() > 1 && is_complete { areas } else { vec![Area { node: None, cores: allowed }] }
}

/// Where consecutive blocks of the ranks go, with each block's size.
fn deal(areas: &[Area], ranks: usize) -> Vec<(Area, usize)> {
    if ranks < areas.len() {
        // A node each would leave cores idle.
        let shares: Vec<Area> = areas.chunks(areas.len() / ranks).map(Area::joining).collect();
        return match shares.len() == ranks && shares.iter().all(|it| it.cores.len() == shares[0].cores.len()) {
            true => shares.into_iter().map(|share| (share, 1)).collect(),
            false => vec![(Area::joining(areas), ranks)],
        };
    }
    // Ranks wait for the slowest, so each goes where that leaves the most cores for each.
    let mut blocks: Vec<(Area, usize)> = areas.iter().map(|area| (area.clone(), 0)).collect();
    for _ in 0..ranks {
        let load = |(area, count): &(Area, usize)| (count + 1) as f64 / area.cores.len() as f64;
        blocks.iter_mut().min_by(|a, b| load(a).total_cmp(&load(b))).into_iter().for_each(|(_, count)| *count += 1);
    }
    blocks
}

impl Placement {
    /// Processes that may use the same cores are dealt them together. Every process has `each` ranks.
    pub fn of(everyone: &[&Resources], process: usize, each: usize) -> Self {
        let ours = everyone[process];
        let neighbours = || everyone.iter().filter(|theirs| theirs.kernel == ours.kernel);
        let mut teams: Vec<(&[Area], usize)> = vec![(&ours.areas, 0)];
        for theirs in neighbours() {
            match teams.iter_mut().find(|(areas, _)| *areas == theirs.areas) {
                Some((_, ranks)) => *ranks += each,
                None => teams.push((&theirs.areas, each)),
            }
        }
        let blocks: Vec<_> = teams.into_iter().map(|(areas, ranks)| deal(areas, ranks)).collect();

        let earlier = everyone[..process].iter().filter(|it| it.kernel == ours.kernel && it.areas == ours.areas);
        let in_turn = blocks[0].iter().enumerate().flat_map(|(index, (_, count))| iter::repeat_n(index, *count));
        let area_of: Vec<usize> = in_turn.skip(earlier.count() * each).take(each).collect();
        let with_strangers = |(index, (area, _)): (usize, &(Area, usize))| {
            let all: usize = blocks.iter().flatten().filter(|it| it.0.overlaps(area)).map(|it| it.1).sum();
            (area.clone(), all.saturating_sub(area_of.iter().filter(|it| **it == index).count()))
        };
        let areas: Vec<_> = blocks[0].iter().enumerate().map(with_strangers).collect();

        let part = |quota: &Limit| quota.amount / neighbours().filter(|it| it.cpu_quotas.contains(quota)).count();
        let stated = ours.most_cores.map(|cores| cores.saturating_mul(1000));
        Self { areas, area_of, quota: ours.cpu_quotas.iter().map(part).chain(stated).min() }
    }

    pub fn area(&self, local_rank: usize) -> &Area {
        &self.areas[self.area_of[local_rank]].0
    }

    pub fn pin_thread(&self, local_rank: usize) {
        // A single area is all that the process may use.
        if self.areas.len() > 1 {
            numa::pin_thread(&self.area(local_rank).cores);
        }
    }

    /// Each one's share of the cores, when these local ranks run at once, and as many in each other process. 0 if
    /// they outnumber the cores.
    pub fn cores_for_each(&self, running: impl Iterator<Item = usize>) -> usize {
        let mut counts = vec![0; self.areas.len()];
        running.for_each(|local_rank| counts[self.area_of[local_rank]] += 1);
        let total: usize = counts.iter().sum();
        let share = |((area, strangers), ours): (&(Area, usize), usize)| {
            (ours > 0).then(|| area.cores.len() / (ours + (strangers * total).div_ceil(self.area_of.len())))
        };
        let by_quota = self.quota.and_then(|quota| quota.checked_div(1000 * total));
        iter::zip(&self.areas, counts).filter_map(share).chain(by_quota).min().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests;
