//! The wait for the other processes to start, when there is no monitor yet.

use crate::{
    model::{Error, NoticeSchedule, Result},
    system::{interrupt::Interrupts, log},
};
use std::time::{Duration, Instant};

pub struct StartWait {
    start: Instant,
    limit: Option<Duration>,
    /// The first to give up ends the others, through the launcher, before they repeat its message.
    stagger: Duration,
    absent: String,
    /// `None` if another process speaks for this one.
    notices: Option<NoticeSchedule>,
    interrupts: Interrupts,
}

impl StartWait {
    /// `absent` names those that are waited for.
    pub fn new(limit: Option<Duration>, process: usize, absent: String, is_reporter: bool) -> Self {
        let (start, stagger) = (Instant::now(), Duration::from_millis(500) * process.min(3) as u32);
        let notices = is_reporter.then(NoticeSchedule::default);
        Self { start, limit, stagger, absent, notices, interrupts: Interrupts::since(start) }
    }

    /// Call it often. It fails when the wait should end.
    pub fn check(&mut self) -> Result<()> {
        let (waited, absent) = (self.start.elapsed(), &self.absent);
        if let Some(limit) = self.limit.filter(|limit| waited > limit.saturating_add(self.stagger)) {
            let seconds = limit.as_secs_f64();
            return Err(Error::System(format!("timed out after {seconds} s waiting for {absent} to start")));
        }
        if self.interrupts.has_come() {
            return Err(Error::System(format!("interrupted while waiting for {absent} to start")));
        }
        if self.notices.as_mut().is_some_and(|notices| notices.is_due(waited, waited)) {
            log(&format!("after {} s, still waiting for {absent} to start", waited.as_secs()));
        }
        Ok(())
    }
}
