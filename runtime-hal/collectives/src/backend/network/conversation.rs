//! The messages of one collective, between a rank and its peers on other hosts.
//!
//! The first message to each peer starts with the call's fingerprint. All others are bare, and are received only once
//! that fingerprint has shown them to be the right size. So a pair must send and ask for messages in the same order.

use crate::{
    backend::{
        call::{Awaited, Call},
        span::Span,
    },
    job::{ABSENT_NAMED, Absent, Medium, Request, Switchboard},
    memory::{Block, Pool},
    model::{Fingerprint, Group, Pattern, Rank, Result, steps_of},
    reduce::Stores,
};
use std::{collections::VecDeque, thread, time::Duration};

const HEADER_BYTES: usize = size_of::<Fingerprint>();
/// Where an envelope's payload starts. AMD's cores copy several times slower to a place just past a line's start.
const PAYLOAD: usize = 64;
const HEADER: usize = PAYLOAD - HEADER_BYTES;
/// Every message travels in fragments of at most this. With a long one, each side would write all of it before it read
/// any, and wait behind its own bytes for the answer to MPI's handshake. So the two directions would take turns.
/// Open MPI's TCP needs no handshake up to 64 KiB, and where a transport does, the fragments' handshakes overlap.
const FRAGMENT_BYTES: usize = 63 << 10;
/// Streams that share a link fill it less well than one does, so they overlap by only this much.
const WINDOW_BYTES: usize = 64 << 10;
/// Each must have room for whatever a peer in another call may send, so only this many are held at once.
const ENVELOPES: usize = 16;

/// Requests are declared before the memory that they use, and so are dropped first.
pub struct Conversation<'a> {
    switchboard: &'a Switchboard,
    pool: &'a Pool,
    call: &'a Call<'a>,
    group: &'a Group,
    pattern: Pattern,
    departures: VecDeque<Departure>,
    arrivals: VecDeque<Arrival>,
    /// How many have left the two queues.
    done: Mark,
    goal: Mark,
    /// The peers whose first message has been sent, asked for, and found to match.
    greeted: Positions,
    awaited: Positions,
    verified: Positions,
    unopened: usize,
    envelopes: usize,
    /// Some peer has kept us waiting.
    is_held_up: bool,
    scratch: Vec<Block>,
}

/// Stands for the messages up to some moment.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    departures: usize,
    arrivals: usize,
}

struct Departure {
    peer: usize,
    request: Request,
    _copy: Option<Block>,
}

struct Arrival {
    peer: usize,
    number: u64,
    /// `None` until it can be asked for.
    request: Option<Request>,
    place: Span,
    /// Until the fingerprint has been read.
    has_header: bool,
    envelope: Option<Block>,
    /// On the last fragment of a message with several places: the whole of it, and those.
    staged: Option<(Block, Vec<Span>)>,
}

/// A set that takes no allocation in a group of up to 64.
#[derive(Default)]
struct Positions(u64, Vec<u64>);

impl Positions {
    fn word(&mut self, position: usize) -> &mut u64 {
        let Some(index) = (position / 64).checked_sub(1) else { return &mut self.0 };
        self.1.resize(self.1.len().max(index + 1), 0);
        &mut self.1[index]
    }

    fn contains(&mut self, position: usize) -> bool {
        *self.word(position) >> (position % 64) & 1 == 1
    }

    /// Whether it was new.
    fn insert(&mut self, position: usize) -> bool {
        let is_new = !self.contains(position);
        *self.word(position) |= 1 << (position % 64);
        is_new
    }
}

fn span_of(block: &Block) -> Span {
    // SAFETY: the conversation keeps each block for as long as it uses the span.
    unsafe { Span::new(block.start(), block.len()) }
}

/// The bytes of `spans`: in one span if they are in a row, and otherwise in as few as can be.
fn coalesced(spans: impl IntoIterator<Item = Span>) -> Result<Span, Vec<Span>> {
    let (mut earlier, mut last) = (Vec::new(), Span::EMPTY);
    for span in spans.into_iter().filter(|span| !span.is_empty()) {
        last = last.joined_with(span).unwrap_or_else(|| {
            earlier.extend((!last.is_empty()).then_some(last));
            span
        });
    }
    if earlier.is_empty() {
        return Ok(last);
    }
    earlier.push(last);
    Err(earlier)
}

/// Each of `spans`, with its place when they lie in a row in `row`.
fn in_row(spans: &[Span], row: Span) -> impl Iterator<Item = (Span, Span)> {
    spans.iter().scan(0, move |end, span| {
        *end += span.len();
        Some((*span, row.part(*end - span.len()..*end)))
    })
}

/// An empty message is one fragment if it is the first, for the sake of its header.
fn fragments(whole: Span, is_first: bool) -> impl Iterator<Item = Span> {
    steps_of(whole.len(), FRAGMENT_BYTES).filter(move |it| is_first || !it.is_empty()).map(move |it| whole.part(it))
}

