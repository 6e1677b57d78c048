//! The helper threads, and how they sleep and wake.

use crate::queues::{Job, Padded, Queues};
use std::{
    cell::{Cell, OnceCell},
    hint,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    sync::{
        Arc, OnceLock,
        atomic::{
            AtomicBool, AtomicPtr,
            Ordering::{Relaxed, SeqCst},
            fence,
        },
    },
    thread::{self, JoinHandle, Thread},
    time::{Duration, Instant},
};

/// How long an idle helper stays awake. Waking it takes about a tenth of this.
const PATIENCE: Duration = Duration::from_micros(200);
/// After so many, a thread that waits lets others have its core.
const SPINS: usize = 200;

/// It gets a piece's number, and the worker's.
type Work<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Its helpers start when they are first needed, on the cores of the thread that needs them.
pub struct ThreadPool {
    shared: Arc<Shared>,
    threads: OnceCell<Vec<JoinHandle<()>>>,
    /// For how long helpers have had work, added over them, since that was first asked.
    help: Cell<Option<Duration>>,
}

struct Shared {
    queues: Queues,
    /// A [`Work`], which lasts until its job has finished.
    work: Padded<AtomicPtr<()>>,
    /// By worker.
    sleepers: Box<[Padded<Sleeper>]>,
    has_panicked: AtomicBool,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Sleeper {
    thread: OnceLock<Thread>,
    is_asleep: AtomicBool,
}

impl Shared {
    fn work_on(&self, job: Job, worker: usize) {
        // With the fence in `help`: either a child sees the job, or we see that it sleeps.
        fence(SeqCst);
        for Padded(child) in self.queues.children(job, worker).map(|child| &self.sleepers[child]) {
            if child.is_asleep.load(Relaxed) && child.is_asleep.swap(false, SeqCst) {
                child.thread.get().inspect(|thread| thread.unpark());
            }
        }
        self.queues.work_on(job, worker, |piece| {
            // SAFETY: the work was stored before its job was posted, and lasts until this piece is done.
            let work = unsafe { *self.work.0.load(Relaxed).cast::<Work>() };
            if catch_unwind(AssertUnwindSafe(|| work(piece, worker))).is_err() {
                self.has_panicked.store(true, Relaxed);
            }
        });
    }

    fn help(&self, worker: usize) {
        let (sleeper, mut last, mut idle_since) = (&self.sleepers[worker].0, Job::default(), Instant::now());
        sleeper.thread.get_or_init(thread::current);
        let new_job =
            |last| Some(self.queues.posted()).filter(|it| *it != last && worker < self.queues.workers_for(*it));
        while !self.is_closed.load(SeqCst) {
            if let Some(job) = spin_for(|| new_job(last)) {
                self.work_on(job, worker);
                (last, idle_since) = (job, Instant::now());
            } else if idle_since.elapsed() > PATIENCE {
                sleeper.is_asleep.store(true, SeqCst);
                fence(SeqCst);
                if new_job(last).is_none() {
                    thread::park();
                }
                sleeper.is_asleep.store(false, Relaxed);
                idle_since = Instant::now();
            }
        }
    }
}

/// Gives up after a moment, and then yields.
fn spin_for<T>(look: impl Fn() -> Option<T>) -> Option<T> {
    for _ in 0..SPINS {
        if let Some(found) = look() {
            return Some(found);
        }
        hint::spin_loop();
    }
    thread::yield_now();
    None
}

impl ThreadPool {
    /// `workers` counts the rank's own thread.
    pub fn new(workers: usize) -> Self {
        let (queues, sleepers) = (Queues::new(workers), (0..workers).map(|_| Padded::default()).collect());
        let (work, has_panicked, is_closed) = Default::default();
        Self {
            shared: Arc::new(Shared { queues, work, sleepers, has_panicked, is_closed }),
            threads: OnceCell::new(),
            help: Cell::new(None),
        }
    }

    pub(crate) fn workers(&self) -> usize {
        self.shared.sleepers.len()
    }

    pub(crate) fn help(&self) -> Duration {
        let so_far = self.help.get().unwrap_or_default();
        self.help.set(Some(so_far));
        so_far
    }

    pub(crate) fn run(&self, pieces: usize, work: Work) {
        let start = |worker: usize| {
            let shared = self.shared.clone();
            thread::Builder::new().name("helper".into()).spawn(move || shared.help(worker)).ok()
        };
        // The others do the work of one that the system refuses.
        self.threads.get_or_init(|| (1..self.workers()).map_while(start).collect());
        let (shared, start) = (&*self.shared, self.help.get().map(|_| Instant::now()));
        shared.work.0.store(ptr::from_ref(&work).cast_mut().cast(), Relaxed);
        let job = shared.queues.post(pieces);
        shared.work_on(job, 0);
        while spin_for(|| shared.queues.has_finished(job).then_some(())).is_none() {}
        if let Some(start) = start {
            self.help.set(Some(self.help() + start.elapsed() * (pieces.min(self.workers()) as u32 - 1)));
        }
        if shared.has_panicked.load(Relaxed) {
            shared.has_panicked.store(false, Relaxed);
            panic!("a piece of an op panicked");
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        for helper in self.threads.take().unwrap_or_default() {
            helper.thread().unpark();
            let _ = helper.join();
        }
    }
}
