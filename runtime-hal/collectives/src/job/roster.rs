//! What a process has last heard of the others, and whether it has waited too long for them.

use super::{
    activity::{Occupation, Status},
    diagnosis::Evidence,
};
use crate::model::{Patience, Rank, Timeout, name_each};
use std::{ops::Range, time::Duration};

pub struct Roster {
    /// By process.
    pub peers: Vec<Peer>,
    /// The processes that this one hears from.
    pub contacts: Range<usize>,
    /// Until the ranks are dealt, messages can name only processes.
    pub ranks_per_process: Option<usize>,
    /// A process that has not been heard from for this long has stopped responding.
    pub suspicious_silence: Duration,
}

#[derive(Clone, Default)]
pub struct Peer {
    pub last_heard: Duration,
    pub statuses: Vec<Status>,
    pub contribution: Option<String>,
    occupation: Occupation,
    last_busy: Duration,
}

/// A gather that some processes have yet to come to.
pub struct Latecomers<'a> {
    pub purpose: &'a str,
    pub patience: Patience,
    pub since: Duration,
}

/// What the job is waiting for.
pub struct Holdup {
    pub length: Duration,
    /// For how much of that none of the awaited processes has worked.
    idle: Duration,
    patience: Patience,
    /// Completes the phrase "waiting for …".
    pub description: String,
}

impl Peer {
    pub fn hear(&mut self, statuses: Vec<Status>, occupation: Occupation, now: Duration) {
        (self.statuses, self.occupation) = (statuses, occupation);
        if occupation != Occupation::Idle {
            self.last_busy = now;
        }
    }
}

impl Holdup {
    pub fn exceeds(&self, timeout: Timeout) -> bool {
        let counted = if timeout == Timeout::WhileIdle { self.idle } else { self.length };
        self.patience == Patience::UntilTimeout && timeout.limit().is_some_and(|limit| counted >= limit)
    }
}

impl Roster {
    fn ranks_of(&self, processes: impl IntoIterator<Item = usize>) -> Vec<Rank> {
        let each = self.ranks_per_process.unwrap_or(1);
        processes.into_iter().flat_map(|process| process * each..(process + 1) * each).map(Rank).collect()
    }

    fn peer_of(&self, rank: Rank) -> Option<&Peer> {
        self.peers.get(rank.0 / self.ranks_per_process.unwrap_or(1))
    }

    fn name_ranks(&self, ranks: &[Rank]) -> String {
        format!("{}{}", if self.ranks_per_process.is_some() { "" } else { "MPI " }, name_each(ranks))
    }

    pub fn name(&self, processes: impl IntoIterator<Item = usize>) -> String {
        self.name_ranks(&self.ranks_of(processes))
    }

    pub fn silent_for(&self, limit: Duration, now: Duration) -> Vec<usize> {
        self.contacts.clone().filter(|process| now - self.peers[*process].last_heard > limit).collect()
    }

    pub fn evidence(&self, now: Duration) -> Evidence<'_> {
        Evidence {
            statuses: self.peers.iter().flat_map(|peer| &peer.statuses).map(|status| (status.rank, status)).collect(),
            silent: self.ranks_of(self.silent_for(self.suspicious_silence, now)),
        }
    }

    /// That of the ranks in their collectives. `silence` counts as a wait too.
    pub fn holdup_of_ranks(&self, evidence: &Evidence, silence: Duration, now: Duration) -> Option<Holdup> {
        let (waited, causes) = (evidence.longest_wait(), evidence.causes());
        let description = match evidence.awaited_device() {
            Some(device) => device,
            None if causes.is_empty() => return None,
            None => name_each(&causes) + &evidence.describe_waits() + &self.whereabouts(&causes, evidence),
        };
        let idle = self.idle_time(evidence.awaited(), now).min(waited).max(silence);
        Some(Holdup { length: waited.max(silence), idle, patience: Patience::UntilTimeout, description })
    }

    pub fn holdup_of_gather(&self, evidence: &Evidence, gather: Latecomers, now: Duration) -> Holdup {
        let late = self.ranks_of((0..self.peers.len()).filter(|process| self.peers[*process].contribution.is_none()));
        let description =
            format!("{} to {}{}", self.name_ranks(&late), gather.purpose, self.whereabouts(&late, evidence));
        let length = now - gather.since;
        Holdup { length, idle: self.idle_time(late, now).min(length), patience: gather.patience, description }
    }

    /// Since any of their processes last worked.
    fn idle_time(&self, ranks: impl IntoIterator<Item = Rank>, now: Duration) -> Duration {
        now - ranks.into_iter().filter_map(|rank| self.peer_of(rank)).map(|it| it.last_busy).max().unwrap_or_default()
    }

    /// A line for each thing that some of them are doing.
    fn whereabouts(&self, ranks: &[Rank], evidence: &Evidence) -> String {
        let doing = |rank: &Rank| match self.peer_of(*rank).map(|peer| peer.occupation).unwrap_or_default() {
            _ if evidence.silent.binary_search(rank).is_ok() => {
                "has stopped responding: its process is frozen or dead, or cannot be reached"
            }
            Occupation::Computing => "is alive, and its process is computing",
            Occupation::Compiling => "is alive, and its process is compiling",
            Occupation::Idle if evidence.statuses.get(rank).is_some_and(|it| it.wait.is_some()) => {
                "is alive, and waits in a collective"
            }
            Occupation::Idle => "is alive, and its process is outside any call, such as in its script or at its files",
        };
        let mut ranks = ranks.to_vec();
        ranks.sort_by_key(doing);
        let alike = ranks.chunk_by(|first, second| doing(first) == doing(second));
        alike.map(|ranks| format!("\n  {} {}", self.name_ranks(ranks), doing(&ranks[0]))).collect()
    }
}
