//! A module that stays loaded on this process's ranks, each on its own thread.

use crate::{Error, Job, LocalRank, Module, Patience, Rank, Result, TensorMut};
use collectives::Channel;
use manifest::ElementType;
use std::{
    fmt::{self, Display},
    marker::PhantomData,
    num::NonZeroUsize,
    panic::{AssertUnwindSafe, catch_unwind},
    str::FromStr,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

/// Compiled code keeps its scratch space on the stack.
const STACK_BYTES: usize = 16 << 20;
const FAILURE_POLL: Duration = Duration::from_millis(50);

/// One of IREE's CPU drivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// Runs everything on the rank's thread.
    LocalSync,
    /// Runs dispatches on a worker for each of the rank's cores.
    LocalTask,
}

impl Driver {
    pub fn name(self) -> &'static str {
        match self {
            Self::LocalSync => "local-sync",
            Self::LocalTask => "local-task",
        }
    }
}

impl FromStr for Driver {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = [Self::LocalSync, Self::LocalTask].into_iter().find(|driver| driver.name() == text);
        found.ok_or_else(|| Error::Invalid(format!("unknown driver '{text}'; choose local-sync or local-task")))
    }
}

impl Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// By default, the module's rank count. If that is open: one rank for each process under a
    /// launcher, and otherwise the fewest that the module allows.
    pub ranks: Option<usize>,
    /// By default, `local-task` if each rank has more than one worker.
    pub driver: Option<Driver>,
    /// Each rank's worker threads on `local-task`. By default, one for each of its cores.
    pub workers: Option<NonZeroUsize>,
}

impl SessionOptions {
    pub fn ranks(self, ranks: Option<usize>) -> Self {
        Self { ranks, ..self }
    }

    pub fn driver(self, driver: Option<Driver>) -> Self {
        Self { driver, ..self }
    }

    pub fn workers(self, workers: Option<NonZeroUsize>) -> Self {
        Self { workers, ..self }
    }

    /// The rank count that a session with these options has, if the module allows it.
    fn rank_count(&self, job: &Job, module: &Module) -> Result<usize> {
        let (grid, processes) = (module.grid(), job.processes());
        let ranks =
            self.ranks.or(module.ranks()).unwrap_or(if processes > 1 { processes } else { grid.fewest_ranks() });
        match grid.fit(ranks) {
            Some(_) => Ok(ranks),
            None => Err(Error::Invalid(format!("{} needs {grid}, but the job has {ranks}", module.name()))),
        }
    }
}

type Task = Box<dyn FnOnce(&mut LocalRank) + Send>;

struct Worker {
    tasks: mpsc::Sender<Task>,
    thread: JoinHandle<()>,
    world: Channel,
}

/// Any error in a session ends its job, on every process. A job has one session.
pub struct Session {
    job: Job,
    workers: Vec<Worker>,
}

/// Work that the ranks are doing. Dropping it does not stop them.
pub struct Running<'a, T> {
    job: Job,
    finished: mpsc::Receiver<(usize, T)>,
    values: Vec<Option<T>>,
    missing: usize,
    session: PhantomData<&'a mut Session>,
}

impl Session {
    /// Every process of the job must call this, with the same module.
    pub fn new(job: &Job, module: &Module, options: SessionOptions) -> Result<Self> {
        Self::connect(job, module, options).map_err(|error| job.fail(error).into())
    }

    fn connect(job: &Job, module: &Module, options: SessionOptions) -> Result<Self> {
        let ranks = options.rank_count(job, module)?;
        let loaded =
            job.all_gather("load the module", Patience::UntilTimeout, &(module.digest(), module.name().to_owned()))?;
        if let Some(other) = loaded.iter().position(|(digest, _)| *digest != loaded[0].0) {
            let (first, second, rank) =
                (&loaded[0].1, &loaded[other].1, Rank(other * (ranks / job.processes()).max(1)));
            return Err(Error::Module(format!(
                "the ranks loaded different modules: rank 0's {first} differs from {rank}'s {second}"
            )));
        }
        module.check_cpu()?;

        let mut session = Self { job: job.clone(), workers: Vec::new() };
        for world in job.connect(ranks, module.manifest())? {
            let ((tasks, inbox), module, channel) = (mpsc::channel::<Task>(), module.clone(), world.clone());
            let serve = move || {
                let start = || LocalRank::new(module, options, channel.clone());
                if let Some(mut rank) = or_fail(channel.job(), channel.rank(), start) {
                    inbox.into_iter().for_each(|task| task(&mut rank));
                }
            };
            let thread = thread::Builder::new().name(world.rank().to_string()).stack_size(STACK_BYTES).spawn(serve);
            let thread =
                thread.map_err(|error| job.fail(format!("cannot start a thread for {}: {error}", world.rank())))?;
            session.workers.push(Worker { tasks, thread, world });
        }
        session.run(|_| Ok::<_, Error>(()))?;
        Ok(session)
    }

