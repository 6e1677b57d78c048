//! What the processes tell each other when they connect, and where that puts each rank.

use super::{
    placement::{Placement, Resources},
    reach::reachable_host,
};
use crate::{
    job::Job,
    memory::Allowance,
    model::{BackendChoice, Error, Rank, Result},
};
use manifest::MAX_RANKS;
use serde::{Deserialize, Serialize};
use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

/// Every pair of a host's ranks has a mailbox, and every pair of a process's ranks an MPI tag.
pub const MAX_RANKS_PER_HOST: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    ranks: usize,
    backend: BackendChoice,
    host: String,
    process_id: u32,
    resources: Resources,
}

impl Introduction {
    /// Every process must call this.
    pub fn ours(job: &Job, ranks: usize) -> Result<Self> {
        let (processes, backend) = (job.processes(), job.watch().backend);
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(Error::Invalid(format!("a job has from 1 to {MAX_RANKS} ranks, not {ranks}")));
        }
        if !ranks.is_multiple_of(processes) {
            return Err(Error::Invalid(format!("{ranks} ranks cannot be dealt evenly to {processes} processes")));
        }
        Ok(Self {
            ranks,
            backend,
            resources: Resources::ours()?,
            host: reachable_host(job)?,
            process_id: std::process::id(),
        })
    }
}

fn fewest_cores(everyone: &[Introduction]) -> usize {
    let mut cores_on: HashMap<&str, HashSet<usize>> = HashMap::new();
    for Introduction { host, resources, .. } in everyone {
        cores_on.entry(host).or_default().extend(resources.areas.iter().flat_map(|area| &area.cores));
    }
    cores_on.values().map(HashSet::len).min().unwrap_or(1).max(1)
}

/// Every process works this out for itself, from the same introductions.
pub struct Census {
    pub backend: BackendChoice,
    /// This process's ranks.
    pub local: Range<usize>,
    /// By rank. A host is named by its first process. Under the MPI backend, no two processes share one.
    pub hosts: Arc<[usize]>,
    /// By rank: its index among its host's ranks.
    pub seats: Arc<[usize]>,
    pub placement: Placement,
    pub allowance: Option<Allowance>,
    /// The fewest that a host's processes may run on between them.
    pub fewest_cores: usize,
    /// The next process round this host, with its id.
    pub neighbour: Option<(usize, u32)>,
}

impl Census {
    pub fn of(everyone: &[Introduction], process: usize) -> Result<Self> {
        let ours @ &Introduction { ranks, backend, .. } = &everyone[process];
        if let Some(other) = everyone.iter().position(|it| (it.ranks, it.backend) != (ranks, backend)) {
            return Err(Error::Mismatch(format!(
                "process {process} wants {ranks} ranks on the {backend} backend, but process {other} wants {} on {}",
                everyone[other].ranks, everyone[other].backend
            )));
        }
        let each = ranks / everyone.len();
        let (mut hosts, mut seats, mut taken) = (Vec::new(), Vec::new(), vec![0; everyone.len()]);
        for (number, theirs) in everyone.iter().enumerate() {
            let first = everyone.iter().position(|it| it.host == theirs.host && backend != BackendChoice::Mpi);
            let host = first.unwrap_or(number);
            hosts.extend(std::iter::repeat_n(host, each));
            seats.extend(taken[host]..taken[host] + each);
            taken[host] += each;
        }
        let limit = ours.resources.memory_limit;
        let shares_limit = |other: &usize| {
            hosts[other * each] == hosts[process * each] && everyone[*other].resources.memory_limit == limit
        };
        let keeper = seats[(0..process).find(shares_limit).unwrap_or(process) * each];
        let neighbour = (process + 1..everyone.len()).chain(0..process).find(|it| everyone[*it].host == ours.host);
        let census = Self {
            neighbour: neighbour.map(|it| (it, everyone[it].process_id)),
            backend,
            local: process * each..(process + 1) * each,
            hosts: hosts.into(),
            seats: seats.into(),
            placement: Placement::of(&Vec::from_iter(everyone.iter().map(|it| &it.resources)), process, each),
            allowance: limit.map(|limit| Allowance { bytes: limit.amount, keeper }),
            fewest_cores: fewest_cores(everyone),
        };
        census.check().map(|()| census)
    }

    fn check(&self) -> Result<()> {
        if self.spans_hosts() && self.backend == BackendChoice::SharedMemory {
            return Err(Error::Invalid("the shm backend needs every rank on one host, in processes that can open each other's files in /proc; \
                 use the auto backend".into()));
        }
        match self.most_on_a_host() {
            most if most > MAX_RANKS_PER_HOST => {
                Err(Error::Invalid(format!("{most} ranks on one host are more than the limit, {MAX_RANKS_PER_HOST}")))
            }
            _ => Ok(()),
        }
    }

    fn most_on_a_host(&self) -> usize {
        self.seats.iter().max().map_or(0, |last| last + 1)
    }

    pub fn ranks(&self) -> usize {
        self.hosts.len()
    }

    /// Each one's share of the cores, when these `ranks` of ours run at once. 0 if they outnumber the cores.
    pub fn cores_for_each(&self, ranks: &[usize]) -> usize {
        self.placement.cores_for_each(ranks.iter().map(|rank| rank - self.local.start))
    }

    pub fn spans_hosts(&self) -> bool {
        self.hosts.iter().any(|host| *host != 0)
    }

    pub fn our_host(&self) -> usize {
        self.hosts[self.local.start]
    }

    pub fn seats_on_our_host(&self) -> usize {
        self.hosts.iter().filter(|host| **host == self.our_host()).count()
    }

    /// Each process's first rank.
    pub fn leaders(&self) -> Vec<Rank> {
        (0..self.ranks()).step_by(self.local.len()).map(Rank).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{super::placement::Area, *};
    use crate::system::cgroup::Limit;

    fn on(host: &str, container: u64) -> Introduction {
        let (areas, limit) =
            (vec![Area { node: None, cores: (0..8).collect() }], Limit { group: (0, container), amount: 99 });
        let resources = Resources {
            kernel: host.into(),
            areas,
            cpu_quotas: Vec::new(),
            most_cores: None,
            memory_limit: Some(limit),
        };
        Introduction { ranks: 6, backend: BackendChoice::Auto, host: host.into(), process_id: 0, resources }
    }

    #[test]
    fn a_hosts_processes_need_not_be_consecutive() {
        let census = Census::of(&[on("a", 0), on("b", 0), on("a", 0)], 2).unwrap();
        assert_eq!((&census.hosts[..], &census.seats[..]), (&[0, 0, 1, 1, 0, 0][..], &[0, 1, 0, 1, 2, 3][..]));
        assert_eq!((census.seats_on_our_host(), census.cores_for_each(&[4, 5]), census.local), (4, 2, 4..6));
    }

    #[test]
    fn a_host_has_the_cores_of_all_its_processes() {
        let mut everyone = [on("a", 0), on("b", 0), on("a", 0)];
        (everyone[0].resources.areas[0].cores, everyone[2].resources.areas[0].cores) = (vec![0, 1], vec![1, 2]);
        assert_eq!(Census::of(&everyone, 1).unwrap().fewest_cores, 3);
    }

    #[test]
    fn the_processes_of_a_container_count_their_memory_together() {
        let everyone = [on("a", 1), on("a", 2), on("a", 2)];
        assert_eq!(
            [0, 1, 2].map(|process| Census::of(&everyone, process).unwrap().allowance.unwrap().keeper),
            [0, 2, 2]
        );
    }
}
