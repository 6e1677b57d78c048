//! One job's ranks in this process, and the calls that they have yet to finish.

use super::movable::MovableCall;
use crate::{
    failure::{Kind, Result, failure},
    program::call::Call,
    values::event::Event,
};
use collectives::lock;
use hal::{BackendChoice, Job, Rank, Ranks};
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
    /// For each rank of each call, oldest first.
    unfinished: Mutex<VecDeque<(Arc<Event>, AfterFailure)>>,
    /// By local rank: the end of the last [`MovableCall`] that it has a part in.
    last_movable: Mutex<Vec<Option<Arc<Event>>>>,
}

/// What becomes of a call when its job fails.
#[derive(Clone)]
pub enum AfterFailure {
    /// It needs no other rank.
    GoesOn,
    Fails,
    /// Unless it has begun.
    Moves(Arc<MovableCall>, Arc<dyn Mover>),
}

/// Brings a call to the next job.
pub trait Mover: Send + Sync {
    /// Has the failed job replaced, if nothing else has.
    fn replace_job(&self);
    fn queue_on(&self, queue: &Arc<Queue>, parts: Vec<Call>);
}

impl Queue {
    pub fn start(job: &Job, count: usize, backend: BackendChoice) -> hal::Result<Arc<Self>> {
        let ranks = Ranks::start(job, count)?;
        let last_movable = Mutex::new(vec![None; ranks.local().len()]);
        let queue = Arc::new(Self { ranks, backend, unfinished: Mutex::default(), last_movable });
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

    /// Waits while too many calls do. At an interruption the call is still made, as the other processes' are, and the
    /// host raises that afterwards.
    pub fn wait_for_room(&self) {
        let mut unfinished = lock(&self.unfinished);
        let settled = unfinished.iter().take_while(|(event, _)| event.is_settled()).count();
        // They are dropped outside the lock, since that may call the host.
        let _settled = Vec::from_iter(unfinished.drain(..settled));
        let excess = unfinished.len().checked_sub(MOST_CALLS_AHEAD * self.ranks.local().len());
        let awaited = excess.map(|excess| unfinished[excess].0.clone());
        drop(unfinished);
        awaited.map(|event| event.wait());
    }

    /// Takes note of the ranks' parts in a call.
    pub fn expect(&self, events: impl Iterator<Item = Arc<Event>>, after_failure: &AfterFailure) {
        lock(&self.unfinished).extend(events.map(|event| (event, after_failure.clone())));
    }

    /// The job must have no other process.
    pub fn make_movable(&self, ranks: impl Iterator<Item = Rank>, parts: Vec<Call>) -> Arc<MovableCall> {
        let (ended, mut last) = (Arc::<Event>::default(), lock(&self.last_movable));
        let earlier = ranks.filter_map(|rank| last[rank.0].replace(ended.clone()));
        let mut earlier = Vec::from_iter(earlier.filter(|event| !event.is_settled()));
        earlier.dedup_by(|one, other| Arc::ptr_eq(one, other));
        Arc::new(MovableCall::new(parts, earlier, ended))
    }

    /// Fails only if it is interrupted.
    pub fn wait_until_idle(&self) -> Result {
        let events = Vec::from_iter(lock(&self.unfinished).iter().map(|(event, _)| event.clone()));
        let mut failures = events.iter().filter_map(|event| event.wait().err());
        failures.find(|it| it.kind == Kind::Interrupted).map_or(Ok(()), Err)
    }

    /// Gives the calls that this failed job never began to the `next`, in their order, or else tells them why not.
    pub fn move_calls(&self, next: &Result<Arc<Self>>) {
        for (call, mover) in self.pass_on_failure() {
            match (call.take(), next) {
                (Some(parts), Ok(next)) => mover.queue_on(next, parts),
                (Some(parts), Err(reason)) => parts.iter().for_each(|part| part.event.settle(Err(reason.clone()))),
                (None, _) => {}
            }
        }
    }

    /// A rank that is computing learns of a failure only at its next collective. Gives the calls that are to move.
    fn pass_on_failure(&self) -> Vec<(Arc<MovableCall>, Arc<dyn Mover>)> {
        let Some(reason) = self.job().failure().map(failure) else { return Vec::new() };
        let (unfinished, mut to_move) = (lock(&self.unfinished).clone(), Vec::new());
        for (event, after_failure) in unfinished {
            match after_failure {
                AfterFailure::GoesOn => {}
                AfterFailure::Fails => event.settle(Err(reason.clone())),
                AfterFailure::Moves(call, mover) => {
                    call.ended.settle(Ok(()));
                    if call.has_begun() { event.settle(Err(reason.clone())) } else { to_move.push((call, mover)) }
                }
            }
        }
        to_move
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.job().failure().into_iter().for_each(|reason| self.move_calls(&Err(failure(reason))));
    }
}

fn watch(queue: &Weak<Queue>) {
    while let Some(to_move) = queue.upgrade().map(|queue| queue.pass_on_failure()) {
        to_move.first().inspect(|(_, mover)| mover.replace_job());
        drop(to_move);
        thread::sleep(FAILURE_POLL);
    }
}
