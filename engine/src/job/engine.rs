//! The process's one job.
//!
//! A program that needs more ranks or another backend replaces the job. So does any program after a failure, in a
//! process alone. Arrays outlive their job, and programs are loaded again when they are next called.

use super::{lanes::Lanes, queue::Queue, rank_lock::RankLock};
use crate::{
    failure::Result,
    host::{Start, host},
    values::view,
};
use collectives::{Generation, Setting, lock};
use hal::{BackendChoice, Job, JobOptions, Module, Program, SessionOptions};
use std::{
    iter, ptr,
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{
            AtomicPtr,
            Ordering::{AcqRel, Acquire},
        },
    },
};

/// Not under a lock, which a forked child might find taken.
static ENGINE: AtomicPtr<Engine> = AtomicPtr::new(ptr::null_mut());

/// A forked child makes its own.
pub struct Engine {
    pub(crate) generation: Generation,
    is_nested: bool,
    /// That of the next lane.
    nested: OnceLock<&'static Engine>,
    /// Only those of the main lane's engine count.
    pub(crate) lanes: Lanes,
    pub(crate) rank_lock: Arc<RankLock>,
    /// Held while the job is replaced.
    replacing: Mutex<()>,
    pub(crate) state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    /// It lasts while a session or an array uses it,
    queue: Weak<Queue>,
    /// or to the end, if it spans processes or has devices.
    kept: Option<Arc<Queue>>,
    /// What the devices need of every job: a number of ranks, and their options.
    pub floor: Option<(usize, JobOptions)>,
    /// Of the jobs that have been replaced.
    pub failures: Vec<hal::Failure>,
    pub sessions_opened: u32,
    pub sessions_closed: u32,
}

