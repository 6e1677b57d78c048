//! The turns that threads take on the process's job, in an order that the processes agree on.

use crate::{
    engine::Engine,
    failure::{Result, failure},
    gate::Pass,
    host::{Caller, host},
    ticket::{Purpose, Ticket, Verdict, describe_absence, judge},
};
use collectives::lock;
use std::time::{Duration, Instant};

/// A thread that is about to use the ranks. It must not hold the host's lock.
#[derive(Clone)]
pub struct Visit {
    pub engine: &'static Engine,
    /// By default, the thread that comes to agree.
    pub caller: Option<Caller>,
    pub timeout: Option<Duration>,
}

/// While it lasts, no other thread uses the ranks, and every process has come for the same purpose.
pub struct Turn {
    pub engine: &'static Engine,
    _pass: Pass,
}

impl Visit {
    pub fn new(engine: &'static Engine, timeout: Option<Duration>) -> Self {
        Self { engine, caller: None, timeout }
    }

    pub fn take_turn(&self, purpose: Purpose) -> Result<Turn> {
        self.agree(self.enter(purpose)?, purpose)
    }

    /// The half of [`Self::take_turn`] that waits for this process's other threads.
    pub fn enter(&self, purpose: Purpose) -> Result<Pass> {
        self.engine.gate.enter(purpose.topic(), || self.check_job())
    }

    /// The half that waits for the other processes.
    pub fn agree(&self, mut pass: Pass, purpose: Purpose) -> Result<Turn> {
        let (topic, is_closing) = (purpose.topic(), matches!(purpose, Purpose::Close));
        while let Some(queue) = self.engine.spanning_queue() {
            queue.ranks.set_timeout(self.timeout);
            let peers = queue.ranks.peers()?;
            let caller = self.caller.map_or_else(|| host().caller(), Ok)?;
            let ours = Ticket { topic, caller, has_rival: pass.is_awaited_for(topic) }.encode();
            // A process may have much to do before it closes.
            let all = if is_closing { peers.patiently(|| peers.all_gather(&ours)) } else { peers.all_gather(&ours) };
            match judge(&Ticket::decode_all(&all?), queue.ranks.local().len()) {
                Verdict::Go => break,
                Verdict::Fail(message) => return Err(failure(queue.ranks.job().fail(message))),
                Verdict::Again(wanted) if wanted == topic => {}
                Verdict::Again(wanted) => {
                    pass.yield_to(wanted);
                    let start = Instant::now();
                    pass = self.engine.gate.enter(topic, || {
                        let is_late = self.timeout.is_some_and(|timeout| start.elapsed() > timeout);
                        if is_late && self.engine.gate.is_reserved_for(wanted) {
                            queue.ranks.job().fail(describe_absence(peers.process(), topic, wanted));
                        }
                        self.check_job()
                    })?;
                }
            }
        }
        lock(&self.engine.state).sessions_closed += u32::from(is_closing);
        Ok(Turn { engine: self.engine, _pass: pass })
    }

    fn check_job(&self) -> Result {
        self.engine.spanning_queue().map_or(Ok(()), |queue| queue.check_lasting_failure())
    }
}

impl Turn {
    /// The number of a session that has just been opened.
    pub fn count_session(&self) -> u32 {
        let mut state = lock(&self.engine.state);
        state.sessions_opened += 1;
        state.sessions_opened
    }
}

impl Drop for Turn {
    /// Each session has a timeout of its own, and between their turns the devices' holds.
    fn drop(&mut self) {
        let floor = lock(&self.engine.state).floor;
        if let Some(((_, options), queue)) = floor.and_then(|floor| Some((floor, self.engine.queue()?))) {
            queue.ranks.set_timeout(options.timeout);
        }
    }
}
