//! The end of some work, which threads can wait for or be called back at.

use super::position::QueuePosition;
use crate::{
    failure::{Result, failure},
    host::{host, unlocked},
};
use collectives::{INTERRUPT_POLL, lock};
use std::{
    mem,
    sync::{Arc, Mutex, OnceLock},
    thread,
    time::{Duration, Instant},
};

/// Waking a thread takes longer than a whole small call, so a wait first polls for this long.
const POLL: Duration = Duration::from_micros(100);

type Listener = Box<dyn FnOnce(&Result) + Send>;

#[derive(Default)]
pub struct Event {
    outcome: OnceLock<Result>,
    listeners: Mutex<Vec<Listener>>,
    /// Of the queued call that settles it.
    position: OnceLock<QueuePosition>,
}

impl Event {
    pub fn settled(outcome: Result) -> Arc<Self> {
        Arc::new(Self { outcome: outcome.into(), ..Self::default() })
    }

    /// Only the first outcome counts.
    pub fn settle(&self, outcome: Result) {
        let outcome = self.outcome.get_or_init(|| outcome);
        let listeners = mem::take(&mut *lock(&self.listeners));
        listeners.into_iter().for_each(|listener| listener(outcome));
    }

    pub fn is_settled(&self) -> bool {
        self.outcome.get().is_some()
    }

    pub fn poll_briefly(&self) {
        let mut start = None;
        while !self.is_settled() && start.get_or_insert_with(Instant::now).elapsed() < POLL {
            thread::yield_now();
        }
    }

    /// An interruption ends the wait, and leaves the event as it is.
    pub fn wait(&self) -> Result {
        if let Some(outcome) = self.outcome.get() {
            return outcome.clone();
        }
        self.check_wait()?;
        unlocked(|| {
            self.poll_briefly();
            self.outcome.get().cloned().unwrap_or_else(|| self.sleep_until_settled())
        })
    }

    fn sleep_until_settled(&self) -> Result {
        let sleeper = thread::current();
        self.listen(move |_| sleeper.unpark());
        loop {
            thread::park_timeout(INTERRUPT_POLL);
            match self.outcome.get() {
                Some(outcome) => return outcome.clone(),
                None => host().check_interrupt()?,
            }
        }
    }

    pub(crate) fn set_position(&self, position: QueuePosition) {
        self.position.get_or_init(|| position);
    }

    /// An event for work that follows straight on this one's.
    pub fn follower(&self) -> Arc<Self> {
        Arc::new(Self { position: self.position.clone(), ..Self::default() })
    }

    pub(crate) fn is_held_up_by(&self, call: &QueuePosition) -> bool {
        !self.is_settled() && self.position.get().is_some_and(|position| call.holds_up(position))
    }

    /// Fails if this thread is in a callback, and might wait for ever.
    pub fn check_wait(&self) -> Result {
        match QueuePosition::current().is_some_and(|current| self.is_held_up_by(&current)) {
            true => Err(failure(
                "a callback needs an array that its own call or a later one makes; pass it the array as an argument",
            )),
            false => Ok(()),
        }
    }

    /// Says that the program is about to be given the outcome.
    pub fn note_awaited(&self) {
        self.listen(|outcome| _ = outcome.as_ref().inspect_err(|failure| failure.note_raised()));
    }

    /// `listener` runs at once, or on the thread that settles the event.
    pub fn listen(&self, listener: impl FnOnce(&Result) + Send + 'static) {
        let mut listeners = lock(&self.listeners);
        let Some(outcome) = self.outcome.get() else { return listeners.push(Box::new(listener)) };
        drop(listeners);
        listener(outcome);
    }
}
