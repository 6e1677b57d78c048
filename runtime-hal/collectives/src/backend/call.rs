//! A collective in progress: how it checks its peers, and how it waits for them.

use crate::{
    job::{Absent, Activity, Medium, Watch},
    model::{Error, Fingerprint, Rank, Result},
    system::interrupt::Interrupts,
};
use std::{
    cell::Cell,
    hint, thread,
    time::{Duration, Instant},
};

/// With a core to itself, a rank spins this long before it lets other threads run.
const SPIN: Duration = Duration::from_micros(30);
/// Waking from sleep takes tens of microseconds, which is little only after a wait this long.
const YIELD: Duration = Duration::from_millis(1);
/// After this long, the monitor is told of the wait.
const REPORT: Duration = Duration::from_millis(20);
const POLLS_PER_CLOCK_READ: u32 = 32;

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
        let profiled = self.waited.map(|waited| (waited, Instant::now()));
        let is_done = self.spin(awaited)?;
        awaited.wake_peers();
        let outcome = if is_done { Ok(()) } else { self.wait_long(awaited) };
        if let Some((waited, start)) = profiled {
            waited.set(waited.get() + start.elapsed());
        }
        outcome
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
