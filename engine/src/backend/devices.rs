//! A fixed number of devices, on the first ranks of each process, which stay the same as the job is replaced.

use crate::{
    failure::{Result, failure},
    host::{host, unlocked},
    job::{access::AccessRequest, engine::Engine, intent::Purpose, queue::Queue},
    profile::profiler::{Profiler, Timeline},
    settings::Settings,
    values::position::MAIN_LANE,
};
use collectives::{ANY_CALLER, StoreRequest};
use hal::{Memory, Module, Rank};
use std::{
    cell::Cell,
    collections::BTreeSet,
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

const FEATURES_SHOWN: usize = 4;

static DEVICES: OnceLock<Result<Devices>> = OnceLock::new();

pub struct Devices {
    pub(crate) engine: &'static Engine,
    pub(crate) settings: Settings,
    pub(crate) profiler: Profiler,
    /// In the whole job.
    pub count: usize,
    pub local: Range<usize>,
    /// Whether shared memory carries every collective.
    pub is_on_one_host: bool,
    /// The features of the CPU that the job's programs are for, once a program that processes share has shown them.
    cpu_features: OnceLock<Vec<String>>,
    /// Whether any but the main thread has made a call that other processes share.
    has_several_callers: AtomicBool,
}

impl Devices {
    /// Starts them the first time, and then only that call's `settings` count. Every process must.
    pub fn start(settings: impl FnOnce() -> Result<Settings>) -> Result<&'static Self> {
        unlocked(|| DEVICES.get_or_init(|| Self::new(settings()?))).as_ref().map_err(Clone::clone)
    }

    fn new(settings: Settings) -> Result<Self> {
        let engine = Engine::get();
        let _access = AccessRequest::new(engine, settings.job.timeout).acquire(Purpose::StartDevices)?;
        engine.outgrow_solitude()?;
        let queue = engine.queue_for(settings.job, |processes| match settings.rank_count(processes) {
            count if count % processes == 0 => Ok(count),
            count => Err(hal::Error::Invalid(format!("{count} ranks cannot be dealt evenly to {processes} processes"))),
        })?;
        let (job, count) = (queue.job(), settings.rank_count(queue.job().processes()));
        let each = count / job.processes();
        engine.set_floor(&queue, count, settings.job);
        Ok(Self {
            engine,
            profiler: Profiler::new(settings.profile.as_deref(), job, each)?,
            is_on_one_host: queue.ranks.is_on_one_host(),
            settings,
            count,
            local: job.process() * each..(job.process() + 1) * each,
            cpu_features: OnceLock::new(),
            has_several_callers: false.into(),
        })
    }

    /// `None` unless this very process has started them.
    pub fn running() -> Option<&'static Self> {
        DEVICES.get()?.as_ref().ok().filter(|devices| devices.check_fork().is_ok())
    }

    pub fn process_of(&self, device: Rank) -> usize {
        device.0 / self.local.len()
    }

    pub fn has_peers(&self) -> bool {
        self.local.len() < self.count
    }

    pub(crate) fn check_fork(&self) -> Result {
        match self.engine.generation.is_inherited() {
            true => Err(failure(
                "this process was forked from one that had started JAX's devices, so it can neither compute on them nor read \
                 their arrays; start it with multiprocessing's 'spawn' method, or use only NumPy in it",
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn queue(&self, lane: usize) -> Result<Arc<Queue>> {
        self.check_fork()?;
        let engine = self.engine.of_lane(lane);
        let count = if lane == MAIN_LANE { self.count } else { self.local.len() };
        let usable = || -> Result<_> {
            let Some(queue) = engine.queue_with_floor() else { return Ok(None) };
            queue.check_lasting_failure().map(|()| queue.job().failure().is_none().then_some(queue))
        };
        if let Some(queue) = usable()? {
            return Ok(queue);
        }
        unlocked(|| {
            let _guard = engine.rank_lock.enter(Purpose::Launch.topic(), || Ok(()))?;
            // A session may have been in the middle of replacing it.
            if let Some(queue) = usable()? {
                return Ok(queue);
            }
            let queue = engine.queue_for(self.settings.job, |_| Ok(count))?;
            engine.set_floor(&queue, count, self.settings.job);
            Ok(queue)
        })
    }

    /// The job may have more ranks than there are devices, and a nested one has only this process's.
    pub(crate) fn rank_of(&self, device: Rank, queue: &Queue) -> Rank {
        let process = if queue.has_peers() { self.process_of(device) } else { 0 };
        Rank(process * queue.ranks.local().len() + device.0 % self.local.len())
    }

    pub fn memory(&self, device: Rank) -> Result<Memory> {
        if !self.local.contains(&device.0) {
            return Err(failure(format!("{device} is in another process")));
        }
        let queue = self.queue(MAIN_LANE)?;
        Ok(queue.ranks.memory(self.rank_of(device, &queue))?)
    }

    /// Records what the devices do, until [`Self::finish_trace`].
    pub fn start_trace(&self) {
        self.profiler.start_trace();
    }

    pub fn finish_trace(&self) -> Vec<(Rank, Timeline)> {
        self.local.clone().map(Rank).zip(self.profiler.finish_trace()).collect()
    }

    /// Fails unless the other processes compile for the CPU that `module` is for. Their results would differ, with no
    /// collective to show it.
    pub(crate) fn check_target(&self, module: &Module) -> Result {
        let Some(ours) = module.manifest().map(|it| &it.cpu_features) else { return Ok(()) };
        if self.cpu_features.get() == Some(ours) {
            return Ok(());
        }
        let (job, value) = (self.queue(MAIN_LANE)?.job().clone(), ours.join(","));
        let request = StoreRequest::Put { key: "iree_collectives/cpu".into(), value: value.clone(), replaces: false };
        if let Some((_, theirs)) = unlocked(|| job.ask_store(request))?.into_iter().find(|(_, it)| *it != value) {
            let (ours, theirs) = (BTreeSet::from_iter(value.split(',')), BTreeSet::from_iter(theirs.split(',')));
            let differences = Vec::from_iter(ours.symmetric_difference(&theirs).copied().take(FEATURES_SHOWN));
            return Err(failure(job.fail(format!(
                "process {} has compiled {} for another CPU than the job's, so their results would differ (only one has \
                 {}); give every process the same installation and settings",
                job.process(),
                module.name(),
                differences.join(", ")
            ))));
        }
        self.cpu_features.get_or_init(|| ours.clone());
        Ok(())
    }

    /// What stands for this thread in a call that other processes share. Threads that race would pair up differently
    /// in each process. The main thread matches any other for as long as it has no rival, so that it can follow a
    /// server's.
    pub(crate) fn caller(&self) -> Result<u16> {
        thread_local! {
            static KNOWN: Cell<Option<(u16, bool)>> = const { Cell::new(None) };
        }
        let learn = || -> Result<_> {
            let is_main = rustix::thread::gettid() == rustix::process::getpid();
            Ok(((host().caller()?.name as u16).max(ANY_CALLER + 1), is_main))
        };
        let (name, is_main) = KNOWN.get().map_or_else(learn, Ok)?;
        KNOWN.set(Some((name, is_main)));
        let had_rival = self.has_several_callers.fetch_or(!is_main, Relaxed);
        Ok(if is_main && !had_rival { ANY_CALLER } else { name })
    }
}
