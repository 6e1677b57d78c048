//! Connects a process's ranks to the job's others. Only this knows every backend.
//!
//! The processes introduce themselves, each host's first makes its segment, and each rank gets a backend.

mod census;
mod placement;
mod reach;
mod settle;

pub use census::MAX_RANKS_PER_HOST;

use crate::{
    backend::{Backend, Network, SharedMemory, TwoLevel, gcl},
    channel::{Channel, Endpoint, Reach},
    job::{Activity, Job},
    memory::{CROWDED_INLINE_BYTES, INLINE_BYTES, Pool, Segment},
    model::{BackendChoice, Catalog, Error, Overlap, Patience, Rank, Result, Timeout},
};
use census::{Census, Introduction};
use manifest::Manifest;
use std::{ops::Range, sync::Arc};

/// This process's ranks, connected. They outlast the programs that run on them.
pub struct Crew {
    job: Job,
    census: Census,
    catalog: Arc<Catalog>,
    endpoints: Vec<Arc<Endpoint>>,
    ipus: Option<Arc<gcl::Device>>,
}

impl Job {
    /// Deals `ranks` to the processes in equal consecutive blocks, and returns a world channel for
    /// each of ours. The manifest names collectives in messages. A job connects once.
    pub fn connect(&self, ranks: usize, manifest: Option<&Manifest>) -> Result<Vec<Channel>> {
        let channels = Crew::connect(self, ranks)?.enlist(&Vec::from_iter((0..ranks).map(Rank)), manifest);
        channels.map_err(|error| self.watch().fail_with(error))
    }
}

impl Crew {
    /// Deals `ranks` to the processes in equal consecutive blocks. A job connects once, and an error ends it.
    pub fn connect(job: &Job, ranks: usize) -> Result<Self> {
        let connect = || {
            let ours = Introduction::ours(job, ranks)?;
            let census = Census::of(&job.all_gather("start", Patience::UntilTimeout, &ours)?, job.process())?;
            Self::assemble(job, census)
        };
        connect().map_err(|error| job.watch().fail_with(error))
    }

    fn assemble(job: &Job, census: Census) -> Result<Self> {
        let (ranks, catalog) = (census.ranks(), Arc::new(Catalog::default()));
        let activity = |rank| Arc::new(Activity::new(Rank(rank), catalog.clone()));
        let activities: Vec<_> = census.local.clone().map(activity).collect();
        job.watch().adopt(activities.clone())?;
        census.neighbour.inspect(|(process, id)| job.watch().watch_neighbour(*process, *id));
        let segment = Arc::new(share_segment(job, &census)?);
        let uses_ipus = census.backend == BackendChoice::Gcl;
        let ipus = uses_ipus.then(|| gcl::Device::open(ranks, census.local.clone())).transpose()?;

        let hosts = match census.backend {
            // Even the ranks of one process then talk through MPI.
            BackendChoice::Mpi => Some((0..ranks).collect()),
            _ => census.spans_hosts().then(|| census.hosts.clone()),
        };
        let reach = Reach { overlap: Overlap::from_environment()?, hosts: hosts.clone(), has_accelerator: uses_ipus };
        let switchboard = hosts.is_some().then(|| job.open_switchboard(census.local.len())).transpose()?.flatten();
        // A simulation stands for hosts with a core for each rank.
        let lanes = if job.is_simulated() { ranks } else { census.fewest_cores };
        let network = switchboard.zip(hosts).map(|(switchboard, hosts)| Network::new(switchboard, hosts, lanes));

        let mut crew = Self { job: job.clone(), census, catalog, endpoints: Vec::new(), ipus };
        let pools = Pool::for_each(&segment, &crew.census.seats[crew.census.local.clone()]);
        job.watch().pools.get_or_init(|| pools.clone());
        for (activity, pool) in activities.into_iter().zip(pools) {
            let backend = crew.backend_for(activity.rank, &segment, &pool, network.clone());
            crew.endpoints.push(Endpoint::new(job.clone(), activity, pool, reach.clone(), backend));
        }
        Ok(crew)
    }

    fn backend_for(
        &self,
        rank: Rank,
        segment: &Arc<Segment>,
        pool: &Pool,
        network: Option<Arc<Network>>,
    ) -> Box<dyn Backend> {
        fn with_network<const N: usize>(on_host: SharedMemory<N>, network: Option<Arc<Network>>) -> Box<dyn Backend> {
            match network {
                Some(network) => Box::new(TwoLevel::new(on_host, network)),
                None => Box::new(on_host),
            }
        }
        let (shared, seats, pool) = (segment.clone(), self.census.seats.clone(), pool.clone());
        let seat = seats[rank.0];
        let on_cpus = match segment.inline_bytes() {
            INLINE_BYTES => with_network(SharedMemory::<INLINE_BYTES>::new(shared, seats, seat, pool), network),
            _ => with_network(SharedMemory::<CROWDED_INLINE_BYTES>::new(shared, seats, seat, pool), network),
        };
        match &self.ipus {
            Some(ipus) => Box::new(gcl::Gcl::new(ipus.clone(), rank, on_cpus)),
            None => on_cpus,
        }
    }

