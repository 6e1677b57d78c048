//! The protocol between the processes' monitors.
//!
//! Process 0 is the judge. The others send it their ranks' statuses, their contributions to
//! gathers, and their failures. It answers with a heartbeat, the gathered values, and the one
//! failure that counts. Only when it falls silent does another process judge for itself.
//!
//! No process sends or keeps anything for every pair of ranks. The judge's heartbeat asks for just the counts of
//! messages that some rank waits for, and what all processes gather is passed down a tree.

use super::{
    activity::{Activity, Status},
    diagnosis::Evidence,
    post::Post,
    store::{Entries, Store, StoreRequest},
};
use crate::model::{Failure, Patience, Rank, Result, name_each};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, ops::Range, sync::Arc, time::Duration};

const JUDGE: usize = 0;
const FAN_OUT: usize = 8;
/// A job of so few ranks reports all its counts unasked, which saves a diagnosis two heartbeats.
const FEW_RANKS: usize = 16;
/// Without a launcher, a process that is silent for this long is taken for dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

/// A rank, and one that waits for it.
type Question = (Rank, Rank);

/// What a gather is for. Processes that disagree about it have gone different ways.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub purpose: String,
    pub patience: Patience,
    pub is_for_everyone: bool,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Heartbeat(Vec<Status>),
    Contribution(Topic, String),
    Questions(Vec<Question>),
    Gathered,
    Shared(Vec<String>),
    Failed(String),
    Verdict(String),
    StoreRequest(StoreRequest),
    StoreReply(Entries),
}

pub struct Control {
    /// `None` for a process alone.
    post: Option<Post>,
    process: usize,
    pub timeout: Option<Duration>,
    /// No launcher ends the job when a process dies.
    is_unsupervised: bool,
    /// By process. Only the judge hears from all.
    peers: Vec<Peer>,
    /// The open gather, with when it began and who began it.
    gather: Option<(Topic, Duration, usize)>,
    last_heartbeat: Duration,
    /// About this process's ranks.
    questions: BTreeSet<Question>,
    /// Until the ranks are dealt, messages can name only processes.
    pub ranks_per_process: Option<usize>,
    /// No more heartbeats, so that no message is left behind.
    pub is_leaving: bool,
    pub gathered: Option<Vec<String>>,
    pub verdict: Option<Failure>,
    /// Only the judge's has entries.
    store: Store,
    pub store_reply: Option<Entries>,
}

#[derive(Clone, Default)]
struct Peer {
    last_heard: Duration,
    statuses: Vec<Status>,
    contribution: Option<String>,
}

impl Control {
    pub fn new(post: Option<Post>, timeout: Option<Duration>, is_unsupervised: bool) -> Self {
        let (process, processes) =
            post.as_ref().map_or((0, 1), |post| (post.transport.process(), post.transport.processes()));
        Self {
            post,
            process,
            timeout,
            is_unsupervised,
            peers: vec![Peer::default(); processes],
            gather: None,
            last_heartbeat: Duration::ZERO,
            questions: BTreeSet::new(),
            ranks_per_process: None,
            is_leaving: false,
            gathered: None,
            verdict: None,
            store: Store::default(),
            store_reply: None,
        }
    }

    /// Longer in large jobs, where the judge has more to read.
    fn heartbeat_interval(&self) -> Duration {
        Duration::from_millis(200 + self.peers.len() as u64)
    }

    /// How long the judge may be silent before this process speaks. The lowest speaks first.
    pub fn trust_in_judge(&self) -> Duration {
        Duration::from_millis(1000 + 200 * self.process.min(5) as u64) + self.heartbeat_interval()
    }

    /// The processes that this one talks to.
    fn contacts(&self) -> Range<usize> {
        if self.process == JUDGE { 1..self.peers.len() } else { JUDGE..1 }
    }

    fn send(&mut self, recipients: impl IntoIterator<Item = usize>, message: &Message) -> Result<()> {
        self.post.as_mut().map_or(Ok(()), |post| post.send(recipients, message))
    }

