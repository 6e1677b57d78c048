//! Deals a job's pieces, and tells when all are done. It takes no lock, and never waits.
//!
//! A job is posted with one store. Each queue works out its own stretch from that, and reports to its parent in a tree.

#[cfg(test)]
use loom::sync::atomic::{AtomicU64, AtomicUsize};
#[cfg(not(test))]
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{
    ops::Range,
    sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release},
};

const COUNT_BITS: u32 = 16;
pub const MOST_PIECES: usize = (1 << COUNT_BITS) - 1;
const CHILDREN: usize = 4;
/// A helper stops stealing after so many queues in a row that have nothing.
const MOST_EMPTY_QUEUES: usize = 8;

/// A job's number, and a count of its pieces. At a microsecond each, the numbers last for eight years.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Job(u64);

pub struct Queues {
    posted: Padded<AtomicU64>,
    /// The first is the poster's, and the root of the tree.
    queues: Box<[Padded<Queue>]>,
    finished: Padded<AtomicU64>,
}

/// Has cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

#[derive(Default)]
struct Queue {
    /// The last [`Job`] that any piece was taken for, with the count of those.
    taken: AtomicU64,
    /// Its pieces that are done, and its children whose pieces all are.
    reports: AtomicUsize,
}

impl Job {
    fn number(self) -> u64 {
        self.0 >> COUNT_BITS
    }

    fn count(self) -> usize {
        self.0 as usize & MOST_PIECES
    }

    fn with_count(number: u64, count: usize) -> Self {
        Self(number << COUNT_BITS | count as u64)
    }
}

impl Queues {
    pub fn new(workers: usize) -> Self {
        let [posted, finished] = Default::default();
        Self { posted, queues: (0..workers).map(|_| Padded::default()).collect(), finished }
    }

    /// Only one thread may post, and only once its last job has finished.
    pub fn post(&self, pieces: usize) -> Job {
        assert!((1..=MOST_PIECES).contains(&pieces));
        let job = Job::with_count(self.posted().number() + 1, pieces);
        self.posted.0.store(job.0, Release);
        job
    }

    pub fn posted(&self) -> Job {
        Job(self.posted.0.load(Acquire))
    }

    pub fn has_finished(&self, job: Job) -> bool {
        self.finished.0.load(Acquire) >= job.number()
    }

    /// The first so many have a stretch of it.
    pub fn workers_for(&self, job: Job) -> usize {
        job.count().min(self.queues.len())
    }

    pub fn children(&self, job: Job, parent: usize) -> Range<usize> {
        CHILDREN * parent + 1..(CHILDREN * (parent + 1) + 1).min(self.workers_for(job))
    }

    /// Calls `work` with the pieces that `worker` can get. After the poster's turn, every piece has been taken.
    pub fn work_on(&self, job: Job, worker: usize, work: impl Fn(usize)) {
        let mut empty_queues = 0;
        for queue in (worker..self.workers_for(job)).chain(0..worker) {
            let [first, end] = [queue, queue + 1].map(|it| self.start_of_stretch(job, it));
            let mut done = 0;
            while let Some(offset) = self.take(job, queue, end - first) {
                work(first + offset);
                done += 1;
            }
            if done > 0 {
                self.report(job, queue, done);
            }
            empty_queues = if done > 0 { 0 } else { empty_queues + 1 };
            if self.has_finished(job) || (worker > 0 && empty_queues == MOST_EMPTY_QUEUES) {
                break;
            }
        }
    }

    fn start_of_stretch(&self, job: Job, queue: usize) -> usize {
        job.count() * queue / self.workers_for(job)
    }

    /// A helper that is late may still ask for an old job's piece.
    fn take(&self, job: Job, queue: usize, length: usize) -> Option<usize> {
        let taken = |last: Job| if last.number() == job.number() { last.count() } else { 0 };
        let one_more = |last: Job| {
            (last.number() <= job.number() && taken(last) < length)
                .then(|| Job::with_count(job.number(), taken(last) + 1).0)
        };
        let last = self.queues[queue].0.taken.fetch_update(Relaxed, Relaxed, |last| one_more(Job(last))).ok()?;
        Some(taken(Job(last)))
    }

    fn report(&self, job: Job, mut queue: usize, mut count: usize) {
        loop {
            let pieces = self.start_of_stretch(job, queue + 1) - self.start_of_stretch(job, queue);
            let reports = &self.queues[queue].0.reports;
            if reports.fetch_add(count, AcqRel) + count < pieces + self.children(job, queue).len() {
                return;
            }
            reports.store(0, Relaxed);
            if queue == 0 {
                return self.finished.0.store(job.number(), Release);
            }
            (queue, count) = ((queue - 1) / CHILDREN, 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use loom::{cell::UnsafeCell, model::Builder, sync::Arc, thread};

    /// Loom reports any two uses of a cell that the queues do not order.
    fn check(workers: usize, jobs: &'static [usize], preemptions: usize) {
        let mut model = Builder::new();
        model.preemption_bound = Some(preemptions);
        model.check(move || {
            let cells = Vec::from_iter((0..jobs.iter().copied().max().unwrap()).map(|_| UnsafeCell::new(0)));
            let shared = Arc::new((Queues::new(workers), cells));
            // SAFETY: loom checks each access.
            let add_one = |cell: &UnsafeCell<usize>| cell.with_mut(|count| unsafe { *count += 1 });
            let start = |worker: usize| {
                let shared = shared.clone();
                thread::spawn(move || {
                    let ((queues, cells), job) = (&*shared, shared.0.posted());
                    if worker < queues.workers_for(job) {
                        queues.work_on(job, worker, |piece| add_one(&cells[piece]));
                    }
                })
            };
            let (helpers, (queues, cells)) = (Vec::from_iter((1..workers).map(start)), &*shared);
            for &pieces in jobs {
                let job = queues.post(pieces);
                queues.work_on(job, 0, |piece| add_one(&cells[piece]));
                while !queues.has_finished(job) {
                    thread::yield_now();
                }
                for (piece, cell) in cells.iter().enumerate() {
                    // SAFETY: as above.
                    assert_eq!(cell.with_mut(|count| unsafe { count.replace(0) }), usize::from(piece < pieces));
                }
            }
            helpers.into_iter().for_each(|helper| helper.join().unwrap());
        });
    }

    #[test]
    fn a_late_helper_takes_nothing_of_a_later_job() {
        check(2, &[3, 2, 4], 3);
    }

    #[test]
    fn each_piece_is_done_once_before_its_job_has_finished() {
        check(3, &[4, 2], 1);
    }
}