    /// The number of ranks in the whole job.
    pub fn ranks(&self) -> usize {
        self.workers[0].world.size()
    }

    /// This process's ranks, which are consecutive.
    pub fn local_ranks(&self) -> impl ExactSizeIterator<Item = Rank> {
        self.workers.iter().map(|worker| worker.world.rank())
    }

    /// As [`LocalRank::allocate`], from outside the rank's thread.
    pub fn allocate(&self, rank: Rank, element: ElementType, shape: &[usize]) -> Result<TensorMut> {
        let worker = self.workers.get(rank.0.wrapping_sub(self.workers[0].world.rank().0));
        let worker = worker.ok_or_else(|| Error::Invalid(format!("{rank} is not in this process")))?;
        TensorMut::new(worker.world.pool(), element, shape)
    }

    /// Runs `work` on each of this process's ranks at once, and gives their values in rank order.
    ///
    /// If the job fails, this returns without waiting for ranks that are still computing. That is
    /// why `work` cannot borrow.
    pub fn run<T: Send + 'static, E: Display>(
        &mut self,
        work: impl Fn(&mut LocalRank) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let mut running = self.start(work);
        loop {
            if let Some(values) = running.wait(FAILURE_POLL)? {
                return Ok(values);
            }
        }
    }

    /// As [`Self::run`], for a caller that has things to do meanwhile.
    pub fn start<T: Send + 'static, E: Display>(
        &mut self,
        work: impl Fn(&mut LocalRank) -> Result<T, E> + Send + Sync + 'static,
    ) -> Running<'_, T> {
        let (work, (report, finished)) = (Arc::new(work), mpsc::channel());
        for (index, worker) in self.workers.iter().enumerate().filter(|_| self.job.failure().is_none()) {
            let (work, report, job) = (work.clone(), report.clone(), self.job.clone());
            let task = move |rank: &mut LocalRank| {
                let value = or_fail(&job, rank.rank(), || work(rank));
                // Whatever the work holds must be free by the time that the caller goes on.
                drop(work);
                value.map(|value| report.send((index, value)));
            };
            // A rank's thread ends early only after it has failed the job, which `wait` reports.
            let _ = worker.tasks.send(Box::new(task));
        }
        let count = self.workers.len();
        Running {
            job: self.job.clone(),
            finished,
            values: (0..count).map(|_| None).collect(),
            missing: count,
            session: PhantomData,
        }
    }
}

impl<T> Running<'_, T> {
    /// The ranks' values, once all have finished. `None` if none of them did within `limit`.
    pub fn wait(&mut self, limit: Duration) -> Result<Option<Vec<T>>> {
        while self.missing > 0 {
            match (self.finished.recv_timeout(limit), self.job.failure()) {
                (_, Some(failure)) => return Err(failure.into()),
                (Ok((index, value)), _) => (self.values[index], self.missing) = (Some(value), self.missing - 1),
                (Err(mpsc::RecvTimeoutError::Timeout), _) => return Ok(None),
                (Err(mpsc::RecvTimeoutError::Disconnected), _) => {
                    return Err(self.job.fail("a rank's thread has ended").into());
                }
            }
        }
        Ok(Some(self.values.drain(..).flatten().collect()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let threads: Vec<_> = self.workers.drain(..).map(|worker| worker.thread).collect();
        // After a failure a rank may never return.
        if self.job.failure().is_none() {
            threads.into_iter().for_each(|thread| drop(thread.join()));
        }
    }
}

/// Turns an error or a panic on a rank into the job's failure.
fn or_fail<T, E: Display>(job: &Job, rank: Rank, work: impl FnOnce() -> Result<T, E>) -> Option<T> {
    job.fail(match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => format!("{rank}: {error:#}"),
        Err(panic) => {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            format!("{rank} panicked: {}", message.unwrap_or("no message"))
        }
    });
    None
}