impl<'a> Conversation<'a> {
    /// Runs `talk`, and waits for the messages that it began.
    pub fn hold(
        (switchboard, pool): (&'a Switchboard, &'a Pool),
        (call, group, pattern): (&'a Call, &'a Group, Pattern),
        talk: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut conversation = Self {
            switchboard,
            pool,
            call,
            group,
            pattern,
            departures: VecDeque::new(),
            arrivals: VecDeque::new(),
            done: Mark::default(),
            goal: Mark::default(),
            greeted: Positions::default(),
            awaited: Positions::default(),
            verified: Positions::default(),
            unopened: 0,
            envelopes: 0,
            is_held_up: false,
            scratch: Vec::new(),
        };
        let outcome = talk(&mut conversation).and_then(|()| conversation.wait(conversation.mark()));
        // Dropping a request in flight abandons MPI, so the other processes must be told first.
        outcome.map_err(|error| call.watch.fail_with(error))
    }

    pub fn group(&self) -> &'a Group {
        self.group
    }

    /// Memory that lasts as long as the conversation.
    pub fn scratch(&mut self, bytes: usize) -> Result<Span> {
        if bytes == 0 {
            return Ok(Span::EMPTY);
        }
        self.scratch.push(self.pool.allocate(bytes)?);
        Ok(span_of(&self.scratch[self.scratch.len() - 1]))
    }

    fn ends(&self, peer: usize) -> (Rank, Rank) {
        (self.group.members[self.group.position], self.group.members[peer])
    }

    fn room_for(&self, spans: &[Span]) -> Result<Block> {
        self.pool.allocate(spans.iter().map(|span| span.len()).sum())
    }

    /// Begins to send `spans` as one message. An empty one is sent only if it is the first.
    pub fn send(&mut self, peer: usize, spans: impl IntoIterator<Item = Span>) -> Result<()> {
        let (whole, packed) = match coalesced(spans) {
            Ok(whole) => (whole, None),
            Err(spans) => {
                let row = self.room_for(&spans)?;
                in_row(&spans, span_of(&row)).for_each(|(span, place)| place.copy_from(span, Stores::Cached));
                (span_of(&row), Some(row))
            }
        };
        let ((me, rank), mut has_header) = (self.ends(peer), self.greeted.insert(peer));
        let mut fragments = fragments(whole, has_header);
        let sent = fragments.try_for_each(|fragment| {
            let envelope = std::mem::take(&mut has_header).then(|| self.envelope_for(peer, fragment)).transpose()?;
            let bytes = envelope.as_ref().map_or(fragment.bytes(), |envelope| &envelope[HEADER..]);
            // SAFETY: the bytes last until the departure has left the queue.
            let request = unsafe { self.switchboard.send(me, rank, bytes)? };
            self.call.count_message(rank, Medium::Network);
            self.departures.push_back(Departure { peer, request, _copy: envelope });
            Ok(())
        });
        self.departures.extend(packed.map(|row| Departure { peer, request: Request::Ended, _copy: Some(row) }));
        sent
    }

    fn envelope_for(&self, peer: usize, fragment: Span) -> Result<Block> {
        let mut envelope = self.pool.allocate(PAYLOAD + fragment.len())?;
        envelope[HEADER..PAYLOAD].copy_from_slice(bytemuck::bytes_of(&self.call.shown.towards(peer, self.pattern)));
        envelope[PAYLOAD..].copy_from_slice(fragment.bytes());
        Ok(envelope)
    }

    /// Begins to receive one message into `spans`, which the sender may have divided differently.
    pub fn receive(&mut self, peer: usize, spans: impl IntoIterator<Item = Span>) -> Result<()> {
        let (whole, staged) = match coalesced(spans) {
            Ok(whole) => (whole, None),
            Err(spans) => self.room_for(&spans).map(|row| (span_of(&row), Some((row, spans))))?,
        };
        let (first, mut has_header) = (self.arrivals.len(), self.awaited.insert(peer));
        self.unopened += usize::from(has_header);
        for place in fragments(whole, has_header) {
            let (number, has_header) =
                (self.call.activity.expect_message(self.group.members[peer]), std::mem::take(&mut has_header));
            self.arrivals.push_back(Arrival {
                peer,
                number,
                request: None,
                place,
                has_header,
                envelope: None,
                staged: None,
            });
        }
        if let Some(last) = self.arrivals.back_mut().filter(|_| staged.is_some()) {
            last.staged = staged;
        }
        (first..self.arrivals.len()).try_for_each(|index| self.ask_for(index))
    }

    /// Posts an arrival's receive, if it has none and the time has come.
    fn ask_for(&mut self, index: usize) -> Result<()> {
        let (me, rank) = self.ends(self.arrivals[index].peer);
        let arrival = &mut self.arrivals[index];
        let bytes = match arrival.has_header {
            _ if arrival.request.is_some() => return Ok(()),
            true if self.envelopes < ENVELOPES => {
                self.envelopes += 1;
                &mut arrival.envelope.insert(self.pool.allocate(PAYLOAD + FRAGMENT_BYTES)?)[HEADER..]
            }
            false if self.verified.contains(arrival.peer) => arrival.place.bytes_mut(),
            _ => return Ok(()),
        };
        // SAFETY: the bytes last, unused, until the request has ended.
        arrival.request = Some(unsafe { self.switchboard.receive(rank, me, bytes)? });
        Ok(())
    }

    /// Checks the fingerprints that have come, and asks for what was waiting for those.
    ///
    /// A test that fails is a system call or two, so this looks past a late peer only once that has held us up.
    fn open_envelopes(&mut self) -> Result<()> {
        let mut looks_further = true;
        for index in 0..self.arrivals.len() {
            self.ask_for(index)?;
            let arrival = &mut self.arrivals[index];
            if !arrival.has_header || !looks_further {
                continue;
            }
            if !arrival.has_ended()? {
                looks_further = self.is_held_up;
            } else if let Some(envelope) = arrival.envelope.take() {
                let (header, payload) = envelope[HEADER..].split_at(HEADER_BYTES);
                let ours = self.call.shown.towards(arrival.peer, self.pattern);
                self.call.verify(ours, self.group.members[arrival.peer], bytemuck::pod_read_unaligned(header))?;
                let length = arrival.place.len();
                arrival.place.bytes_mut().copy_from_slice(&payload[..length]);
                arrival.has_header = false;
                self.verified.insert(arrival.peer);
                (self.unopened, self.envelopes) = (self.unopened - 1, self.envelopes - 1);
            }
        }
        Ok(())
    }

    pub fn mark(&self) -> Mark {
        Mark {
            departures: self.done.departures + self.departures.len(),
            arrivals: self.done.arrivals + self.arrivals.len(),
        }
    }

    /// Waits for the messages that were begun before `mark`. Later ones make progress meanwhile.
    pub fn wait(&mut self, mark: Mark) -> Result<()> {
        self.goal = mark;
        if self.has_reached_goal() { Ok(()) } else { self.call.wait(self) }
    }

    /// Waits until it is `peer`'s turn: until little is still to come from the others.
    pub fn wait_for_turn_of(&mut self, peer: usize) -> Result<()> {
        let mut to_come = 0;
        let last = self.arrivals.iter().rposition(|arrival| {
            to_come += if arrival.peer == peer { 0 } else { arrival.place.len() };
            to_come > WINDOW_BYTES
        });
        last.map_or(Ok(()), |last| self.wait(Mark { departures: 0, arrivals: self.done.arrivals + last + 1 }))
    }

    fn has_reached_goal(&self) -> bool {
        self.done.arrivals >= self.goal.arrivals && self.done.departures >= self.goal.departures
    }

    fn arrivals_due(&self) -> impl Iterator<Item = &Arrival> {
        self.arrivals.iter().take(self.goal.arrivals.saturating_sub(self.done.arrivals))
    }
}

