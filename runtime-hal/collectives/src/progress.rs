//! A rank's queue of collectives in flight, and the thread that runs them while the rank computes.
//!
//! They run one at a time and in order, as blocking calls do, so they have the same fingerprints and the same bits.

use crate::{
    backend::Attention,
    model::{Error, Result},
    system::{interrupt::INTERRUPT_POLL, lock, wake_promptly},
};
use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
    thread::{self, Thread},
};

/// Without an [`Attention`], it runs on the rank's own thread.
pub type Task = Box<dyn FnOnce(Option<&Attention>) -> Result<()> + Send>;

/// Its thread starts when it is first needed, on the cores of the thread that needs it.
#[derive(Default)]
pub struct Progress {
    shared: Arc<Shared>,
    /// `None` if the system has refused it. Each collective then runs at its wait.
    thread: OnceLock<Option<Thread>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_finished_one: Condvar,
    /// A blocking call looks only at this.
    is_busy: AtomicBool,
    /// For the task that is running.
    attention: Attention,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Task>,
    is_running_one: bool,
    /// Counts of tasks, since the first.
    started: u64,
    awaited: u64,
    finished: u64,
    /// The first. Any error ends the job, so the later tasks fail at once.
    error: Option<Error>,
}

impl Shared {
    /// Says whether there was one to run.
    fn run_next(&self, mut queue: MutexGuard<Queue>, attention: Option<&Attention>) -> bool {
        if queue.is_running_one {
            return false;
        }
        let Some(task) = queue.waiting.pop_front() else { return false };
        queue.is_running_one = true;
        self.attention.set(queue.awaited > queue.finished);
        drop(queue);

        let outcome = catch_unwind(AssertUnwindSafe(|| task(attention)));
        let outcome = outcome.unwrap_or_else(|_| Err(Error::System("a collective panicked; this is a bug".into())));
        let mut queue = lock(&self.queue);
        queue.is_running_one = false;
        queue.finished += 1;
        queue.error = queue.error.take().or(outcome.err());
        self.is_busy.store(queue.finished < queue.started, Release);
        if queue.finished <= queue.awaited {
            self.has_finished_one.notify_all();
        }
        true
    }

    fn serve(&self) {
        wake_promptly();
        while !self.is_closed.load(Acquire) {
            if !self.run_next(lock(&self.queue), Some(&self.attention)) {
                thread::park();
            }
        }
    }
}

impl Progress {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.shared.is_busy.load(Acquire)
    }

    /// How many tasks there have been.
    pub fn started(&self) -> u64 {
        lock(&self.shared.queue).started
    }

    /// Gives the count that [`Self::wait`] takes for it.
    pub fn start(&self, task: Task) -> u64 {
        let mut queue = lock(&self.shared.queue);
        queue.waiting.push_back(task);
        queue.started += 1;
        self.shared.is_busy.store(true, Release);
        let (count, is_running_one) = (queue.started, queue.is_running_one);
        drop(queue);
        self.thread.get_or_init(|| {
            let shared = self.shared.clone();
            let spawned = thread::Builder::new().name("progress".into()).spawn(move || shared.serve());
            spawned.ok().map(|handle| handle.thread().clone())
        });
        if !is_running_one {
            self.wake();
        }
        count
    }

    /// Returns once the first `count` tasks have ended, in whatever way. It calls `now_and_then` meanwhile.
    pub fn wait(&self, count: u64, mut now_and_then: impl FnMut()) -> Result<()> {
        let shared = &*self.shared;
        loop {
            let mut queue = lock(&shared.queue);
            if queue.finished >= count {
                let outcome = queue.error.clone().map_or(Ok(()), Err);
                // It leaves the queue alone while this thread runs a task.
                if !queue.is_running_one && !queue.waiting.is_empty() {
                    self.wake();
                }
                return outcome;
            }
            queue.awaited = queue.awaited.max(count);
            if queue.is_running_one {
                shared.attention.set(true);
                self.wake();
                drop(
                    shared.has_finished_one.wait_timeout(queue, INTERRUPT_POLL).unwrap_or_else(PoisonError::into_inner),
                );
                now_and_then();
            } else {
                shared.run_next(queue, None);
            }
        }
    }

    fn wake(&self) {
        self.thread.get().into_iter().flatten().for_each(Thread::unpark);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Release);
        self.wake();
    }
}
