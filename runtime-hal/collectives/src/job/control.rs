//! The protocol between the processes' monitors.
//!
//! Process 0 is the judge. The others send it their ranks' statuses, their contributions to
//! gathers, and their failures. It answers with a heartbeat, the gathered values, and the one
//! failure that counts. Only when it falls silent does another process judge for itself.
//!
//! No process sends or keeps anything for every pair of ranks. The judge's heartbeat asks for just the counts of
//! messages that some rank waits for, and what all processes gather is passed down a tree.

use super::{
    activity::{Activity, Occupation, Status},
    post::Post,
    roster::{Latecomers, Peer, Roster},
    store::{Entries, Store, StoreRequest},
};
use crate::{
    model::{Failure, NoticeSchedule, Patience, Rank, Result, Timeout, scaled},
    system::{
        self, log,
        work::{self, Compiling},
    },
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

const JUDGE: usize = 0;
const FAN_OUT: usize = 8;
/// A job of so few ranks reports all its counts unasked, which saves a diagnosis two heartbeats.
const FEW_RANKS: usize = 16;
/// A silence this long is logged. `jax.distributed` may end the job soon after, and does not say which ranks it lost.
const NOTABLE_SILENCE: Duration = Duration::from_secs(15);
/// Most launchers end the job sooner when a process dies, and know why it did.
const LAUNCHERS_HEAD_START: Duration = Duration::from_secs(2);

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
    Heartbeat(Vec<Status>, Occupation),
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
    pub timeout: Timeout,
    /// Only the judge hears from all.
    pub roster: Roster,
    pub neighbour: Option<Neighbour>,
    notices: NoticeSchedule,
    has_logged_silence: bool,
    calls_seen: u64,
    /// The open gather, with when it began and who began it.
    gather: Option<(Topic, Duration, usize)>,
    last_heartbeat: Duration,
    /// About this process's ranks.
    questions: BTreeSet<Question>,
    /// No more heartbeats, so that no message is left behind.
    pub is_leaving: bool,
    pub gathered: Option<Vec<String>>,
    pub verdict: Option<Failure>,
    /// Only the judge's has entries.
    store: Store,
    pub store_reply: Option<Entries>,
}

/// The next process on this host. Its death can be seen, where silence could be a pause.
pub struct Neighbour {
    pub process: usize,
    pub id: u32,
    pub last_seen: Duration,
}

/// Longer in large jobs, where the judge has more to read.
fn heartbeat_interval(processes: usize) -> Duration {
    Duration::from_millis(200 + processes as u64)
}

impl Control {
    pub fn new(post: Option<Post>, timeout: Timeout) -> Self {
        let (process, processes) =
            post.as_ref().map_or((0, 1), |post| (post.transport.process(), post.transport.processes()));
        Self {
            post,
            process,
            timeout,
            roster: Roster {
                peers: vec![Peer::default(); processes],
                contacts: if process == JUDGE { 1..processes } else { JUDGE..1 },
                ranks_per_process: None,
                suspicious_silence: 4 * heartbeat_interval(processes),
            },
            neighbour: None,
            notices: NoticeSchedule::default(),
            has_logged_silence: false,
            calls_seen: 0,
            gather: None,
            last_heartbeat: Duration::ZERO,
            questions: BTreeSet::new(),
            is_leaving: false,
            gathered: None,
            verdict: None,
            store: Store::default(),
            store_reply: None,
        }
    }

    /// How long the judge may be silent before this process speaks. The lowest speaks first.
    pub fn trust_in_judge(&self) -> Duration {
        Duration::from_millis(1000 + 200 * self.process.min(5) as u64) + heartbeat_interval(self.roster.peers.len())
    }

    fn send(&mut self, recipients: impl IntoIterator<Item = usize>, message: &Message) -> Result<()> {
        self.post.as_mut().map_or(Ok(()), |post| post.send(recipients, message))
    }