    /// A channel over `members` for each of them that is ours, in their order. No other program's collectives
    /// match those on it. Every process enlists the same programs, in the same order.
    pub fn enlist(&self, members: &[Rank], manifest: Option<&Manifest>) -> Result<Vec<Channel>> {
        if let Some(ipus) = &self.ipus {
            ipus.compile(members, manifest)?;
        }
        Ok(self.channels(None, members, manifest))
    }

    /// As [`Self::enlist`], at any time and only where it is needed. Its collectives match those of any program with
    /// this `identity`. Without a manifest, it has none for an accelerator.
    pub fn enlist_as(&self, identity: u64, members: &[Rank], manifest: Option<&Manifest>) -> Result<Vec<Channel>> {
        if let Some(ipus) = self.ipus.as_ref().filter(|_| manifest.is_some()) {
            ipus.compile(members, manifest)?;
        }
        Ok(self.channels(Some(identity), members, manifest))
    }

    /// A channel over each process's first rank, for [`Channel::exchange`].
    pub fn enlist_leaders(&self) -> Channel {
        self.channels(None, &self.census.leaders(), None).swap_remove(0)
    }

    fn channels(&self, identity: Option<u64>, members: &[Rank], manifest: Option<&Manifest>) -> Vec<Channel> {
        let (legend, local) = (self.catalog.add(identity, members, manifest), &self.census.local);
        let ours: Vec<usize> = members.iter().map(|rank| rank.0).filter(|rank| local.contains(rank)).collect();
        let cores = self.census.cores_for_each(&ours);
        let endpoint = |rank: usize| self.endpoints[rank - local.start].clone();
        ours.iter().map(|rank| Channel::new(endpoint(*rank), legend.clone(), members, cores)).collect()
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn ranks(&self) -> usize {
        self.census.ranks()
    }

    pub fn local(&self) -> Range<usize> {
        self.census.local.clone()
    }

    /// The first process that can reach `process`'s pools.
    pub fn host_of(&self, process: usize) -> usize {
        self.census.hosts[process * self.census.local.len()]
    }

    /// Whether shared memory carries every collective.
    pub fn is_on_one_host(&self) -> bool {
        !self.census.spans_hosts() && !matches!(self.census.backend, BackendChoice::Mpi | BackendChoice::Gcl)
    }

    pub fn pool(&self, rank: Rank) -> Result<&Pool> {
        let endpoint = self.endpoints.get(rank.0.wrapping_sub(self.census.local.start));
        endpoint.map(|it| &it.pool).ok_or_else(|| Error::Invalid(format!("{rank} is not in this process")))
    }

    /// Keeps the calling thread, and those that it starts, on the NUMA node of a local rank.
    pub fn pin_thread(&self, rank: Rank) {
        self.census.placement.pin_thread(rank.0 - self.census.local.start);
    }

    /// Brings a local rank's count of calls level with the others', which it falls behind when it sits a
    /// program out. Every rank of the job must do this at the same point, between calls.
    pub fn begin_epoch(&self, rank: Rank) {
        self.endpoints[rank.0 - self.census.local.start].activity.begin_epoch();
    }

    /// Says which of the process's queued works a local rank is doing, if any. They are numbered in order.
    pub fn set_turn(&self, rank: Rank, turn: Option<u64>) {
        self.endpoints[rank.0 - self.census.local.start].activity.set_turn(turn);
    }

    /// Says that this process's ranks will make no more calls, so that a peer which waits for one is told at once.
    pub fn retire(&self) {
        self.endpoints.iter().for_each(|endpoint| endpoint.activity.finish_for_good());
    }

    /// Says that no thread of this process will be in a collective again, so that memory which one was shown can be freed.
    pub fn lift_quarantine(&self) {
        self.endpoints.iter().for_each(|endpoint| endpoint.pool.lift_quarantine());
    }

    /// Fails if the job has failed or been left, or belongs to the process that this one was forked from.
    pub fn check(&self) -> Result<()> {
        self.job.watch().check()
    }

    pub fn set_timeout(&self, timeout: Timeout) {
        self.job.watch().set_timeout(timeout);
    }
}

/// The first process on each host makes the segment, and the others open it.
fn share_segment(job: &Job, census: &Census) -> Result<Segment> {
    let (maker, seats) = (census.our_host(), census.seats_on_our_host());
    let made = (maker == job.process()).then(|| Segment::create(seats, seats > census.local.len())).transpose()?;
    let addresses =
        job.all_gather("share memory", Patience::UntilTimeout, &made.as_ref().and_then(Segment::address))?;
    let segment = made.map_or_else(|| Segment::open(addresses[maker].as_ref(), seats), Ok)?;
    // The address is the maker's descriptor, which must stay open until all have used it.
    job.all_gather("open shared memory", Patience::UntilTimeout, &())?;
    settle::settle(job, census, segment)
}
