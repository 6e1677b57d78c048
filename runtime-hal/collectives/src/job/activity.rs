//! What a rank is doing, kept where the monitor can read it.

use crate::{Rank, catalog::Catalog, fingerprint::Fingerprint, lock};
use serde::{Deserialize, Serialize};
use std::{
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::Duration,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Medium {
    SharedMemory,
    Network,
}

/// A peer that a rank waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Absent {
    pub rank: Rank,
    /// The number of the message that has not come; `None` if the peer has yet to take ours.
    pub message: Option<(Medium, u64)>,
}

#[repr(align(128))]
pub struct Activity {
    pub rank: Rank,
    pub catalog: Arc<Catalog>,
    pub cores: usize,
    /// There are more ranks than cores, so spinning would only keep a peer from running.
    pub shares_cores: bool,
    /// How many calls of the program have returned.
    invocations: AtomicU64,
    /// By rank and medium. Only the rank itself writes them, so they need no atomic addition.
    sent: Box<[[AtomicU64; 2]]>,
    wait: Mutex<Option<Wait>>,
}

struct Wait {
    call: Fingerprint,
    recent: Vec<Fingerprint>,
    since: Duration,
    absent: Vec<Absent>,
}

/// A consistent copy of an [`Activity`], for process 0 to judge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub rank: Rank,
    pub invocations: u64,
    /// For each rank that has had any, in order: the messages to it, by medium.
    pub sent: Vec<(Rank, [u64; 2])>,
    pub wait: Option<WaitStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitStatus {
    pub call: String,
    pub recent: Vec<String>,
    pub duration: Duration,
    pub absent: Vec<Absent>,
}

/// Withdraws the report when dropped.
pub struct WaitReport<'a>(&'a Activity);

/// Unused counters on either side keep other threads' data off the counters' cache lines.
const PADDING: usize = 8;

impl Activity {
    pub fn new(rank: Rank, ranks: usize, catalog: Arc<Catalog>, cores: usize) -> Self {
        let sent = (0..ranks + 2 * PADDING).map(|_| Default::default()).collect();
        Self {
            rank,
            catalog,
            cores: cores.max(1),
            shares_cores: cores == 0,
            invocations: 0.into(),
            sent,
            wait: None.into(),
        }
    }

    #[inline]
    pub fn invocation(&self) -> u64 {
        self.invocations.load(Relaxed)
    }

    pub fn finish_invocation(&self) {
        self.invocations.store(self.invocation().saturating_add(1), Release);
    }

    pub fn finish_for_good(&self) {
        self.invocations.store(u64::MAX, Release);
    }

    #[inline]
    pub fn messages_to(&self, peer: Rank, medium: Medium) -> u64 {
        self.sent[PADDING + peer.0][medium as usize].load(Relaxed)
    }

    #[inline]
    pub fn count_message(&self, peer: Rank, medium: Medium) -> u64 {
        let number = self.messages_to(peer, medium) + 1;
        self.sent[PADDING + peer.0][medium as usize].store(number, Relaxed);
        number
    }

    pub(crate) fn report_wait(&self, call: Fingerprint, recent: &[Fingerprint], now: Duration) -> WaitReport<'_> {
        let recent = recent.iter().copied().filter(|call| *call != Fingerprint::default()).collect();
        *lock(&self.wait) = Some(Wait { call, recent, since: now, absent: Vec::new() });
        WaitReport(self)
    }

    /// A waiting rank cannot go on while we hold its lock, and the counters of one that has
    /// returned include everything that it sent before.
    pub fn status(&self, now: Duration) -> Status {
        let wait = lock(&self.wait);
        let invocations = self.invocations.load(Acquire);
        let counts = self.sent[PADDING..].iter().map(|counts| counts.each_ref().map(|count| count.load(Relaxed)));
        let sent = counts
            .enumerate()
            .filter(|(_, counts)| *counts != [0, 0])
            .map(|(rank, counts)| (Rank(rank), counts))
            .collect();
        let wait = wait.as_ref().map(|wait| WaitStatus {
            call: self.catalog.describe(&wait.call),
            recent: wait.recent.iter().map(|call| self.catalog.describe(call)).collect(),
            duration: now.saturating_sub(wait.since),
            absent: wait.absent.clone(),
        });
        Status { rank: self.rank, invocations, sent, wait }
    }
}

impl WaitReport<'_> {
    pub fn set_absent(&self, absent: Vec<Absent>) {
        if let Some(wait) = &mut *lock(&self.0.wait) {
            wait.absent = absent;
        }
    }
}

impl Drop for WaitReport<'_> {
    fn drop(&mut self) {
        *lock(&self.0.wait) = None;
    }
}
