//! The pool on real threads. Its queues have a loom model too.

use iree_collectives_workers::{Projection, ThreadPool, Workers};
use std::{
    hint::black_box,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Barrier,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

const LONG: u64 = 1 << 30;
const UNTIL_HELPERS_SLEEP: Duration = Duration::from_millis(2);

#[test]
fn every_piece_is_done_once_whether_the_helpers_sleep_or_not() {
    for workers in [2, 4, 23] {
        let pool = ThreadPool::new(workers);
        for round in 0..600 {
            let counts = Vec::from_iter((0..1 + round % 59).map(|_| AtomicUsize::new(0)));
            Workers::Pool(&pool).share(counts.len(), LONG, |piece| {
                assert!(piece.worker < workers.min(piece.count));
                counts[piece.index].fetch_add(1, Relaxed);
            });
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
            if round % 50 == 0 {
                thread::sleep(UNTIL_HELPERS_SLEEP);
            }
        }
    }
}

#[test]
fn every_helper_wakes_and_rounds_as_the_poster_does() {
    const WORKERS: usize = 40;
    let (pool, all) = (ThreadPool::new(WORKERS), Barrier::new(WORKERS));
    let halves = |expected: u32| {
        thread::sleep(10 * UNTIL_HELPERS_SLEEP);
        Workers::Pool(&pool).share(WORKERS, LONG, |_| {
            all.wait();
            assert_eq!((black_box(f32::MIN_POSITIVE) / black_box(2.0)).to_bits(), expected);
        })
    };
    cpu::flushing_subnormals(|| halves(0));
    halves(1 << 22);
}

#[test]
fn a_panic_reaches_the_poster_and_spares_the_pool() {
    let pool = ThreadPool::new(3);
    let fail = || Workers::Pool(&pool).share(9, LONG, |piece| assert_ne!(piece.index, 7));
    assert!(catch_unwind(AssertUnwindSafe(fail)).is_err());
    let mut rows = [0; 30];
    Workers::Pool(&pool)
        .share_rows(&mut rows, 3, LONG, |first, run| run.iter_mut().zip(3 * first..).for_each(|(it, at)| *it = at));
    assert!(rows.into_iter().eq(0..30));
}

#[test]
fn a_projection_charges_the_busiest_worker() {
    let projection = Projection::new(4);
    Workers::Projected(&projection).share(10, 1000, |_| {});
    Workers::Projected(&projection).share(1, 50, |_| {});
    assert_eq!((projection.so_far().work, projection.so_far().span), (1050.0, 350.0));
}
