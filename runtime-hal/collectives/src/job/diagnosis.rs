//! Decides from the ranks' statuses whether the job is stuck, and says why.
//!
//! Statuses are not taken at one moment, and need not be. A rank cannot go on without a message
//! that its peer has not sent, and that stays true while the peer has returned or is itself blocked.

use super::activity::{FOR_GOOD, Status, WaitStatus};
use crate::model::{Rank, name_each};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

const WAITS_SHOWN: usize = 4;

pub struct Evidence<'a> {
    pub statuses: BTreeMap<Rank, &'a Status>,
    /// Ranks whose process has not been heard from for a while, in order.
    pub silent: Vec<Rank>,
}

impl Evidence<'_> {
    fn waits(&self) -> impl Iterator<Item = (&Status, &WaitStatus)> {
        let heard = self.statuses.values().filter(|status| self.silent.binary_search(&status.rank).is_err());
        heard.filter_map(|status| Some((*status, status.wait.as_ref()?)))
    }

    /// The peers that have certainly not sent what `waiter` needs.
    fn blockers<'a>(&'a self, waiter: &'a Status) -> impl Iterator<Item = &'a Status> {
        waiter.wait.iter().flat_map(|wait| &wait.absent).filter_map(|absent| {
            let (peer, (medium, number)) = (*self.statuses.get(&absent.rank)?, absent.message?);
            let index = peer.sent.binary_search_by_key(&waiter.rank, |(rank, _)| *rank).ok()?;
            (peer.sent[index].1[medium as usize] < number).then_some(peer)
        })
    }

    fn returned(&self) -> Vec<Rank> {
        let ahead_of = |waiter| self.blockers(waiter).filter(move |peer| peer.invocations > waiter.invocations);
        let mut ahead: Vec<&Status> = self.waits().flat_map(|(waiter, _)| ahead_of(waiter)).collect();
        // A process leaves with all its ranks, though only one may be waited for.
        if ahead.iter().any(|peer| peer.invocations == FOR_GOOD) {
            ahead.extend(self.statuses.values().filter(|status| status.invocations == FOR_GOOD));
        }
        ahead.iter().map(|peer| peer.rank).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The ranks that are each blocked by another of them, and block one.
    fn in_cycles(&self) -> BTreeSet<Rank> {
        let blocked_by = |(waiter, _)| self.blockers(waiter).map(move |peer| (waiter.rank, peer.rank));
        let blocked_by = without_dead_ends(self.waits().flat_map(blocked_by).collect());
        let blocking = without_dead_ends(blocked_by.into_iter().map(|(waiter, peer)| (peer, waiter)).collect());
        blocking.into_iter().map(|(rank, _)| rank).collect()
    }

    pub fn longest_wait(&self) -> Duration {
        self.waits().map(|(_, wait)| wait.duration).max().unwrap_or_default()
    }

    pub fn awaited(&self) -> BTreeSet<Rank> {
        self.waits().flat_map(|(_, wait)| &wait.absent).map(|absent| absent.rank).collect()
    }

    /// The ranks that hold the others up. One that is itself waiting is not a cause, unless there is no other.
    pub fn causes(&self) -> Vec<Rank> {
        let (awaited, waiting) = (self.awaited(), self.waits().map(|(status, _)| status.rank).collect());
        let candidates =
            [self.silent.clone(), awaited.difference(&waiting).copied().collect(), awaited.into_iter().collect()];
        candidates.into_iter().find(|ranks| !ranks.is_empty()).unwrap_or_default()
    }

    /// Why the job can never go on, if it cannot.
    pub fn impasse(&self) -> Option<String> {
        let returned = self.returned();
        let headline = if !returned.is_empty() {
            format!("{} returned while others wait for it", name_each(&returned))
        } else if !self.in_cycles().is_empty() {
            "deadlock: the ranks wait for each other in different collectives".into()
        } else {
            return None;
        };
        Some(headline + &self.describe_waits())
    }

    /// Completes the phrase "waiting for …", if a rank waits for an accelerator.
    pub fn awaited_device(&self) -> Option<String> {
        let (status, wait) = self.waits().find(|(_, wait)| wait.is_for_device && self.silent.is_empty())?;
        Some(format!("the device of {} in {}", status.rank, wait.call))
    }

    pub fn describe_waits(&self) -> String {
        let mut alike: Vec<(Vec<Rank>, Vec<Rank>, &WaitStatus)> = Vec::new();
        let mut indices = BTreeMap::new();
        for (status, wait) in self.waits() {
            let absent: Vec<Rank> =
                wait.absent.iter().map(|absent| absent.rank).collect::<BTreeSet<_>>().into_iter().collect();
            let index = *indices.entry((absent.clone(), &wait.call)).or_insert(alike.len());
            match alike.get_mut(index) {
                Some((ranks, ..)) => ranks.push(status.rank),
                None => alike.push((vec![status.rank], absent, wait)),
            }
        }
        // In a tree most ranks wait for one that is itself waiting, which says little.
        let is_waiting = |rank: &Rank| self.statuses.get(rank).is_some_and(|status| status.wait.is_some());
        let in_cycles = self.in_cycles();
        alike.sort_by_key(|(ranks, absent, _)| absent.iter().all(is_waiting) && !in_cycles.contains(&ranks[0]));
        let mut text = String::new();
        for (ranks, absent, wait) in alike.iter().filter(|(_, absent, _)| !absent.is_empty()).take(WAITS_SHOWN) {
            let verb = if ranks.len() == 1 { "waits" } else { "wait" };
            text += &format!("\n  {} {verb} for {} in {}", name_each(ranks), name_each(absent), wait.call);
            wait.recent.iter().rev().for_each(|call| text += &format!("\n    after {call}"));
        }
        text
    }
}