    pub fn flush(&mut self) -> Result<bool> {
        self.post.as_mut().map_or(Ok(true), Post::flush)
    }

    fn ranks_of(&self, processes: impl Iterator<Item = usize>) -> Vec<Rank> {
        let each = self.ranks_per_process.unwrap_or(1);
        processes.flat_map(|process| process * each..(process + 1) * each).map(Rank).collect()
    }

    fn name(&self, processes: impl Iterator<Item = usize>) -> String {
        format!(
            "{}{}",
            if self.ranks_per_process.is_some() { "" } else { "MPI " },
            name_each(&self.ranks_of(processes))
        )
    }

    pub fn contribute(&mut self, topic: Topic, value: String, now: Duration) -> Result<()> {
        if self.process == JUDGE {
            self.collect(JUDGE, topic, value, now)
        } else {
            self.send([JUDGE], &Message::Contribution(topic, value))
        }
    }

    fn collect(&mut self, from: usize, topic: Topic, value: String, now: Duration) -> Result<()> {
        let (open, _, first) = self.gather.get_or_insert((topic.clone(), now, from)).clone();
        if open != topic {
            let [first, from] = [first, from].map(|process| self.name([process].into_iter()));
            self.pronounce(format!(
                "the processes have gone different ways: {first} wants to {}, and {from} to {}",
                open.purpose, topic.purpose
            ));
        }
        self.peers[from].contribution = Some(value);
        if self.verdict.is_none() && self.peers.iter().all(|peer| peer.contribution.is_some()) {
            let values: Vec<String> = self.peers.iter_mut().filter_map(|peer| peer.contribution.take()).collect();
            self.gather = None;
            if topic.is_for_everyone {
                return self.share(values);
            }
            self.send(self.contacts(), &Message::Gathered)?;
            self.gathered = Some(values);
        }
        Ok(())
    }

    fn share(&mut self, values: Vec<String>) -> Result<()> {
        let children = (self.process * FAN_OUT + 1..self.peers.len()).take(FAN_OUT);
        self.gathered = Some(values.clone());
        self.send(children, &Message::Shared(values))
    }

    /// Passes a failure to the judge.
    pub fn report(&mut self, message: String) {
        if self.process == JUDGE || self.send([JUDGE], &Message::Failed(message.clone())).is_err() {
            self.pronounce(message);
        }
    }

    /// Makes `message` the verdict, unless there is one, and tells everyone who can be told.
    pub fn pronounce(&mut self, message: String) {
        if self.verdict.is_none() {
            let ours = self.process;
            let _ =
                self.send((0..self.peers.len()).filter(|process| *process != ours), &Message::Verdict(message.clone()));
            self.verdict = Some(Failure { message, is_reporter: true });
        }
    }

    pub fn ask_store(&mut self, request: StoreRequest) -> Result<()> {
        if self.process != JUDGE {
            return self.send([JUDGE], &Message::StoreRequest(request));
        }
        self.store_reply = Some(self.store.serve(request));
        Ok(())
    }

    pub fn receive(&mut self, now: Duration) -> Result<()> {
        self.flush()?;
        for (from, message) in self.post.as_mut().map_or(Ok(Vec::new()), Post::receive)? {
            self.peers[from].last_heard = now;
            match message {
                Message::Heartbeat(statuses) => self.peers[from].statuses = statuses,
                Message::Contribution(topic, value) => self.collect(from, topic, value, now)?,
                Message::Questions(questions) => self.questions = questions.into_iter().collect(),
                Message::Gathered => self.gathered = Some(Vec::new()),
                Message::Shared(values) => self.share(values)?,
                Message::Failed(message) => self.pronounce(message),
                Message::Verdict(message) => _ = self.verdict.get_or_insert(Failure { message, is_reporter: false }),
                Message::StoreRequest(request) => {
                    let reply = self.store.serve(request);
                    self.send([from], &Message::StoreReply(reply))?;
                }
                Message::StoreReply(entries) => self.store_reply = Some(entries),
            }
        }
        Ok(())
    }

