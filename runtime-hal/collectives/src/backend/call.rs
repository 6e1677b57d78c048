//! A collective in progress: how it checks its peers, and how it waits for them.

use crate::{
    job::{Absent, Activity, Medium, Watch},
    model::{Error, Fingerprint, Rank, Result},
    system::{interrupt::Interrupts, lock},
};
use std::{
    cell::Cell,
    hint,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

/// With a core to itself, a rank spins this long before it lets other threads run.
const SPIN: Duration = Duration::from_micros(30);
/// Waking from sleep takes tens of microseconds, which is little only after a wait this long.
const YIELD: Duration = Duration::from_millis(1);
/// After this long, the monitor is told of the wait.
const REPORT: Duration = Duration::from_millis(20);
const POLLS_PER_CLOCK_READ: u32 = 32;
/// While the rank computes, the naps between polls grow from the first of these to the second.
const NAPS: [Duration; 2] = [Duration::from_micros(50), Duration::from_micros(400)];

/// Since when the rank has been waiting for a collective that another thread runs, if it is.
#[derive(Default)]
pub(crate) struct Attention(Mutex<Option<Instant>>);

impl Attention {
    pub fn set(&self, is_waiting: bool) {
        let mut since = lock(&self.0);
        *since = is_waiting.then(|| since.unwrap_or_else(Instant::now));
    }

    pub fn since(&self) -> Option<Instant> {
        *lock(&self.0)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    /// What the program asked for.
    pub fingerprint: Fingerprint,
    /// What peers are shown. It differs only under GCL.
    pub shown: Fingerprint,
    pub watch: &'a Watch,
    pub activity: &'a Activity,
    /// There are more ranks than cores, so spinning would only keep a peer from running.
    pub shares_cores: bool,
    /// The last few collectives that this rank completed.
    pub recent: &'a [Fingerprint],
    /// Adds up the time spent waiting, when there is a profile.
    pub waited: Option<&'a Cell<Duration>>,
    /// If this is not the rank's own thread.
    pub attention: Option<&'a Attention>,
}

/// Messages that have yet to arrive or leave.
pub(crate) trait Awaited {
    fn is_done(&mut self) -> Result<bool>;
    /// Called once, after the first few polls, whether or not they succeeded.
    fn wake_peers(&self) {}
    /// Whether the sender seems to need the core that we would spin on. A busy machine puts ranks together.
    fn is_on_our_core(&mut self) -> bool {
        false
    }
    /// Blocks briefly. The wait has so far taken `elapsed`.
    fn sleep(&mut self, elapsed: Duration);
    fn absent(&self) -> Vec<Absent>;
}

impl Call<'_> {
    /// Counts a message to `peer`, and returns its number, from 1.
    #[inline]
    pub fn count_message(&self, peer: Rank, medium: Medium) -> u64 {
        self.activity.count_message(peer, medium)
    }

    /// Compares what we told `peer` with what it told us.
    #[inline]
    pub fn verify(&self, ours: Fingerprint, peer: Rank, theirs: Fingerprint) -> Result<()> {
        if ours.mirrored().matches(theirs) { Ok(()) } else { Err(self.mismatch(ours, peer, theirs)) }
    }

    #[cold]
    fn mismatch(&self, ours: Fingerprint, peer: Rank, theirs: Fingerprint) -> Error {
        Error::Mismatch(self.activity.catalog.describe_mismatch([(self.activity.rank, ours), (peer, theirs)]))
    }

    /// Runs `work`, which waits for an accelerator. It cannot be interrupted, but the job fails if it takes too long.
    pub fn on_device<T>(&self, work: impl FnOnce() -> T) -> T {
        let _report = self.activity.report_wait(self.fingerprint, self.recent, self.watch.now()).for_device();
        work()
    }

    /// Spins, then yields, then sleeps, until the messages are through or the job has failed.
    #[inline]
    pub fn wait(&self, awaited: &mut impl Awaited) -> Result<()> {
        if let Some(attention) = self.attention
            && self.wait_beside_the_rank(awaited, attention)?
        {
            return Ok(());
        }
        let profiled = self.waited.map(|waited| (waited, Instant::now()));
        let is_done = self.spin(awaited)?;
        awaited.wake_peers();
        let outcome = if is_done { Ok(()) } else { self.wait_long(awaited) };
        if let Some((waited, start)) = profiled {
            waited.set(waited.get() + start.elapsed());
        }
        outcome
    }

    /// Leaves the core to the rank, until that waits too. The rank is not blocked so far, so the monitor is told nothing.
    fn wait_beside_the_rank(&self, awaited: &mut impl Awaited, attention: &Attention) -> Result<bool> {
        let (start, mut is_done) = (Instant::now(), awaited.is_done()?);
        awaited.wake_peers();
        while !is_done && attention.since().is_none() {
            self.watch.check()?;
            thread::park_timeout((start.elapsed() / 4).clamp(NAPS[0], NAPS[1]));
            // MPI may take one poll to read a message, and another to answer it or to say so.
            is_done = awaited.is_done()? || awaited.is_done()?;
        }
        Ok(is_done)
    }

    #[inline]
    fn spin(&self, awaited: &mut impl Awaited) -> Result<bool> {
        for _ in 0..if self.shares_cores { 1 } else { POLLS_PER_CLOCK_READ } {
            if awaited.is_done()? {
                return Ok(true);
            }
            hint::spin_loop();
        }
        Ok(false)
    }

    fn wait_long(&self, awaited: &mut impl Awaited) -> Result<()> {
        let (start, mut report) = (Instant::now(), None);
        let mut interrupts = Interrupts::since(start);
        loop {
            let elapsed = start.elapsed();
            if elapsed > YIELD {
                self.watch.check()?;
                if elapsed > REPORT {
                    self.watch.check_interrupt(&mut interrupts)?;
                    let report = report.get_or_insert_with(|| {
                        self.activity.report_wait(self.fingerprint, self.recent, self.watch.now())
                    });
                    report.set_absent(awaited.absent());
                }
                awaited.sleep(elapsed);
            } else if elapsed > SPIN || self.shares_cores || awaited.is_on_our_core() {
                thread::yield_now();
            } else if self.spin(awaited)? {
                return Ok(());
            }
            if awaited.is_done()? {
                return Ok(());
            }
        }
    }
}
