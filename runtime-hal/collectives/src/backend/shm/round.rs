//! One exchange of messages between a rank and its peers in a collective.

use crate::{
    backend::call::{Awaited, Call},
    job::{ABSENT_NAMED, Absent, Medium},
    memory::{Doorbell, Mailbox, Segment},
    model::{Fingerprint, Group, Pattern, Rank, Result},
};
use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

/// A rank's place in its host's segment.
pub struct Mailboxes<const N: usize> {
    segment: Arc<Segment>,
    /// By rank.
    seats: Arc<[usize]>,
    ours: usize,
}

impl<const N: usize> Mailboxes<N> {
    pub fn new(segment: Arc<Segment>, seats: Arc<[usize]>, ours: usize) -> Self {
        Self { segment, seats, ours }
    }

    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Where a rank pins up notices: its mailbox to itself.
    #[inline]
    pub fn board_of(&self, rank: Rank) -> &Mailbox<Fingerprint, N> {
        self.segment.mailbox(self.seats[rank.0], self.seats[rank.0])
    }
}

/// Each [`Round::post`] must be paired with a wait that succeeds, or be followed by no further post.
pub struct Round<'a, const N: usize> {
    mailboxes: &'a Mailboxes<N>,
    call: &'a Call<'a>,
    group: &'a Group,
    /// Only a `send_recv` changes what peers are shown.
    pattern: Pattern,
    /// Positions in the group.
    peers: [Range<usize>; 2],
    /// 1 while we wait for messages that we have yet to answer.
    ahead: u64,
}

impl<'a, const N: usize> Round<'a, N> {
    #[inline]
    pub fn new(mailboxes: &'a Mailboxes<N>, call: &'a Call, group: &'a Group, pattern: Pattern) -> Self {
        let only = |peer: Option<usize>| peer.map_or(0..0, |peer| peer..peer + 1);
        let peers = match pattern {
            Pattern::SendRecv { target, source } => [only(source), only(target.filter(|_| target != source))],
            _ => [group.position + 1..group.size(), 0..group.position],
        };
        Self { mailboxes, call, group, pattern, peers, ahead: 0 }
    }

    #[inline]
    pub fn with_everyone(mailboxes: &'a Mailboxes<N>, call: &'a Call, group: &'a Group) -> Self {
        Self::new(mailboxes, call, group, Pattern::AllGather)
    }

    #[inline]
    pub fn with(mailboxes: &'a Mailboxes<N>, call: &'a Call, group: &'a Group, peers: Range<usize>) -> Self {
        Self { peers: [peers, 0..0], ..Self::with_everyone(mailboxes, call, group) }
    }

    #[inline]
    fn peers(&self) -> impl Iterator<Item = usize> + Clone + use<N> {
        self.peers[0].clone().chain(self.peers[1].clone())
    }

    #[inline]
    fn seat_of(&self, peer: usize) -> usize {
        self.mailboxes.seats[self.group.members[peer].0]
    }

    #[inline]
    fn number(&self, peer: usize) -> u64 {
        self.call.activity.messages_to(self.group.members[peer], Medium::SharedMemory) + self.ahead
    }

    #[inline]
    fn inbox(&self, peer: usize) -> &'a Mailbox<Fingerprint, N> {
        self.mailboxes.segment.mailbox(self.seat_of(peer), self.mailboxes.ours)
    }

    #[inline]
    fn has_arrived(&self, peer: usize) -> bool {
        self.inbox(peer).has(self.number(peer) as u32)
    }

    #[inline]
    pub fn post<'b>(&self, payload_for: impl Fn(usize) -> &'b [u8]) {
        let Mailboxes { segment, ours, .. } = self.mailboxes;
        for peer in self.peers() {
            let number = self.call.count_message(self.group.members[peer], Medium::SharedMemory) as u32;
            let header = self.call.shown.towards(peer, self.pattern);
            // SAFETY: this is our mailbox, and we waited for the peer's last message.
            unsafe { segment.mailbox::<N>(*ours, self.seat_of(peer)).post(number, header, payload_for(peer)) };
        }
    }

    /// Waits for every peer's message, and checks that it made the same call.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        self.call.wait(&mut Arrivals { round: self, rest: self.peers().peekable() })
    }

    /// The same, where the post comes afterwards.
    #[inline]
    pub fn wait_before_posting(self) -> Result<()> {
        if self.peers().next().is_none() { Ok(()) } else { Self { ahead: 1, ..self }.wait() }
    }

    /// A wait does this for the post before it.
    #[inline]
    pub fn wake_peers(&self) {
        let Mailboxes { segment, ours, .. } = self.mailboxes;
        Doorbell::ring_all(*ours as u32, self.peers().map(|peer| &segment.desk(self.seat_of(peer)).doorbell));
    }

    /// What `peer` posted. Valid after a wait, until the next post.
    #[inline]
    pub fn payload(&self, peer: usize) -> *const u8 {
        // SAFETY: this only computes an address within the mailbox.
        unsafe { (&raw const (*self.inbox(peer).message(self.number(peer) as u32)).payload).cast() }
    }
}

struct Arrivals<'a, I: Iterator<Item = usize>, const N: usize> {
    round: &'a Round<'a, N>,
    rest: std::iter::Peekable<I>,
}

impl<I: Iterator<Item = usize> + Clone, const N: usize> Awaited for Arrivals<'_, I, N> {
    #[inline]
    fn is_done(&mut self) -> Result<bool> {
        let round = self.round;
        while let Some(peer) = self.rest.next_if(|peer| round.has_arrived(*peer)) {
            // SAFETY: the message has arrived, and we have not posted since.
            let theirs = unsafe { (*round.inbox(peer).message(round.number(peer) as u32)).header };
            round.call.verify(round.call.shown.towards(peer, round.pattern), round.group.members[peer], theirs)?;
        }
        Ok(self.rest.peek().is_none())
    }

    /// Right after the post, its fence would stall until our message had crossed to the other core.
    #[inline]
    fn wake_peers(&self) {
        self.round.wake_peers();
    }

    fn is_on_our_core(&mut self) -> bool {
        let (round, Mailboxes { segment, ours, .. }) = (self.round, self.round.mailboxes);
        let (core, shown) = (rustix::thread::sched_getcpu() + 1, &segment.desk(*ours).core);
        // Peers keep the line in their caches for as long as it does not change.
        if shown.load(Relaxed) != core {
            shown.store(core, Relaxed);
        }
        self.rest.peek().is_some_and(|peer| segment.desk(round.seat_of(*peer)).core.load(Relaxed) == core)
    }

    fn sleep(&mut self, _: Duration) {
        let (round, Some(&peer)) = (self.round, self.rest.peek()) else { return };
        round
            .mailboxes
            .segment
            .desk(round.mailboxes.ours)
            .doorbell
            .sleep(round.seat_of(peer) as u32, || round.has_arrived(peer));
    }

    fn absent(&self) -> Vec<Absent> {
        let round = self.round;
        let absent = |peer| Absent {
            rank: round.group.members[peer],
            message: Some((Medium::SharedMemory, round.number(peer))),
        };
        self.rest.clone().filter(|peer| !round.has_arrived(*peer)).map(absent).take(ABSENT_NAMED).collect()
    }
}
