//! The turns that threads take on the process's job, in an order that the processes agree on.

use super::{
    engine::Engine,
    intent::{Intent, Purpose, Verdict, describe_absence, judge},
    rank_lock::RankGuard,
};
use crate::{
    failure::{Result, failure},
    host::{Caller, host},
};
use collectives::lock;
use hal::Timeout;
use std::time::Instant;

/// A thread that is about to use the ranks. It must not hold the host's lock.
#[derive(Clone)]
pub struct AccessRequest {
    pub engine: &'static Engine,
    /// By default, the thread that comes to agree.
    pub caller: Option<Caller>,
    pub timeout: Timeout,
}

/// While it lasts, no other thread uses the ranks, and every process has come for the same purpose.
pub struct Access {
    pub engine: &'static Engine,
    _guard: RankGuard,
}

impl AccessRequest {
    pub fn new(engine: &'static Engine, timeout: Timeout) -> Self {
        Self { engine, caller: None, timeout }
    }

    pub fn acquire(&self, purpose: Purpose) -> Result<Access> {
        self.agree(self.enter(purpose)?, purpose)
    }

    /// The half of [`Self::acquire`] that waits for this process's other threads.
    pub fn enter(&self, purpose: Purpose) -> Result<RankGuard> {
        self.engine.rank_lock.enter(purpose.topic(), || self.check_job())
    }

    /// The half that waits for the other processes.
    pub fn agree(&self, mut guard: RankGuard, purpose: Purpose) -> Result<Access> {
        let (topic, is_closing) = (purpose.topic(), matches!(purpose, Purpose::Close));
        while let Some(queue) = self.engine.spanning_queue() {
            queue.ranks.set_timeout(self.timeout);
            let peers = queue.ranks.peers()?;
            let caller = self.caller.map_or_else(|| host().caller(), Ok)?;
            let ours = Intent { topic, caller, has_rival: guard.is_awaited_for(topic) }.encode();
            // A process may have much to do before it closes.
            let all = if is_closing { peers.patiently(|| peers.all_gather(&ours)) } else { peers.all_gather(&ours) };
            match judge(&Intent::decode_all(&all?), queue.ranks.local().len()) {
                Verdict::Go => break,
                Verdict::Fail(message) => return Err(failure(queue.ranks.job().fail(message))),
                Verdict::Again(wanted) if wanted == topic => {}
                Verdict::Again(wanted) => {
                    guard.yield_to(wanted);
                    let start = Instant::now();
                    guard = self.engine.rank_lock.enter(topic, || {
                        let is_late = self.timeout.limit().is_some_and(|timeout| start.elapsed() > timeout);
                        if is_late && self.engine.rank_lock.is_reserved_for(wanted) {
                            queue.ranks.job().fail(describe_absence(peers.process(), topic, wanted));
                        }
                        self.check_job()
                    })?;
                }
            }
        }
        lock(&self.engine.state).sessions_closed += u32::from(is_closing);
        Ok(Access { engine: self.engine, _guard: guard })
    }

    fn check_job(&self) -> Result {
        self.engine.spanning_queue().map_or(Ok(()), |queue| queue.check_lasting_failure())
    }
}

impl Access {
    /// The number of a session that has just been opened.
    pub fn count_session(&self) -> u32 {
        let mut state = lock(&self.engine.state);
        state.sessions_opened += 1;
        state.sessions_opened
    }
}

impl Drop for Access {
    /// Each session has a timeout of its own, and between their turns the devices' holds.
    fn drop(&mut self) {
        let floor = lock(&self.engine.state).floor;
        if let Some(((_, options), queue)) = floor.and_then(|floor| Some((floor, self.engine.queue()?))) {
            queue.ranks.set_timeout(options.timeout);
        }
    }
}
