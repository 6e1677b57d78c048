//! Lets one thread at a time use the ranks.

use crate::{
    failure::{Result, failure},
    host::{INTERRUPT_POLL, host, unlocked},
};
use collectives::lock;
use std::sync::{Arc, Condvar, Mutex};

/// What a thread has come for, as a number that means the same in every process.
pub type Topic = [u64; 2];

#[derive(Default)]
pub struct Gate {
    state: Mutex<State>,
    opened: Condvar,
}

#[derive(Default)]
struct State {
    is_taken: bool,
    /// Only a thread with this topic may pass next.
    reserved_for: Option<Topic>,
    waiting: Vec<Topic>,
}

/// Opens the gate when it is dropped.
pub struct Pass(Arc<Gate>);

impl Gate {
    /// An error from `check`, which is called now and then, ends the wait.
    pub fn enter(self: &Arc<Self>, topic: Topic, check: impl Fn() -> Result) -> Result<Pass> {
        let is_shut = |state: &mut State| state.is_taken || state.reserved_for.is_some_and(|it| it != topic);
        let mut state = lock(&self.state);
        if is_shut(&mut state) && host().is_in_interrupt() {
            return Err(failure("a signal handler cannot use the ranks during a call; set a flag, and act after it"));
        }
        state.waiting.push(topic);
        let mut outcome = Ok(());
        while outcome.is_ok() && is_shut(&mut state) {
            drop(state);
            unlocked(|| drop(self.opened.wait_timeout_while(lock(&self.state), INTERRUPT_POLL, is_shut)));
            outcome = check().and_then(|()| host().check_interrupt());
            state = lock(&self.state);
        }
        let place = state.waiting.iter().position(|it| *it == topic).expect("it was added");
        state.waiting.swap_remove(place);
        outcome?;
        (state.is_taken, state.reserved_for) = (true, None);
        Ok(Pass(self.clone()))
    }

    pub fn is_reserved_for(&self, topic: Topic) -> bool {
        lock(&self.state).reserved_for == Some(topic)
    }
}

impl Pass {
    pub fn is_awaited_for(&self, topic: Topic) -> bool {
        lock(&self.0.state).waiting.contains(&topic)
    }

    pub fn yield_to(self, topic: Topic) {
        lock(&self.0.state).reserved_for = Some(topic);
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.is_taken = false;
        if !state.waiting.is_empty() {
            self.0.opened.notify_all();
        }
    }
}
