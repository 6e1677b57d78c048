//! What a front end shows when something has gone wrong.

use collectives::{OUT_OF_MEMORY, lock};
use std::{
    collections::VecDeque,
    fmt::{self, Display},
    sync::{Arc, Mutex},
};

const MOST_REMEMBERED: usize = 256;

/// The last messages that the program has been given.
static RAISED: Mutex<VecDeque<Arc<str>>> = Mutex::new(VecDeque::new());

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// One failure reaches many arrays, which share it.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: Kind,
    pub message: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Failed,
    OutOfMemory,
    /// The caller passed something that cannot be right.
    Invalid,
    /// The host has ended a wait, and knows why.
    Interrupted,
    /// A library's function has failed, with this of XLA's codes.
    Foreign(u32),
}

pub fn failure(error: impl Display) -> Failure {
    let message: Arc<str> = error.to_string().into();
    Failure { kind: if message.contains(OUT_OF_MEMORY) { Kind::OutOfMemory } else { Kind::Failed }, message }
}

pub fn invalid(error: impl Display) -> Failure {
    Failure { kind: Kind::Invalid, ..failure(error) }
}

/// Whether the program has been told of a failure with this text.
pub fn was_raised(text: &str) -> bool {
    lock(&RAISED).iter().any(|message| message.contains(text))
}

impl Failure {
    /// A front end calls this as it gives the failure to the program, so that it is not shown again at exit.
    pub fn note_raised(&self) {
        let mut raised = lock(&RAISED);
        if !raised.contains(&self.message) {
            raised.truncate(MOST_REMEMBERED);
            raised.push_front(self.message.clone());
        }
    }
}

impl From<hal::Error> for Failure {
    fn from(error: hal::Error) -> Self {
        failure(error)
    }
}

impl From<collectives::Error> for Failure {
    fn from(error: collectives::Error) -> Self {
        failure(error)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
