//! What each process is about to do with the ranks, and whether they may go ahead.
//!
//! A host's threads reach the ranks in a different order in each process. Those with different purposes follow
//! process 0's order. Two with one purpose cannot be told apart, and would mix their arrays, so that is an error.

use super::rank_lock::Topic;
use crate::host::Caller;

/// Sessions are numbered from 1, in the order of opening.
#[derive(Clone, Copy)]
pub enum Purpose {
    Open,
    Close,
    Call {
        session: u32,
    },
    Put {
        session: u32,
        port: u32,
    },
    Gather {
        session: u32,
        port: u32,
    },
    StartDevices,
    /// An executable's call, which keeps out of the others' turns, and needs no agreement.
    Launch,
}

pub struct Intent {
    pub topic: Topic,
    pub caller: Caller,
    /// Whether another thread of the process waits with the same topic.
    pub has_rival: bool,
}

pub enum Verdict {
    Go,
    /// Every process must come again, with this topic.
    Again(Topic),
    Fail(String),
}

impl Purpose {
    pub fn topic(self) -> Topic {
        let pair = |session: u32, port: u32| u64::from(port) << 32 | u64::from(session);
        match self {
            Self::Open => [0, 0],
            Self::Close => [1, 0],
            Self::Call { session } => [2, pair(session, 0)],
            Self::Put { session, port } => [3, pair(session, port)],
            Self::Gather { session, port } => [4, pair(session, port)],
            Self::StartDevices => [5, 0],
            Self::Launch => [6, 0],
        }
    }
}

fn describe([kind, pair]: Topic) -> String {
    let (session, port) = (pair as u32, pair >> 32);
    match kind {
        0 => "open a session".into(),
        1 => "close a session".into(),
        2 => format!("call session {session}"),
        3 => format!("put array {port} of session {session}"),
        4 => format!("read array {port} of session {session}"),
        _ => "start the devices".into(),
    }
}

impl Intent {
    pub fn encode(&self) -> [u64; 5] {
        [self.topic[0], self.topic[1], self.caller.name, self.caller.has_company.into(), self.has_rival.into()]
    }

    pub fn decode_all(words: &[u64]) -> Vec<Self> {
        let decode = |it: &[u64]| Self {
            topic: [it[0], it[1]],
            caller: Caller { name: it[2], has_company: it[3] != 0 },
            has_rival: it[4] != 0,
        };
        words.chunks(5).map(decode).collect()
    }
}

/// `intents` are by process, each of which has `ranks_each` ranks.
pub fn judge(intents: &[Intent], ranks_each: usize) -> Verdict {
    let (first, close) = (&intents[0], Purpose::Close.topic());
    let Some(other) = intents.iter().position(|it| it.topic != first.topic) else {
        let is_ambiguous = intents.iter().any(|it| it.has_rival || it.caller.name != first.caller.name);
        return match is_ambiguous && first.topic != close {
            true => Verdict::Fail(format!(
                "several threads want to {}, and the processes cannot tell which belong together; \
                 use it from one thread, or give each thread a session of its own",
                describe(first.topic)
            )),
            false => Verdict::Go,
        };
    };
    if intents.iter().all(|it| it.caller.has_company) {
        return Verdict::Again(first.topic);
    }
    let closing = (0..intents.len() * ranks_each).filter(|rank| intents[rank / ranks_each].topic == close);
    let closing: Vec<String> = closing.take(8).map(|rank| format!("rank {rank}")).collect();
    let headline = match closing.is_empty() {
        true => "the processes have gone different ways".into(),
        false => format!("{} returned while others wait for it", closing.join(", ")),
    };
    Verdict::Fail(format!(
        "{headline}: process 0 wants to {}, and process {other} to {}",
        describe(first.topic),
        describe(intents[other].topic)
    ))
}

/// For a process that has waited in vain for a thread with `wanted`.
pub fn describe_absence(process: usize, ours: Topic, wanted: Topic) -> String {
    let (ours, wanted) = (describe(ours), describe(wanted));
    format!("the processes have gone different ways: process 0 wants to {wanted}, and process {process} to {ours}")
}
