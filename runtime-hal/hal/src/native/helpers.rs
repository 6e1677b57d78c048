//! The threads that share a rank's large ops with it.
//!
//! The rank's own thread starts on the work at once, and never waits for a helper that has taken none. Each thread has
//! its own stretch of the pieces, so that the same data stays in the same cache, and then takes from the others'.

use std::{
    cell::OnceCell,
    hint,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicPtr, AtomicU64, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst},
        },
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// How long an idle helper stays awake. Waking it takes about a tenth of this.
const PATIENCE: Duration = Duration::from_micros(200);
/// After so many, a thread that waits lets others have its core.
const SPINS: usize = 200;
/// Less than this is over before a helper has its data.
const CYCLES_FOR_A_THREAD: u64 = 5000;
const CYCLES_FOR_A_PIECE: u64 = 60_000;
const MOST_PIECES_FOR_A_THREAD: usize = 8;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// They start when they are first needed, on the cores of the thread that needs them.
pub struct Helpers {
    shared: Arc<Shared>,
    threads: OnceCell<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct Shared {
    /// The rank's own comes first.
    queues: Box<[WorkQueue]>,
    /// A [`Work`], which lasts until every piece is done.
    work: AtomicPtr<()>,
    unfinished: AtomicUsize,
    has_panicked: AtomicBool,
    is_closed: AtomicBool,
}

#[derive(Default)]
#[repr(align(128))]
struct WorkQueue {
    /// The end of its stretch in the high half, and its next piece in the low.
    pieces: AtomicU64,
    is_asleep: AtomicBool,
}

impl WorkQueue {
    fn has_work(&self) -> bool {
        let pieces = self.pieces.load(SeqCst);
        (pieces as u32) < (pieces >> 32) as u32
    }

    fn take(&self) -> Option<usize> {
        let next = |pieces: u64| ((pieces as u32) < (pieces >> 32) as u32).then_some(pieces + 1);
        self.pieces.fetch_update(AcqRel, Acquire, next).ok().map(|pieces| pieces as u32 as usize)
    }
}

impl Shared {
    fn work_from(&self, own: usize) {
        for queue in self.queues[own..].iter().chain(&self.queues[..own]) {
            while let Some(piece) = queue.take() {
                // SAFETY: a piece can be taken only after its work has been posted, and that lasts until it is done.
                let work = unsafe { *self.work.load(Acquire).cast::<Work>() };
                if catch_unwind(AssertUnwindSafe(|| work(piece))).is_err() {
                    self.has_panicked.store(true, Relaxed);
                }
                self.unfinished.fetch_sub(1, Release);
            }
        }
    }

    fn help(&self, own: usize) {
        let (queue, mut idle_since) = (&self.queues[own], Instant::now());
        while !self.is_closed.load(SeqCst) {
            if spin_until(|| queue.has_work()) {
                self.work_from(own);
                idle_since = Instant::now();
            } else if idle_since.elapsed() > PATIENCE {
                queue.is_asleep.store(true, SeqCst);
                if !queue.has_work() {
                    thread::park();
                }
                queue.is_asleep.store(false, SeqCst);
                idle_since = Instant::now();
            }
        }
    }
}

/// Gives up after a moment, and then yields.
fn spin_until(holds: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if holds() {
            return true;
        }
        hint::spin_loop();
    }
    thread::yield_now();
    false
}

impl Helpers {
    /// `workers` counts the rank's own thread.
    pub fn new(workers: usize) -> Self {
        let queues = (0..workers).map(|_| WorkQueue::default()).collect();
        Self { shared: Arc::new(Shared { queues, ..Shared::default() }), threads: OnceCell::new() }
    }

    /// How many threads work of about this many cycles is worth.
    pub fn threads_for(&self, cycles: u64) -> usize {
        ((cycles / CYCLES_FOR_A_THREAD) as usize).clamp(1, self.shared.queues.len())
    }

    /// How many pieces to cut it into, so that a thread that is late or slow holds up little.
    pub fn pieces_for(&self, cycles: u64) -> usize {
        match self.threads_for(cycles) {
            1 => 1,
            threads => threads * ((cycles / CYCLES_FOR_A_PIECE) as usize / threads).clamp(1, MOST_PIECES_FOR_A_THREAD),
        }
    }

    /// Calls `work` with each number below `pieces`, and returns when all are done.
    #[inline]
    pub fn share(&self, pieces: usize, work: Work) {
        if pieces == 1 { work(0) } else { self.post(pieces, work) }
    }

    fn post(&self, pieces: usize, work: Work) {
        let start = |own: usize| {
            let shared = self.shared.clone();
            thread::Builder::new().name("helper".into()).spawn(move || shared.help(own)).ok()
        };
        // The others do the work of one that the system refuses.
        let (shared, threads) =
            (&*self.shared, self.threads.get_or_init(|| (1..self.shared.queues.len()).map_while(start).collect()));
        shared.work.store(ptr::from_ref(&work).cast_mut().cast(), Release);
        shared.unfinished.store(pieces, Release);
        let count = pieces.min(shared.queues.len());
        for (own, queue) in shared.queues[..count].iter().enumerate() {
            let [first, end] = [own, own + 1].map(|it| (pieces * it / count) as u64);
            queue.pieces.store(end << 32 | first, SeqCst);
            if queue.is_asleep.load(SeqCst) && queue.is_asleep.swap(false, SeqCst) {
                threads[own - 1].thread().unpark();
            }
        }
        shared.work_from(0);
        while !spin_until(|| shared.unfinished.load(Acquire) == 0) {}
        assert!(!shared.has_panicked.swap(false, Relaxed), "a piece of an op panicked");
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        for helper in self.threads.take().unwrap_or_default() {
            helper.thread().unpark();
            let _ = helper.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_piece_is_done_once_whether_the_helpers_sleep_or_not() {
        let helpers = Helpers::new(4);
        for round in 0..2000 {
            let counts = Vec::from_iter((0..1 + round % 13).map(|_| AtomicUsize::new(0)));
            helpers.share(counts.len(), &|piece| _ = counts[piece].fetch_add(1, Relaxed));
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
            if round % 100 == 0 {
                thread::sleep(2 * PATIENCE);
            }
        }
    }
}