impl Arrival {
    fn has_ended(&mut self) -> Result<bool> {
        self.request.as_mut().map_or(Ok(false), Request::has_ended)
    }
}

impl Awaited for Conversation<'_> {
    /// Each test drives all of MPI's transfers, so it stops at the first message that is not through.
    fn is_done(&mut self) -> Result<bool> {
        if self.unopened > 0 {
            self.open_envelopes()?;
        }
        while self.done.arrivals < self.goal.arrivals {
            if self.arrivals[0].has_header || !self.arrivals[0].has_ended()? {
                return Ok(false);
            }
            if let Some((row, spans)) = self.arrivals.pop_front().and_then(|arrival| arrival.staged) {
                in_row(&spans, span_of(&row)).for_each(|(span, place)| span.copy_from(place, Stores::Cached));
            }
            self.done.arrivals += 1;
        }
        while self.done.departures < self.goal.departures && self.departures[0].request.has_ended()? {
            self.departures.pop_front();
            self.done.departures += 1;
        }
        Ok(self.has_reached_goal())
    }

    /// MPI moves data only while it is polled, so a transfer under way is never left for long.
    fn sleep(&mut self, elapsed: Duration) {
        self.is_held_up = true;
        if elapsed < Duration::from_millis(100) && self.arrivals_due().all(|arrival| !arrival.has_header) {
            thread::yield_now();
        } else {
            thread::sleep((elapsed / 100).min(Duration::from_millis(1)));
        }
    }

    fn absent(&self) -> Vec<Absent> {
        let absent = |peer: usize, message| Absent { rank: self.group.members[peer], message };
        // Of the bare messages, only the first has been tested.
        let unseen = self.arrivals_due().enumerate().filter(|(index, it)| *index == 0 || it.has_header);
        let unseen = unseen.map(|(_, it)| absent(it.peer, Some((Medium::Network, it.number))));
        let unsent = self.departures.front().filter(|_| self.arrivals_due().next().is_none());
        unseen.take(ABSENT_NAMED).chain(unsent.map(|it| absent(it.peer, None))).collect()
    }
}