    pub fn flush(&mut self) -> Result<bool> {
        self.post.as_mut().map_or(Ok(true), Post::flush)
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
            let [first, from] = [first, from].map(|process| self.roster.name([process]));
            self.pronounce(format!(
                "the processes have gone different ways: {first} wants to {}, and {from} to {}",
                open.purpose, topic.purpose
            ));
        }
        self.roster.peers[from].contribution = Some(value);
        if self.verdict.is_none() && self.roster.peers.iter().all(|peer| peer.contribution.is_some()) {
            let values: Vec<String> =
                self.roster.peers.iter_mut().filter_map(|peer| peer.contribution.take()).collect();
            self.gather = None;
            if topic.is_for_everyone {
                return self.share(values);
            }
            self.send(self.roster.contacts.clone(), &Message::Gathered)?;
            self.gathered = Some(values);
        }
        Ok(())
    }

    fn share(&mut self, values: Vec<String>) -> Result<()> {
        let children = (self.process * FAN_OUT + 1..self.roster.peers.len()).take(FAN_OUT);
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
            let _ = self.send(
                (0..self.roster.peers.len()).filter(|process| *process != ours),
                &Message::Verdict(message.clone()),
            );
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
            self.roster.peers[from].last_heard = now;
            match message {
                Message::Heartbeat(statuses, occupation) => self.roster.peers[from].hear(statuses, occupation, now),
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
        if now < self.last_heartbeat + heartbeat_interval(self.roster.peers.len()) {
            return Ok(());
        }
        self.last_heartbeat = now;
        // A rank that is ahead may be waiting for one that is still busy with an earlier call, and not stuck.
        let earliest = activities.iter().filter_map(|activity| activity.turn()).min();
        activities.iter().filter(|activity| activity.turn() > earliest).for_each(|it| it.restart_wait(now));
        let statuses = Vec::from_iter(activities.iter().map(|activity| self.status_of(activity, now)));
        let occupation = self.occupation(activities);
        self.roster.peers[self.process].hear(statuses.clone(), occupation, now);
        if self.process != JUDGE && !self.is_leaving {
            self.send([JUDGE], &Message::Heartbeat(statuses, occupation))?;
        }
        if let Some(message) = self.look_at_neighbour(now) {
            self.pronounce(message);
        } else if self.process == JUDGE || now - self.roster.peers[JUDGE].last_heard > self.trust_in_judge() {
            self.ask()?;
            self.log_silence(now);
            self.judge(now).into_iter().for_each(|message| self.pronounce(message));
        }
        Ok(())
    }

    fn occupation(&mut self, activities: &[Arc<Activity>]) -> Occupation {
        let has_called = mem::replace(&mut self.calls_seen, work::calls_so_far()) != self.calls_seen;
        if Compiling::is_under_way() {
            Occupation::Compiling
        } else if has_called || activities.iter().any(|activity| activity.is_computing()) {
            Occupation::Computing
        } else {
            Occupation::Idle
        }
    }

    /// Says so if it has died.
    fn look_at_neighbour(&mut self, now: Duration) -> Option<String> {
        let neighbour = self.neighbour.as_mut().filter(|_| !self.is_leaving)?;
        if !system::has_ended(neighbour.id) {
            neighbour.last_seen = now;
        }
        let Neighbour { process, last_seen, .. } = *neighbour;
        (now - last_seen > LAUNCHERS_HEAD_START)
            .then(|| format!("{} has stopped responding: process {process} is dead", self.roster.name([process])))
    }

    fn status_of(&self, activity: &Activity, now: Duration) -> Status {
        let (rank, ranks) = (activity.rank, self.roster.ranks_per_process.unwrap_or(0) * self.roster.peers.len());
        if ranks <= FEW_RANKS {
            return activity.status(now, (0..ranks).map(Rank));
        }
        let questions = self.questions.range((rank, Rank(0))..(rank, Rank(ranks)));
        activity.status(now, questions.map(|(_, waiter)| *waiter))
    }

    /// Asks each process what its ranks have sent to those that wait for them.
    fn ask(&mut self) -> Result<()> {
        let mut questions = vec![Vec::new(); self.roster.peers.len()];
        // Another process may have its ranks before this one does.
        if let Some(each) = self.roster.ranks_per_process {
            for waiter in self.roster.peers.iter().flat_map(|peer| &peer.statuses) {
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

    fn log_silence(&mut self, now: Duration) {
        let limit = scaled(NOTABLE_SILENCE).max(self.roster.suspicious_silence);
        let silent = self.roster.silent_for(limit, now);
        let has_logged = mem::replace(&mut self.has_logged_silence, !silent.is_empty());
        // When it is the judge that is silent, the next process speaks for all.
        if let Some(process) = silent.first().filter(|_| !has_logged && self.process <= JUDGE + 1) {
            let (ranks, seconds) = (self.roster.name(silent.clone()), limit.as_secs());
            log(&format!(
                "{ranks} has not responded for {seconds} s: process {process} is frozen or dead, or cannot be reached"
            ));
        }
    }

    /// Gives a reason to end the job, if there is one, and logs a long wait.
    fn judge(&mut self, now: Duration) -> Option<String> {
        // Allows for the last heartbeat coming early, and lets a waiting rank's own timeout speak first.
        let (roster, allowance) = (&self.roster, self.trust_in_judge());
        let evidence = roster.evidence(now);
        if let Some(impasse) = evidence.impasse() {
            return Some(impasse);
        }
        let silence = roster.contacts.clone().map(|process| now - roster.peers[process].last_heard).max();
        let of_ranks = roster.holdup_of_ranks(&evidence, silence.unwrap_or_default().saturating_sub(allowance), now);
        let of_gather = self.gather.as_ref().map(|(Topic { purpose, patience, .. }, since, _)| {
            roster.holdup_of_gather(&evidence, Latecomers { purpose, patience: *patience, since: *since }, now)
        });
        let holdups = Vec::from_iter(of_ranks.into_iter().chain(of_gather));
        if let Some(holdup) = holdups.iter().find(|holdup| holdup.exceeds(self.timeout)) {
            let advice = if evidence.silent.is_empty() { "\n  if it is only slow, raise the timeout" } else { "" };
            let seconds = self.timeout.limit()?.as_secs_f64();
            return Some(format!("timed out after {seconds} s waiting for {}{advice}", holdup.description));
        }
        let longest = holdups.iter().max_by_key(|holdup| holdup.length)?;
        if self.process <= JUDGE + 1 && self.notices.is_due(now, longest.length) {
            log(&format!("after {} s, still waiting for {}", longest.length.as_secs(), longest.description));
        }
        None
    }
}
