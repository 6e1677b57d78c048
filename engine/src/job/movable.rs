//! A call with collectives in a process alone, which the next job takes over if this one fails before it has begun.
//!
//! No rank begins it until the last such call on any of its ranks has ended on all of its own. Otherwise a rank that is
//! ahead would have used up its arguments by the time that another's failure ended the job.

use crate::{program::call::Call, values::event::Event};
use collectives::lock;
use hal::Job;
use std::{
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::AcqRel},
    },
};

pub struct MovableCall {
    earlier: Vec<Arc<Event>>,
    /// Settled once every rank has done its part, or the job has failed.
    pub ended: Arc<Event>,
    unfinished: AtomicUsize,
    state: Mutex<State>,
}

struct State {
    has_begun: bool,
    /// Each is taken by its rank, or all by the next job.
    parts: Vec<Option<Call>>,
}

impl MovableCall {
    pub fn new(parts: Vec<Call>, earlier: Vec<Arc<Event>>, ended: Arc<Event>) -> Self {
        let (unfinished, parts) = (parts.len().into(), parts.into_iter().map(Some).collect());
        Self { earlier, ended, unfinished, state: Mutex::new(State { has_begun: false, parts }) }
    }

    /// Gives `work` one rank's part, unless the call is left for the next job.
    pub fn run(&self, index: usize, job: &Job, work: impl FnOnce(Call)) {
        self.earlier.iter().for_each(|event| drop(event.wait()));
        let mut state = lock(&self.state);
        state.has_begun |= job.failure().is_none();
        let part = if state.has_begun { state.parts[index].take() } else { None };
        drop(state);
        if let Some(part) = part {
            work(part);
        }
        if self.unfinished.fetch_sub(1, AcqRel) == 1 {
            self.ended.settle(Ok(()));
        }
    }

    /// Once the job has failed, this no longer changes.
    pub fn has_begun(&self) -> bool {
        lock(&self.state).has_begun
    }

    /// The job must have failed. `None` if it has begun, or has been taken already.
    pub fn take(&self) -> Option<Vec<Call>> {
        let mut state = lock(&self.state);
        let parts = Vec::from_iter((!state.has_begun).then(|| mem::take(&mut state.parts))?.into_iter().flatten());
        (!parts.is_empty()).then_some(parts)
    }
}
