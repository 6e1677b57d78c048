//! What a rank is doing, kept where the monitor can read it.

use super::tally::Tally;
use crate::{
    model::{ANY_CALLER, Catalog, Fingerprint, Rank},
    system::lock,
};
use serde::{Deserialize, Serialize};
use std::{
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicBool, AtomicU16, AtomicU64,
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
    /// The epoch, and in the low bits how many calls have returned in it.
    invocations: AtomicU64,
    /// The place in the process's queue of the work that it is doing, or `IDLE`.
    turn: AtomicU64,
    /// As in a [`Fingerprint`].
    pub caller: AtomicU16,
    tally: Tally,
    wait: Mutex<Option<Wait>>,
    /// Its waits do not time out, as long as the peers are alive.
    pub is_patient: AtomicBool,
}

struct Wait {
    call: Fingerprint,
    recent: Vec<Fingerprint>,
    since: Duration,
    is_for_device: bool,
    absent: Vec<Absent>,
}

/// A consistent copy of an [`Activity`], for process 0 to judge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub rank: Rank,
    pub invocations: u64,
    /// For each rank that was asked about, in order: the messages to it, by medium.
    pub sent: Vec<(Rank, [u64; 2])>,
    pub wait: Option<WaitStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitStatus {
    pub call: String,
    pub recent: Vec<String>,
    pub duration: Duration,
    /// It waits for an accelerator, and not for a peer.
    pub is_for_device: bool,
    pub absent: Vec<Absent>,
}

/// What a process is doing, other than waiting for its peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Occupation {
    #[default]
    Idle,
    Computing,
    Compiling,
}

/// Withdraws the report when dropped.
pub struct WaitReport<'a>(&'a Activity);

/// A wait names no more peers than this. Each of them is a cause, or waits for one in its turn.
pub const ABSENT_NAMED: usize = 8;
/// The invocations of a rank whose process is leaving.
pub const FOR_GOOD: u64 = u64::MAX;
/// The bits of the invocations that count within an epoch.
const IN_EPOCH: u64 = (1 << 40) - 1;
const IDLE: u64 = u64::MAX;

impl Activity {
    pub fn new(rank: Rank, catalog: Arc<Catalog>) -> Self {
        Self {
            rank,
            catalog,
            invocations: 0.into(),
            turn: IDLE.into(),
            caller: ANY_CALLER.into(),
            tally: Tally::default(),
            wait: None.into(),
            is_patient: false.into(),
        }
    }

    #[inline]
    pub fn invocation(&self) -> u64 {
        self.invocations.load(Relaxed)
    }

    /// Numbered calls take an epoch's second half, which the ranks that count for themselves never reach.
    pub fn begin_invocation(&self, number: u64) {
        let numbered = (self.invocation() & !IN_EPOCH) + IN_EPOCH / 2 + number;
        self.invocations.store(self.invocation().max(numbered), Release);
    }

    pub fn finish_invocation(&self) {
        self.invocations.store(self.invocation().saturating_add(1), Release);
    }

    pub fn begin_epoch(&self) {
        self.invocations.store((self.invocation() | IN_EPOCH).saturating_add(1), Release);
        self.caller.store(ANY_CALLER, Relaxed);
    }

    pub fn turn(&self) -> Option<u64> {
        Some(self.turn.load(Relaxed)).filter(|turn| *turn != IDLE)
    }

    pub fn set_turn(&self, turn: Option<u64>) {
        self.turn.store(turn.unwrap_or(IDLE), Relaxed);
    }

    pub fn is_computing(&self) -> bool {
        self.turn().is_some() && lock(&self.wait).is_none()
    }

    /// The time that it has waited so far does not count towards the timeout.
    pub fn restart_wait(&self, now: Duration) {
        lock(&self.wait).iter_mut().for_each(|wait| wait.since = now);
    }

    pub fn finish_for_good(&self) {
        self.invocations.store(FOR_GOOD, Release);
    }

    #[inline]
    pub fn messages_to(&self, peer: Rank, medium: Medium) -> u64 {
        self.tally.of(peer).sent[medium as usize].load(Relaxed)
    }

    #[inline]
    pub fn count_message(&self, peer: Rank, medium: Medium) -> u64 {
        increment(&self.tally.of(peer).sent[medium as usize])
    }

    /// Counts a message that is to come over the network, and returns its number.
    #[inline]
    pub fn expect_message(&self, peer: Rank) -> u64 {
        increment(&self.tally.of(peer).expected)
    }

    /// By medium.
    pub fn sent_to(&self, peer: Rank) -> [u64; 2] {
        self.tally.find(peer).map_or([0; 2], |counts| counts.sent.each_ref().map(|count| count.load(Relaxed)))
    }

    pub(crate) fn report_wait(&self, call: Fingerprint, recent: &[Fingerprint], now: Duration) -> WaitReport<'_> {
        let recent = recent.iter().copied().filter(|call| *call != Fingerprint::default()).collect();
        *lock(&self.wait) = Some(Wait { call, recent, since: now, is_for_device: false, absent: Vec::new() });
        WaitReport(self)
    }

    /// A waiting rank cannot go on while we hold its lock, and the counters of one that has
    /// returned include everything that it sent before.
    pub fn status(&self, now: Duration, asked_about: impl Iterator<Item = Rank>) -> Status {
        let wait = lock(&self.wait);
        let invocations = self.invocations.load(Acquire);
        let sent = asked_about.map(|peer| (peer, self.sent_to(peer))).collect();
        let wait = wait.as_ref().map(|wait| WaitStatus {
            call: self.catalog.describe(&wait.call),
            recent: wait.recent.iter().map(|call| self.catalog.describe(call)).collect(),
            duration: if self.is_patient.load(Relaxed) { Duration::ZERO } else { now.saturating_sub(wait.since) },
            is_for_device: wait.is_for_device,
            absent: wait.absent.clone(),
        });
        Status { rank: self.rank, invocations, sent, wait }
    }
}

#[inline]
fn increment(count: &AtomicU64) -> u64 {
    let number = count.load(Relaxed) + 1;
    count.store(number, Relaxed);
    number
}

impl WaitReport<'_> {
    pub fn for_device(self) -> Self {
        lock(&self.0.wait).iter_mut().for_each(|wait| wait.is_for_device = true);
        self
    }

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