    /// When one is due, sends a heartbeat and looks for a reason to end the job.
    pub fn beat(&mut self, now: Duration, activities: &[Arc<Activity>]) -> Result<()> {
        if now < self.last_heartbeat + self.heartbeat_interval() {
            return Ok(());
        }
        self.last_heartbeat = now;
        // A rank that is ahead may be waiting for one that is still busy with an earlier call, and not stuck.
        let earliest = activities.iter().filter_map(|activity| activity.turn()).min();
        activities.iter().filter(|activity| activity.turn() > earliest).for_each(|it| it.restart_wait(now));
        self.peers[self.process].statuses = activities.iter().map(|activity| self.status_of(activity, now)).collect();
        if self.process != JUDGE && !self.is_leaving {
            self.send([JUDGE], &Message::Heartbeat(self.peers[self.process].statuses.clone()))?;
        }
        let judges = self.process == JUDGE || now - self.peers[JUDGE].last_heard > self.trust_in_judge();
        if judges {
            self.ask()?;
        }
        if let Some(message) = judges.then(|| self.diagnose(now)).flatten() {
            self.pronounce(message);
        }
        Ok(())
    }

    fn status_of(&self, activity: &Activity, now: Duration) -> Status {
        let (rank, ranks) = (activity.rank, self.ranks_per_process.unwrap_or(0) * self.peers.len());
        if ranks <= FEW_RANKS {
            return activity.status(now, (0..ranks).map(Rank));
        }
        let questions = self.questions.range((rank, Rank(0))..(rank, Rank(ranks)));
        activity.status(now, questions.map(|(_, waiter)| *waiter))
    }

    /// Asks each process what its ranks have sent to those that wait for them.
    fn ask(&mut self) -> Result<()> {
        let mut questions = vec![Vec::new(); self.peers.len()];
        // Another process may have its ranks before this one does.
        if let Some(each) = self.ranks_per_process {
            for waiter in self.peers.iter().flat_map(|peer| &peer.statuses) {
                for absent in waiter.wait.iter().flat_map(|wait| &wait.absent) {
                    questions[absent.rank.0 / each].push((absent.rank, waiter.rank));
                }
            }
        }
        for (process, questions) in questions.into_iter().enumerate() {
            if process == self.process {
                self.questions = questions.into_iter().collect();
            } else if self.process == JUDGE && !self.is_leaving {
                self.send([process], &Message::Questions(questions))?;
            }
        }
        Ok(())
    }

    fn diagnose(&self, now: Duration) -> Option<String> {
        let silent_for =
            |limit: Duration| self.contacts().filter(move |process| now - self.peers[*process].last_heard > limit);
        if self.is_unsupervised && self.timeout.is_some() && silent_for(LONGEST_SILENCE).next().is_some() {
            let (silent, seconds) = (self.name(silent_for(LONGEST_SILENCE)), LONGEST_SILENCE.as_secs());
            let process = silent_for(LONGEST_SILENCE).next()?;
            return Some(format!(
                "{silent} has stopped responding for {seconds} s: process {process} is frozen or dead, or cannot be reached"
            ));
        }
        let suspicious = 4 * self.heartbeat_interval();
        // Allows for the last heartbeat coming early, and lets a waiting rank's own timeout speak first.
        let lost = self.timeout.map(|timeout| timeout.saturating_add(self.trust_in_judge()));
        let evidence = Evidence {
            statuses: self.peers.iter().flat_map(|peer| &peer.statuses).map(|status| (status.rank, status)).collect(),
            silent: self.ranks_of(silent_for(suspicious)),
            timeout: self.timeout,
        };
        evidence.diagnose(lost.is_some_and(|lost| silent_for(lost).next().is_some())).or_else(|| {
            let ((topic, since, _), timeout) = self.gather.as_ref().zip(self.timeout)?;
            let late = (0..self.peers.len()).filter(|process| self.peers[*process].contribution.is_none());
            (topic.patience == Patience::UntilTimeout && now - *since > timeout).then(|| {
                format!(
                    "timed out after {} s waiting for {} to {}",
                    timeout.as_secs_f64(),
                    self.name(late),
                    topic.purpose
                )
            })
        })
    }
}
