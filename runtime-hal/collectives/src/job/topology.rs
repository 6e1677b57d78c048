//! Finds out which processes share a host and its cores, and builds each rank's backend.

use super::{Activity, Job, Patience};
use crate::{
    BackendChoice, Channel, Error, Pool, Rank, Result,
    backend::Backend,
    catalog::Catalog,
    gcl,
    network::Network,
    shm::{Segment, SharedMemory},
    two_level::TwoLevel,
};
use manifest::{MAX_RANKS, Manifest};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};
use std::{fs, sync::Arc, thread};

/// Every pair of a host's ranks has a mailbox, and every pair of a process's ranks an MPI tag.
pub const MAX_RANKS_PER_HOST: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Introduction {
    ranks: usize,
    backend: BackendChoice,
    /// Processes under one kernel share its cores, even in different containers.
    kernel: String,
    host: String,
    cores: Vec<usize>,
}

impl Introduction {
    fn ours(ranks: usize, backend: BackendChoice) -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
        Self { ranks, backend, kernel: kernel(), host: host(), cores }
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn kernel() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name())
}

pub fn host() -> String {
    let namespaces = ["pid", "user"].map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default());
    format!("{} {} {namespaces:?}", host_name(), kernel())
}

pub fn connect(job: &Job, ranks: usize, manifest: Option<&Manifest>) -> Result<Vec<Channel>> {
    let (process, processes, backend) = (job.process(), job.processes(), job.watch().options.backend);
    if !(1..=MAX_RANKS).contains(&ranks) {
        return Err(Error::Invalid(format!("a job has from 1 to {MAX_RANKS} ranks, not {ranks}")));
    }
    if !ranks.is_multiple_of(processes) {
        return Err(Error::Invalid(format!("{ranks} ranks cannot be dealt evenly to {processes} processes")));
    }
    let everyone = job.all_gather("start", Patience::UntilTimeout, &Introduction::ours(ranks, backend))?;
    if let Some((other, theirs)) =
        everyone.iter().enumerate().find(|(_, it)| (it.ranks, it.backend) != (ranks, backend))
    {
        return Err(Error::Mismatch(format!(
            "process {process} wants {ranks} ranks on the {backend} backend, but process {other} wants {} on {}",
            theirs.ranks, theirs.backend
        )));
    }

    // A host is named by its first process. Under the MPI backend, no two processes share one.
    let first_on_host = |of: usize| {
        everyone.iter().position(|it| backend != BackendChoice::Mpi && it.host == everyone[of].host).unwrap_or(of)
    };
    let (process_hosts, local): (Vec<usize>, _) = ((0..processes).map(first_on_host).collect(), ranks / processes);
    let hosts: Arc<[usize]> = (0..ranks).map(|rank| process_hosts[rank / local]).collect();
    let seats: Arc<[usize]> =
        hosts.iter().scan(vec![0; processes], |taken, host| Some((taken[*host], taken[*host] += 1).0)).collect();
    let spans_hosts = hosts.iter().any(|host| *host != 0);
    if spans_hosts && backend == BackendChoice::SharedMemory {
        return Err(Error::Invalid("the shm backend needs every rank on one host; use the auto backend".into()));
    }
    if let Some(most) = seats.iter().max().filter(|last| **last >= MAX_RANKS_PER_HOST) {
        return Err(Error::Invalid(format!(
            "{} ranks on one host are more than the limit, {MAX_RANKS_PER_HOST}",
            most + 1
        )));
    }

    let ours = process * local..(process + 1) * local;
    let (catalog, cores) = (Arc::new(Catalog::new(manifest, ranks)), cores_per_rank(&everyone, process, local));
    let activities: Vec<_> =
        ours.clone().map(|rank| Arc::new(Activity::new(Rank(rank), ranks, catalog.clone(), cores))).collect();
    job.watch().adopt(activities.clone())?;
    let segment = Arc::new(share_segment(job, &process_hosts, local)?);
    let device =
        (backend == BackendChoice::Gcl).then(|| gcl::Device::open(ranks, ours.clone(), manifest)).transpose()?;

    let connect_rank = |(rank, activity): (usize, _)| {
        let pool = Pool::new(segment.clone(), seats[rank]);
        let shared_memory = SharedMemory::new(segment.clone(), seats.clone(), seats[rank], pool.clone());
        let network = job.watch().transport.clone().map(|transport| Network::new(transport, ranks, pool.clone()));
        let mut backend: Box<dyn Backend> = match network {
            Some(network) if backend == BackendChoice::Mpi => Box::new(network),
            Some(network) if spans_hosts => {
                Box::new(TwoLevel::new(shared_memory, network, pool.clone(), hosts.clone()))
            }
            _ => Box::new(shared_memory),
        };
        if let Some(device) = &device {
            backend = Box::new(gcl::Gcl::new(device.clone(), Rank(rank), backend));
        }
        Channel::world(job.clone(), ranks, activity, pool, backend)
    };
    Ok(ours.zip(activities).map(connect_rank).collect())
}

/// The first process on each host makes the segment, and the others open it.
fn share_segment(job: &Job, process_hosts: &[usize], ranks_per_process: usize) -> Result<Segment> {
    let first = process_hosts[job.process()];
    let neighbours = process_hosts.iter().filter(|host| **host == first).count();
    let seats = neighbours * ranks_per_process;
    let made = (first == job.process()).then(|| Segment::create(seats, neighbours > 1)).transpose()?;
    let addresses =
        job.all_gather("share memory", Patience::UntilTimeout, &made.as_ref().and_then(Segment::address))?;
    made.map_or_else(|| Segment::open(addresses[first].as_ref(), seats), Ok)
}

/// 0 if there are more ranks than cores.
fn cores_per_rank(everyone: &[Introduction], process: usize, ranks_per_process: usize) -> usize {
    let ours = &everyone[process];
    let competes =
        |it: &&Introduction| it.kernel == ours.kernel && it.cores.iter().any(|core| ours.cores.contains(core));
    // This also knows of a container's CPU quota.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    cores / (everyone.iter().filter(competes).count().max(1) * ranks_per_process)
}
