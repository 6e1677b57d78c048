//! Lets one thread at a time use the ranks.

use crate::{
    failure::{Result, failure},
    host::{host, unlocked},
};
use collectives::{INTERRUPT_POLL, lock};
use std::sync::{Arc, Condvar, Mutex};

/// What a thread has come for, as a number that means the same in every process.
pub type Topic = [u64; 2];

#[derive(Default)]
pub struct RankLock {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    is_taken: bool,
    /// Only a thread with this topic may have it next.
    reserved_for: Option<Topic>,
    waiting: Vec<Topic>,
}

/// Releases the lock when it is dropped.
pub struct RankGuard(Arc<RankLock>);

impl RankLock {
    /// An error from `check`, which is called now and then, ends the wait.
    pub fn enter(self: &Arc<Self>, topic: Topic, check: impl Fn() -> Result) -> Result<RankGuard> {
        let must_wait = |state: &mut State| state.is_taken || state.reserved_for.is_some_and(|it| it != topic);
        let mut state = lock(&self.state);
        if must_wait(&mut state) && host().is_in_interrupt() {
            return Err(failure("a signal handler cannot use the ranks during a call; set a flag, and act after it"));
        }
        state.waiting.push(topic);
        let mut outcome = Ok(());
        while outcome.is_ok() && must_wait(&mut state) {
            drop(state);
            unlocked(|| drop(self.released.wait_timeout_while(lock(&self.state), INTERRUPT_POLL, must_wait)));
            outcome = check().and_then(|()| host().check_interrupt());
            state = lock(&self.state);
        }
        let place = state.waiting.iter().position(|it| *it == topic).expect("it was added");
        state.waiting.swap_remove(place);
        outcome?;
        (state.is_taken, state.reserved_for) = (true, None);
        Ok(RankGuard(self.clone()))
    }

    pub fn is_reserved_for(&self, topic: Topic) -> bool {
        lock(&self.state).reserved_for == Some(topic)
    }
}

impl RankGuard {
    pub fn is_awaited_for(&self, topic: Topic) -> bool {
        lock(&self.0.state).waiting.contains(&topic)
    }

    pub fn yield_to(self, topic: Topic) {
        lock(&self.0.state).reserved_for = Some(topic);
    }
}

impl Drop for RankGuard {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.is_taken = false;
        if !state.waiting.is_empty() {
            self.0.released.notify_all();
        }
    }
}