/// The edges from which a path goes on for ever.
fn without_dead_ends(mut edges: BTreeSet<(Rank, Rank)>) -> BTreeSet<(Rank, Rank)> {
    let from = |rank| (rank, Rank(0))..(rank, Rank(usize::MAX));
    let mut reversed: BTreeSet<_> = edges.iter().map(|(start, end)| (*end, *start)).collect();
    let mut suspects: Vec<Rank> = edges.iter().map(|(_, end)| *end).collect();
    while let Some(rank) = suspects.pop() {
        if edges.range(from(rank)).next().is_none() {
            for (end, start) in Vec::from_iter(reversed.range(from(rank)).copied()) {
                reversed.remove(&(end, start));
                edges.remove(&(start, end));
                suspects.push(start);
            }
        }
    }
    edges
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::activity::{Absent, Medium};

    /// A rank that has sent `sent` messages to the other of two, and may await one of its.
    fn status(rank: usize, invocations: u64, sent: u64, awaited: Option<u64>) -> Status {
        let other = Rank(1 - rank);
        let wait = awaited.map(|number| WaitStatus {
            call: "all_reduce".into(),
            recent: Vec::new(),
            duration: Duration::from_secs(1),
            is_for_device: false,
            absent: vec![Absent { rank: other, message: Some((Medium::Network, number)) }],
        });
        Status { rank: Rank(rank), invocations, sent: vec![(other, [0, sent])], wait }
    }

    fn diagnose(statuses: [Status; 2]) -> Option<String> {
        let statuses = statuses.iter().map(|status| (status.rank, status)).collect();
        Evidence { statuses, silent: Vec::new() }.impasse()
    }

    #[test]
    fn a_message_still_on_its_way_is_no_failure() {
        assert_eq!(diagnose([status(0, 0, 5, Some(5)), status(1, 1, 5, None)]), None);
        assert_eq!(diagnose([status(0, 0, 5, Some(5)), status(1, 0, 5, Some(6))]), None);
    }

    #[test]
    fn a_count_that_has_yet_to_be_asked_for_proves_nothing() {
        assert_eq!(diagnose([status(0, 0, 5, Some(5)), Status { sent: Vec::new(), ..status(1, 1, 4, None) }]), None);
    }

    #[test]
    fn a_message_that_can_never_be_sent_is_one() {
        assert!(diagnose([status(0, 0, 5, Some(5)), status(1, 1, 4, None)]).unwrap().starts_with("rank 1 returned"));
        assert!(diagnose([status(0, 0, 4, Some(5)), status(1, 0, 4, Some(5))]).unwrap().starts_with("deadlock"));
    }
}