impl Engine {
    fn new(is_nested: bool) -> &'static Self {
        let (nested, lanes, rank_lock, replacing, state) = Default::default();
        Box::leak(Box::new(Self {
            generation: Generation::current(),
            is_nested,
            nested,
            lanes,
            rank_lock,
            replacing,
            state,
        }))
    }

    /// `None` if this very process has made none.
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: it is null, or lasts for ever.
        unsafe { ENGINE.load(Acquire).as_ref() }.filter(|engine| !engine.generation.is_inherited())
    }

    /// This starts nothing.
    pub fn get() -> &'static Self {
        loop {
            let last = ENGINE.load(Acquire);
            match Self::existing() {
                Some(engine) => return engine,
                None => _ = ENGINE.compare_exchange(last, ptr::from_ref(Self::new(false)).cast_mut(), AcqRel, Acquire),
            }
        }
    }

    /// This one must be the main lane's.
    pub(crate) fn of_lane(&'static self, lane: usize) -> &'static Self {
        (0..lane).fold(self, |engine, _| engine.nested.get_or_init(|| Self::new(true)))
    }

    /// This one, and those within it.
    pub(crate) fn with_nested(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |it| it.nested.get().copied())
    }

    pub(crate) fn queue(&self) -> Option<Arc<Queue>> {
        lock(&self.state).queue.upgrade()
    }

    /// The job's, if it has room for the devices.
    pub(crate) fn queue_with_floor(&self) -> Option<Arc<Queue>> {
        let state = lock(&self.state);
        state.floor.and(state.kept.clone())
    }

    /// The job's, if it has other processes.
    pub(crate) fn spanning_queue(&self) -> Option<Arc<Queue>> {
        lock(&self.state).kept.clone().filter(|queue| queue.has_peers())
    }

    /// `None` unless it has ranks.
    pub fn job(&self) -> Option<Job> {
        self.queue().map(|queue| queue.job().clone())
    }

    /// For a front end that needs the other processes before it knows its program. Follow it with [`Self::load`].
    pub fn join(&self, options: JobOptions) -> hal::Result<Job> {
        Ok(match self.start()? {
            Start::Launcher => Job::join(options)?,
            Start::Rendezvous(rendezvous) => Job::join_through(options, Some(rendezvous))?,
            Start::Alone => Job::alone(options)?,
        })
    }

    fn start(&self) -> hal::Result<Start> {
        let start = if self.is_nested { Ok(Start::Alone) } else { host().start() };
        start.map_err(|error| hal::Error::Runtime(error.to_string()))
    }

    /// Starts the ranks of a job that has been [joined](Self::join) for this one program. An error ends the job.
    pub fn load(
        &self,
        job: &Job,
        backend: BackendChoice,
        module: &Module,
        options: SessionOptions,
    ) -> hal::Result<Program> {
        let load = || {
            let count = module.rank_count(options.ranks, job.processes())?;
            let queue = self.install(Queue::start(job, count, backend)?);
            lock(&self.state).kept = Some(queue.clone());
            Program::load(&queue.ranks, module, options.ranks(Some(count)))
        };
        load().map_err(|error| job.fail(error).into())
    }

    /// Ends the ranks' threads, and lets go of the job.
    pub fn stop(&self) {
        let kept = lock(&self.state).kept.take();
        kept.inspect(|queue| queue.ranks.stop());
    }

    fn install(&self, queue: Arc<Queue>) -> Arc<Queue> {
        if queue.has_peers() {
            view::guard_against_forks();
        }
        let state = &mut *lock(&self.state);
        state.queue = Arc::downgrade(&queue);
        state.kept = (queue.has_peers() || state.floor.is_some()).then(|| queue.clone());
        queue
    }

    /// From now on every job has room for these devices.
    pub(crate) fn set_floor(&self, queue: &Arc<Queue>, devices: usize, options: JobOptions) {
        let state = &mut *lock(&self.state);
        (state.floor, state.kept) = (Some((devices, options)), Some(queue.clone()));
    }

    /// A job with room for a program. `count` gives that program's rank count from the number of processes.
    ///
    /// The caller must have the rank lock, and the other processes' agreement unless the job has failed. It must not hold the host's lock.
    pub(crate) fn queue_for(
        &self,
        options: JobOptions,
        count: impl Fn(usize) -> hal::Result<usize>,
    ) -> Result<Arc<Queue>> {
        let (_replacing, floor) = (lock(&self.replacing), lock(&self.state).floor);
        let chosen = Some(options.backend).filter(|it| *it != BackendChoice::Auto);
        let backend = chosen.or(floor.map(|(_, options)| options.backend)).unwrap_or_default();
        let needed = |job: &Job| -> hal::Result<usize> {
            Ok(count(job.processes())?.next_multiple_of(job.processes()).max(floor.map_or(0, |(count, _)| count)))
        };
        let replaced = self.queue();
        if let Some(current) = replaced.clone() {
            let (ranks, needed) = (&current.ranks, needed(current.job())?);
            // GCL's collectives take every rank of the job.
            let fits = needed == ranks.count() || (needed < ranks.count() && backend != BackendChoice::Gcl);
            match current.job().failure() {
                None if fits && current.backend == backend => return Ok(current),
                _ if current.has_peers() => current.job().leave()?,
                failure => lock(&self.state).failures.extend(failure),
            }
            ranks.stop();
            let state = &mut *lock(&self.state);
            (state.queue, state.kept) = (Weak::new(), None);
        }
        let start = || -> Result<_> {
            let job = self.join(options.backend(backend))?;
            let queue = needed(&job).and_then(|count| Queue::start(&job, count, backend));
            Ok(self.install(queue.inspect_err(|_| _ = job.leave())?))
        };
        let next = start();
        replaced.inspect(|replaced| replaced.move_calls(&next));
        next
    }

    /// Ends a job of this process alone, if the host has since met other processes.
    pub(crate) fn outgrow_solitude(&self) -> Result {
        let Some(alone) = self.queue().filter(|it| !it.has_peers()) else { return Ok(()) };
        let heeds_others = Setting("LAUNCHER").text().is_none_or(|choice| choice != "none");
        if heeds_others && lock(&self.state).floor.is_none() && matches!(self.start()?, Start::Rendezvous(_)) {
            alone.ranks.stop();
            lock(&self.state).queue = Weak::new();
        }
        Ok(())
    }
}
