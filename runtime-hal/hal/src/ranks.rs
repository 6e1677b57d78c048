//! A job's ranks in this process. They have the threads, the devices and the memory, and programs come and go.

use crate::{
    error::{Error, Result},
    memory::Memory,
    peers::Peers,
    running::or_fail,
    target,
    worker::{RankState, RunningWorkers, Worker},
};
use collectives::{Channel, Crew, Generation, Job, Rank, Timeout, lock};
use std::{
    convert::Infallible,
    mem,
    ops::Range,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{
            AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    thread,
    time::{Duration, Instant},
};

/// The ranks on which [`Program`](crate::Program)s are loaded. Any of those takes another's tensors without a copy.
///
/// Every process must load and run the same programs, in the same order. Cloning shares the ranks, which stop when
/// the last clone and the last program have gone.
#[derive(Clone)]
pub struct Ranks(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub crew: Arc<Crew>,
    leaders: Channel,
    generation: Generation,
    /// Held while work is handed out, so that every rank gets it in one order.
    queue: Mutex<Queue>,
    unfinished: Arc<AtomicUsize>,
}

#[derive(Default)]
pub(crate) struct Queue {
    workers: Vec<Worker>,
    pub programs_loaded: u64,
    /// How many times work has been handed out.
    turns: u64,
    /// How many lazy programs' calls have had collectives and a rank in every process. The processes count those alike.
    pub common_calls: u64,
    /// The program that ran last, unless the processes have done something else together since.
    pub current: Option<u64>,
}

impl Ranks {
    /// Deals `count` ranks to the processes in equal consecutive blocks. A job does this once, and an error ends it.
    pub fn start(job: &Job, count: usize) -> Result<Self> {
        let crew = Arc::new(Crew::connect(job, count)?);
        target::agree(job).map_err(|error| job.fail(error))?;
        let running = Arc::new(RunningWorkers(crew.clone()));
        let start = |rank| {
            Worker::start(Rank(rank), running.clone())
                .map_err(|error| job.fail(format!("cannot start a thread for rank {rank}: {error}")))
        };
        let workers = crew.local().map(start).collect::<Result<_, _>>()?;
        Ok(Self(Arc::new(Shared {
            leaders: crew.enlist_leaders(),
            crew,
            generation: Generation::current(),
            queue: Mutex::new(Queue { workers, ..Queue::default() }),
            unfinished: Arc::default(),
        })))
    }

    pub fn job(&self) -> &Job {
        self.0.crew.job()
    }

    /// Whether shared memory carries every collective.
    pub fn is_on_one_host(&self) -> bool {
        self.0.crew.is_on_one_host()
    }

    /// The number of ranks in the whole job.
    pub fn count(&self) -> usize {
        self.0.crew.ranks()
    }

    pub fn local(&self) -> Range<usize> {
        self.0.crew.local()
    }

    /// False once the job has failed or been left, or the ranks have been stopped.
    pub fn is_running(&self) -> bool {
        self.0.queue().is_ok()
    }

    /// Replaces the job's limit on every wait for a peer.
    pub fn set_timeout(&self, timeout: impl Into<Timeout>) {
        self.0.crew.set_timeout(timeout.into());
    }

    /// Ends the threads, once they are idle, and with them every program. Tensors stay readable.
    pub fn stop(&self) {
        self.0.stop();
    }

    #[doc(hidden)]
    pub fn memory(&self, rank: Rank) -> Result<Memory> {
        Ok(Memory(self.0.crew.pool(rank)?.clone()))
    }

    /// Queues works that need no program, each for a local rank, as one turn.
    #[doc(hidden)]
    pub fn send(&self, works: impl Iterator<Item = (Rank, impl FnOnce() + Send + 'static)>) -> Result<()> {
        self.0.hand_out(
            &mut *self.0.queue_despite_failure()?,
            works.map(|(rank, work)| (rank, |_: &mut RankState| work())),
        );
        Ok(())
    }

    /// Says that this process's ranks, which must be idle, will make no more calls.
    #[doc(hidden)]
    pub fn retire(&self) {
        self.0.crew.retire();
    }

    /// Waits until the ranks are idle. Every process must call this at the same point.
    #[doc(hidden)]
    pub fn peers(&self) -> Result<Peers<'_>> {
        const PAUSE: Duration = Duration::from_micros(50);
        let start = Instant::now();
        // Not under the queue's lock, which a callback may need.
        while self.0.unfinished.load(Acquire) > 0 {
            self.0.crew.check()?;
            // A rank counts its work as finished just after it has woken the caller.
            if start.elapsed() < PAUSE { thread::yield_now() } else { thread::sleep(PAUSE) }
        }
        self.0.queue()?.current = None;
        self.local().for_each(|rank| self.0.crew.begin_epoch(Rank(rank)));
        Ok(Peers::new(&self.0.crew, &self.0.leaders))
    }
}

impl Shared {
    pub fn queue(&self) -> Result<MutexGuard<'_, Queue>> {
        self.crew.check()?;
        self.queue_despite_failure()
    }

    /// For work that may need no peer, and so outlasts the job's failure.
    pub fn queue_despite_failure(&self) -> Result<MutexGuard<'_, Queue>> {
        match self.crew.check() {
            Ok(()) | Err(collectives::Error::Failed(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Some(lock(&self.queue))
            .filter(|queue| !queue.workers.is_empty())
            .ok_or_else(|| Error::Invalid("the ranks have been stopped".into()))
    }

    /// Queues a work for each of some local ranks, as one turn. A panic in one ends the job.
    pub fn hand_out(
        &self,
        queue: &mut Queue,
        works: impl Iterator<Item = (Rank, impl FnOnce(&mut RankState) + Send + 'static)>,
    ) {
        queue.turns += 1;
        for (rank, work) in works {
            let (crew, unfinished, turn) = (self.crew.clone(), self.unfinished.clone(), queue.turns);
            unfinished.fetch_add(1, Relaxed);
            queue.workers[rank.0 - self.crew.local().start].send(move |state| {
                crew.set_turn(rank, Some(turn));
                or_fail(crew.job(), rank, || {
                    work(state);
                    Ok::<_, Infallible>(())
                });
                crew.set_turn(rank, None);
                unfinished.fetch_sub(1, Release);
            });
        }
    }

    /// A number that no other program on these ranks has.
    pub fn number_program(&self) -> Result<u64> {
        let mut queue = self.queue_despite_failure()?;
        queue.programs_loaded += 1;
        Ok(queue.programs_loaded)
    }

    /// Gives every rank a chore that needs no peer, and does not wait for it.
    pub fn tell(&self, chore: impl Fn(&mut RankState) + Clone + Send + 'static) {
        if !self.generation.is_inherited() {
            lock(&self.queue).workers.iter().for_each(|worker| worker.send(chore.clone()));
        }
    }

    fn stop(&self) {
        if self.generation.is_inherited() {
            return;
        }
        let threads: Vec<_> = mem::take(&mut lock(&self.queue).workers).into_iter().map(Worker::dismiss).collect();
        // After a failure a rank may never return.
        if self.crew.job().failure().is_none() {
            let others = threads.into_iter().filter(|it| it.thread().id() != thread::current().id());
            others.for_each(|thread| drop(thread.join()));
        }
        self.crew.local().flat_map(|rank| self.crew.pool(Rank(rank))).for_each(|pool| pool.trim(true));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        match self.generation.is_inherited() {
            // A forked child has none of the threads.
            true => mem::forget((mem::take(&mut self.queue), self.crew.clone())),
            false => self.stop(),
        }
    }
}
