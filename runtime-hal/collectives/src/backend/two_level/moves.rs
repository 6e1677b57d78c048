//! The collectives between hosts that only move bytes. They go from operands to results, with no copy where they are
//! long enough to be messages of their own.

use super::lane::{Lane, STEP_BYTES, piece_bytes};
use crate::{
    backend::{
        network::{Conversation, direct, pipeline, scatter, spread},
        span::{Buffers, Span},
    },
    model::{Operation, Result, slice_of},
};
use std::ops::Range;

/// Up to here a broadcast travels whole. A longer one is cut into slices, which the hosts pass on to each other.
const WHOLE_BROADCAST_BYTES: usize = 16 << 10;

/// A lane carries the parts of its members. They arrive in the leader's result, and are copied from there.
pub fn all_gather(conversation: &mut Conversation, lane: &Lane) -> Result<()> {
    let (part, ours) = (lane.part_bytes(), (lane.buffers_of)(lane.index).result);
    let step_bytes = piece_bytes(lane.width() * (lane.hosts() - 1));
    pipeline::<2>(conversation, (0..part, step_bytes), 0, |conversation, stage, step, _| {
        let placed = |host| {
            let step = &step;
            lane.members_on(host).map(move |member| {
                let offset = member * part + step.start;
                let is_ours = host == lane.host;
                (
                    offset,
                    if is_ours {
                        lane.buffers_at(member).operand.part(step.clone())
                    } else {
                        ours.at(offset, step.len())
                    },
                )
            })
        };
        if stage == 0 {
            spread(conversation, lane.width() * step.len(), |host| placed(host).map(|(_, span)| span))?;
            lane.hand_out(placed(lane.host));
        } else if lane.neighbours().len() > 1 {
            let mut stretches: Vec<(usize, Span)> = Vec::new();
            for (offset, span) in (0..lane.hosts()).filter(|host| *host != lane.host).flat_map(placed) {
                match stretches.last_mut().and_then(|(_, last)| Some((last.joined_with(span)?, last))) {
                    Some((joined, last)) => *last = joined,
                    None => stretches.push((offset, span)),
                }
            }
            lane.hand_out(stretches.iter().copied());
        }
        Ok(())
    })
}

/// A lane carries what its members get. The leader collects that from all operands on its host, so it has one block
/// for each host, and not one for each rank.
pub fn all_to_all(conversation: &mut Conversation, lane: &Lane) -> Result<()> {
    let (part, placement) = (lane.part_bytes(), lane.placement);
    let pieces = lane.width() * placement.widest;
    pipeline::<2>(
        conversation,
        (0..part, piece_bytes(pieces * (lane.hosts() - 1))),
        0,
        |conversation, stage, step, _| {
            if stage > 0 {
                return Ok(());
            }
            let (start, length) = (step.start, step.len());
            let outgoing = |host| {
                let for_reader = move |to| lane.neighbours().map(move |it| it.operand.at(to * part + start, length));
                lane.members_on(host).flat_map(for_reader)
            };
            let incoming = |host: usize| {
                let writers = &placement.hosts[host];
                let results = lane.members_on(lane.host).map(|to| lane.buffers_at(to).result);
                results.flat_map(move |result| writers.iter().map(move |from| result.at(from * part + start, length)))
            };
            let bytes = |from: usize, to| placement.hosts[from].len() * lane.members_on(to).len() * length;
            scatter(conversation, (lane.on_link(pieces * length), bytes), outgoing, incoming)?;
            incoming(lane.host).zip(outgoing(lane.host)).for_each(|(place, span)| place.copy_from(span, lane.stores()));
            lane.stores().finish();
            Ok(())
        },
    )
}

/// A lane carries a slice of the tensor.
pub fn broadcast(conversation: &mut Conversation, lane: &Lane, root: usize) -> Result<()> {
    let (hosts, me, origin) = (lane.hosts(), lane.host, lane.placement.places[root].0);
    let tensor = if me == origin { lane.buffers_at(root).operand } else { (lane.buffers_of)(lane.index).result };
    let is_whole = hosts == 2 || lane.slice().len() <= WHOLE_BROADCAST_BYTES;
    let step_bytes = piece_bytes(hosts - 1) * (hosts - 1);
    pipeline::<3>(conversation, (lane.slice(), step_bytes), 0, |conversation, stage, step: Range<usize>, _| {
        let span = tensor.part(step.clone());
        // Every host but the root's passes on one share.
        let share = |host: usize| {
            (host != origin).then(|| span.part(slice_of(span.len(), host - usize::from(host > origin), hosts - 1)))
        };
        match stage {
            0 if is_whole => spread(conversation, span.len(), |host| (host == origin).then_some(span).into_iter()),
            0 => direct(
                conversation,
                |to| share(to).filter(|_| me == origin).into_iter(),
                |from| share(me).filter(|_| from == origin).into_iter(),
            ),
            1 if !is_whole => direct(
                conversation,
                |to| share(me).filter(|_| to != origin).into_iter(),
                |from| share(from).filter(|_| me != origin).into_iter(),
            ),
            1 => Ok(()),
            _ => {
                lane.hand_out([(step.start, span)].into_iter());
                Ok(())
            }
        }
    })
}

/// The ends are positions in the conversation's group. Each of a pair hears from the other, to check its call.
pub fn send_recv(
    conversation: &mut Conversation,
    operation: &Operation,
    [target, source]: [Option<usize>; 2],
    ours: Buffers,
) -> Result<()> {
    let peers = target.into_iter().chain(source.filter(|_| source != target));
    pipeline::<2>(conversation, (0..operation.bytes(), STEP_BYTES), 0, |conversation, stage, step, _| {
        for peer in peers.clone().filter(|_| stage == 0) {
            conversation.send(peer, (target == Some(peer)).then(|| ours.operand.part(step.clone())))?;
            conversation.receive(peer, (source == Some(peer)).then(|| ours.result.part(step.clone())))?;
        }
        Ok(())
    })
}
