//! How the process's part in the job ends.

use crate::{
    backend::devices::Devices,
    failure::{Failure, Result, failure, was_raised},
    host::{Caller, unlocked},
    job::{access::AccessRequest, engine::Engine, intent::Purpose},
    values::position::MAIN_LANE,
};
use collectives::lock;
use hal::{Job, JobOptions};
use std::{thread, time::Duration};

/// A launcher ends the job at the first exit, so the others leave that to the process that reports.
const REPORTERS_HEAD_START: Duration = Duration::from_secs(1);

/// The steps of an exit, in order. Each may be left out, or taken twice.
#[derive(Clone, Copy)]
pub struct Exit(&'static Engine);

impl Exit {
    pub fn of(engine: &'static Engine) -> Self {
        Self(engine)
    }

    /// The job, if it has other processes.
    pub fn shared_job(self) -> Option<Job> {
        self.0.spanning_queue().map(|queue| queue.job().clone())
    }

    /// Whether this process should show `text`, with which it is about to end. Under a launcher, all the processes write
    /// to one place, and one on each host shows the job's failure.
    pub fn should_show(self, text: &str) -> bool {
        let job = self.shared_job().filter(|job| !job.is_unsupervised());
        job.filter(|job| job.failure().is_some_and(|it| text.contains(&it.to_string())))
            .is_none_or(|it| it.claim_report())
    }

    /// For a process that leaves the message to another.
    pub fn let_reporter_speak() {
        unlocked(|| thread::sleep(REPORTERS_HEAD_START));
    }

    /// The calls may still need the host. Fails only if it is interrupted.
    pub fn finish_calls(self) -> Result {
        self.0.with_nested().filter_map(Engine::queue).try_for_each(|queue| queue.wait_until_idle())
    }

    /// Closes the sessions, writes the profile, and waits for the other processes. The ranks run nothing afterwards.
    pub fn leave_job(self) -> Result {
        self.finish_calls()?;
        unlocked(|| {
            self.close_sessions();
            let Some(queue) = self.0.queue().filter(|queue| queue.ranks.is_running()) else {
                let devices = Devices::running().filter(|it| !it.has_peers() && it.profiler.has_file());
                return devices.map_or(Ok(()), |it| it.profiler.write_file(it.queue(MAIN_LANE)?.job()));
            };
            // Peers that wait for this process in a collective must hear that it has left, and not time out.
            queue.ranks.retire();
            let written = Devices::running().map_or(Ok(()), |devices| devices.profiler.write_file(queue.job()));
            // A failure of the job's is for `take_unraised_failures`.
            let left = queue.job().leave().map_err(Into::into).and(written);
            left.or_else(|error| queue.job().failure().map(drop).ok_or(error))
        })
    }

    /// The jobs' failures that the program never came to see, as far as they are this process's to show.
    pub fn take_unraised_failures(self) -> Vec<Failure> {
        let of_engine = |engine: &Engine| {
            let earlier = std::mem::take(&mut lock(&engine.state).failures);
            earlier.into_iter().chain(engine.job().and_then(|job| job.failure()))
        };
        let failures = self.0.with_nested().flat_map(of_engine).map(failure).filter(|it| !was_raised(&it.message));
        // A process that has raised it has the user's traceback to show with it.
        let failures = failures.inspect(|_| self.shared_job().iter().for_each(|_| Self::let_reporter_speak()));
        failures.inspect(Failure::note_raised).filter(|it| self.should_show(&it.message)).collect()
    }

    /// Gives up after `limit`. Without one, another process may go on with work of its own for any length of time.
    pub fn shut_down_mpi(self, limit: Option<Duration>) -> Result {
        Ok(hal::shut_down_mpi(limit)?)
    }

    /// Other processes may be waiting to close theirs. A failure is left for them to raise.
    fn close_sessions(self) {
        let request =
            AccessRequest { engine: self.0, caller: Some(Caller::default()), timeout: JobOptions::default().timeout };
        let has_open_sessions = || {
            let state = lock(&self.0.state);
            state.sessions_opened > state.sessions_closed
        };
        while let Some(Ok(guard)) = self.0.spanning_queue().map(|_| request.enter(Purpose::Close)) {
            if !has_open_sessions() || request.agree(guard, Purpose::Close).is_err() {
                return;
            }
        }
    }
}
