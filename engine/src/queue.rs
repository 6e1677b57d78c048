//! One job's ranks in this process, and the calls that they have yet to finish.

use crate::{
    event::Event,
    failure::{Result, failure},
};
use collectives::lock;
use hal::{BackendChoice, Job, Ranks};
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

/// How far a caller may run ahead of the ranks. Each waiting call holds its arguments.
const MOST_CALLS_AHEAD: usize = 32;
const FAILURE_POLL: Duration = Duration::from_millis(50);

pub struct Queue {
    pub ranks: Ranks,
    pub backend: BackendChoice,
    /// For each rank of each call, oldest first: its event, and whether it needs the other ranks.
    unfinished: Mutex<VecDeque<(Arc<Event>, bool)>>,
}

impl Queue {
    pub fn start(job: &Job, count: usize, backend: BackendChoice) -> hal::Result<Arc<Self>> {
        let queue = Arc::new(Self { ranks: Ranks::start(job, count)?, backend, unfinished: Mutex::default() });
        let watched = Arc::downgrade(&queue);
        let watcher = thread::Builder::new().name("failures".into()).spawn(move || watch(&watched));
        watcher.map_err(|error| job.fail(format!("cannot start a thread: {error}")))?;
        Ok(queue)
    }

    pub fn job(&self) -> &Job {
        self.ranks.job()
    }

    pub fn has_peers(&self) -> bool {
        self.job().processes() > 1
    }

    /// Fails if the job has, and no later one can take its place.
    pub fn check_lasting_failure(&self) -> Result {
        self.job().failure().filter(|_| self.has_peers()).map_or(Ok(()), |reason| Err(failure(reason)))
    }

    /// Waits while too many calls do.
    pub fn wait_for_room(&self) {
        let mut unfinished = lock(&self.unfinished);
        while unfinished.front().is_some_and(|(oldest, _)| oldest.is_settled()) {
            unfinished.pop_front();
        }
        let excess = unfinished.len().checked_sub(MOST_CALLS_AHEAD * self.ranks.local().len());
        let awaited = excess.map(|excess| unfinished[excess].0.clone());
        drop(unfinished);
        awaited.map(|event| event.wait());
    }

    /// Takes note of one rank's part in a call. If that `communicates`, it fails when the job does.
    pub fn expect(&self, event: &Arc<Event>, communicates: bool) {
        lock(&self.unfinished).push_back((event.clone(), communicates));
    }

    pub fn wait_until_idle(&self) {
        let unfinished = lock(&self.unfinished).clone();
        unfinished.iter().for_each(|(event, _)| drop(event.wait()));
    }

    /// A rank that is computing learns of a failure only at its next collective.
    fn pass_on_failure(&self) {
        if let Some(reason) = self.job().failure().map(failure) {
            let doomed = Vec::from_iter(lock(&self.unfinished).iter().filter(|it| it.1).map(|it| it.0.clone()));
            doomed.iter().for_each(|event| event.settle(Err(reason.clone())));
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.pass_on_failure();
    }
}

fn watch(queue: &Weak<Queue>) {
    while queue.upgrade().map(|queue| queue.pass_on_failure()).is_some() {
        thread::sleep(FAILURE_POLL);
    }
}
