//! The exchanges that every collective is made of, and the choice of a route for each.
//!
//! A block is a list of spans, whose lengths are the same at both ends. An exchange may still be under way when its
//! function returns.

use super::{bruck, conversation::Conversation};
use crate::{backend::span::Span, model::Result};

/// A message costs about as much as this many more bytes in another.
pub const MESSAGE_BYTES: usize = 8 << 10;
/// From this length on, a message for each span is cheaper than copying them into one.
const SEPARATE_BYTES: usize = 64 << 10;

/// The rounds of a logarithmic route, if they are worth waiting for one after the other.
fn rounds_among(size: usize) -> Option<usize> {
    let rounds = size.next_power_of_two().ilog2() as usize;
    (rounds < size - 1).then_some(rounds)
}

/// Sends each peer its block. `largest` bounds what any host has for another, and `bytes` gives any pair's block.
pub fn scatter<O: Iterator<Item = Span>, I: Iterator<Item = Span>>(
    conversation: &mut Conversation,
    (largest, bytes): (usize, impl Fn(usize, usize) -> usize),
    outgoing: impl Fn(usize) -> O,
    incoming: impl Fn(usize) -> I,
) -> Result<()> {
    let size = conversation.group().size();
    // A block is sent on once for each bit of its distance.
    let relayed = || (1..size).map(|distance| distance.count_ones() as usize - 1).sum::<usize>() * largest;
    match rounds_among(size) {
        Some(rounds) if relayed() <= (size - 1 - rounds) * MESSAGE_BYTES => {
            bruck::scatter(conversation, bytes, outgoing, incoming)
        }
        _ => direct(conversation, outgoing, incoming),
    }
}

/// Sends our block to every peer. `largest` bounds the blocks of all members.
pub fn spread<B: Iterator<Item = Span>>(
    conversation: &mut Conversation,
    largest: usize,
    block: impl Fn(usize) -> B,
) -> Result<()> {
    let group = conversation.group();
    match rounds_among(group.size()) {
        // This is a barrier, in which each must hear of all, and not only of its neighbour.
        _ if largest == 0 => bruck::spread(conversation, block),
        Some(_) if largest <= 2 * MESSAGE_BYTES => bruck::spread(conversation, block),
        _ => direct(conversation, |_| block(group.position), &block),
    }
}

/// Each block goes straight to its reader, one pair after another. An empty one goes only to the neighbour that checks our call.
pub fn direct<O: Iterator<Item = Span>, I: Iterator<Item = Span>>(
    conversation: &mut Conversation,
    outgoing: impl Fn(usize) -> O,
    incoming: impl Fn(usize) -> I,
) -> Result<()> {
    let (me, size) = (conversation.group().position, conversation.group().size());
    for distance in 1..size {
        let (to, from) = ((me + size - distance) % size, (me + distance) % size);
        conversation.wait_for_turn_of(from)?;
        in_messages(outgoing(to), distance == 1, |spans| conversation.send(to, spans))?;
        in_messages(incoming(from), distance == 1, |spans| conversation.receive(from, spans))?;
    }
    Ok(())
}

fn in_messages(
    block: impl Iterator<Item = Span>,
    is_needed: bool,
    mut message: impl FnMut(&mut dyn Iterator<Item = Span>) -> Result<()>,
) -> Result<()> {
    let mut spans = block.filter(|span| !span.is_empty()).peekable();
    match spans.peek().map(|span| span.len()) {
        Some(SEPARATE_BYTES..) => spans.try_for_each(|span| message(&mut [span].into_iter())),
        None if !is_needed => Ok(()),
        _ => message(&mut spans),
    }
}
