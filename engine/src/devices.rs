//! A fixed number of devices, on the first ranks of each process, which stay the same as the job is replaced.

use crate::{
    engine::Engine,
    failure::{Result, failure},
    host::{host, unlocked},
    place::Place,
    profiler::{Profiler, Timeline},
    queue::Queue,
    settings::Settings,
    ticket::Purpose,
    visit::Visit,
};
use collectives::{ANY_CALLER, lock};
use hal::{Memory, Rank};
use std::{
    cell::Cell,
    ops::Range,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
};

static DEVICES: OnceLock<Result<Devices>> = OnceLock::new();

pub struct Devices {
    pub(crate) engine: &'static Engine,
    pub(crate) settings: Settings,
    pub(crate) profiler: Profiler,
    /// In the whole job.
    pub count: usize,
    pub local: Range<usize>,
    /// The running calls that have callbacks, each with the thread that made it.
    calling_back: Mutex<Vec<(Rank, Place, ThreadId)>>,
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
        let _turn = Visit::new(engine, settings.job.timeout).take_turn(Purpose::StartDevices)?;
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
            settings,
            count,
            local: job.process() * each..(job.process() + 1) * each,
            calling_back: Mutex::default(),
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
                "the ranks and their arrays belong to the process that this one was forked from; \
                 pass it NumPy arrays, or start it with 'spawn'",
            )),
            false => Ok(()),
        }
    }

    /// The queue for what the callbacks of `outer` ask for, or else the job's own.
    pub(crate) fn queue(&self, outer: Option<Place>) -> Result<Arc<Queue>> {
        self.check_fork()?;
        let engine = self.engine.beside(outer);
        let count = if outer.is_some() { self.local.len() } else { self.count };
        let usable = || -> Result<_> {
            let Some(queue) = engine.queue_with_floor() else { return Ok(None) };
            queue.check_lasting_failure().map(|()| queue.job().failure().is_none().then_some(queue))
        };
        if let Some(queue) = usable()? {
            return Ok(queue);
        }
        unlocked(|| {
            let _pass = engine.gate.enter(Purpose::Launch.topic(), || Ok(()))?;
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
        let queue = self.queue(None)?;
        Ok(queue.ranks.memory(self.rank_of(device, &queue))?)
    }

    /// Records what the devices do, until [`Self::finish_trace`].
    pub fn start_trace(&self) {
        self.profiler.start_trace();
    }

    pub fn finish_trace(&self) -> Vec<(Rank, Timeline)> {
        self.local.clone().map(Rank).zip(self.profiler.finish_trace()).collect()
    }

    /// Runs a device's part in a call that has callbacks, which `caller` has made.
    pub(crate) fn call_back(&self, device: Rank, place: Place, caller: ThreadId, work: impl FnOnce()) {
        lock(&self.calling_back).push((device, place, caller));
        work();
        lock(&self.calling_back).retain(|(other, at, _)| (*other, at.depth) != (device, place.depth));
    }

    /// A running call that another thread has made, and whose callback may be waiting for this one.
    pub(crate) fn call_that_may_wait_for_us(&self) -> Option<Place> {
        let calls = lock(&self.calling_back);
        let others = calls.iter().filter(|(.., caller)| *caller != thread::current().id());
        others.map(|(_, place, _)| *place).max_by_key(|place| place.depth)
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
