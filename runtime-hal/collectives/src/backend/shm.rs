//! Collectives between the ranks of one host, through a segment that all of them map.
//!
//! In a narrow group, every collective starts with a round in which each member posts to every other. A small part
//! travels in that message, and that is all. For a large one the message says where the buffers
//! are, the members work on each other's buffers in place, and a second round releases them.
//! In a wide group that would be too many messages, so its members meet in a tree.

mod lending;
mod round;

use super::{call::Call, interface::Backend};
use crate::{
    memory::{Block, Pool, Segment},
    model::{Group, Operation, Pattern, Result, slice_of},
    reduce::{Stores, copy_raw, fold_raw},
};
use lending::{FAN_OUT, Lending};
use round::{Mailboxes, Round};
use std::sync::Arc;

/// `N` is the segment's [`Segment::inline_bytes`].
pub(crate) struct SharedMemory<const N: usize> {
    mailboxes: Mailboxes<N>,
    pool: Pool,
    /// Kept between calls, to save allocating them.
    sources: Vec<*const u8>,
    targets: Vec<*mut u8>,
}

// SAFETY: the pointers are only used within one call.
unsafe impl<const N: usize> Send for SharedMemory<N> {}

/// Up to here, each of a pair folds the whole result. It is then in the cache of the rank that reads it next, which
/// is worth more than half of the additions.
const PAIR_FOLDS_WHOLE_BYTES: usize = 1 << 20;

/// In a wide group, reading this much is worth a worker. One alone also saves a meeting.
const WORKER_BYTES: usize = 16 << 10;

/// Where a member's buffers are in the segment.
type Offsets = [usize; 2];

impl<const N: usize> SharedMemory<N> {
    /// `seats` gives each rank of this host its index in the segment.
    pub fn new(segment: Arc<Segment>, seats: Arc<[usize]>, seat: usize, pool: Pool) -> Self {
        Self { mailboxes: Mailboxes::new(segment, seats, seat), pool, sources: Vec::new(), targets: Vec::new() }
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn lending<'a>(&'a self, call: &'a Call, group: &'a Group) -> Lending<'a, N> {
        Lending { mailboxes: &self.mailboxes, pool: &self.pool, call, group }
    }

    fn run_wide(
        &mut self,
        call: &Call,
        group: &Group,
        operation: &Operation,
        send: &[u8],
        recv: &mut [u8],
    ) -> Result<()> {
        let Self { mailboxes, pool, sources, targets } = self;
        let (lending, me, size) = (Lending { mailboxes, pool, call, group }, group.position, group.size());
        let (Pattern::AllReduce(reducer) | Pattern::Reduce { reducer, .. }) = operation.pattern else {
            let start = operation.part_for(me, operation.part_bytes(size)).start;
            return lending.run((send, &mut []), if operation.count == 0 { 1 } else { size }, |buffers_of| {
                let part_from = |member| buffers_of(member).operand.start().wrapping_add(start).cast_const();
                // SAFETY: every member checked its lengths, and has lent its operand.
                unsafe { combine(operation, group, part_from, recv, sources) };
                Ok(())
            });
        };
        let workers = (operation.bytes() * size / WORKER_BYTES).clamp(1, size);
        lending.run((send, recv), workers, |buffers_of| {
            let (slice, stores) = (slice_of(operation.bytes(), me, workers), Stores::for_result_of(operation.bytes()));
            sources.clear();
            targets.clear();
            for lent in (0..size).map(buffers_of) {
                sources.push(lent.operand.part(slice.clone()).start());
                targets.extend((!lent.result.is_empty()).then(|| lent.result.part(slice.clone()).start()));
            }
            // SAFETY: the buffers are lent, and no other member touches this slice.
            unsafe { fold_raw(operation.scalar, reducer, sources, targets, slice.len(), stores) };
            Ok(())
        })
    }

    fn run_inline(
        &mut self,
        call: &Call,
        group: &Group,
        operation: &Operation,
        send: &[u8],
        recv: &mut [u8],
    ) -> Result<()> {
        let (me, part_bytes) = (group.position, operation.part_bytes(group.size()));
        let round = Round::new(&self.mailboxes, call, group, operation.pattern);
        round
            .post(|peer| if sends_to(operation, me, peer) { &send[operation.part_for(peer, part_bytes)] } else { &[] });
        round.wait()?;
        let part_from = |member| {
            if member == me { send[operation.part_for(me, part_bytes)].as_ptr() } else { round.payload(member) }
        };
        // SAFETY: each peer posted its part, and leaves it alone until our next round.
        unsafe { combine(operation, group, part_from, recv, &mut self.sources) };
        Ok(())
    }

    fn run_in_place(
        &mut self,
        call: &Call,
        group: &Group,
        operation: &Operation,
        send: &[u8],
        recv: &mut [u8],
    ) -> Result<()> {
        let (segment, me) = (self.mailboxes.segment(), group.position);
        let shares_the_fold = match operation.pattern {
            Pattern::AllReduce(_) => group.size() > 2 || operation.bytes() > PAIR_FOLDS_WHOLE_BYTES,
            pattern => matches!(pattern, Pattern::Reduce { .. }),
        };
        let staged_send = (!self.pool.can_lend(send)).then(|| self.pool.copy_of(send)).transpose()?;
        let staged_recv = (shares_the_fold && !self.pool.can_lend(recv))
            .then(|| self.pool.allocate_for_peers(recv.len()))
            .transpose()?;
        let offset_of = |staged: &Option<Block>, buffer| segment.offset_of(staged.as_deref().unwrap_or(buffer));
        let ours: Offsets = [offset_of(&staged_send, send), offset_of(&staged_recv, recv)];

        let round = Round::new(&self.mailboxes, call, group, operation.pattern);
        // A peer that has seen where our buffers are may wake up and use them, however long after we gave up.
        let wait = || round.wait().inspect_err(|_| self.pool.quarantine());
        round.post(|_| bytemuck::bytes_of(&ours));
        wait()?;
        let buffers_of = |member| {
            // SAFETY: the peer made the same call, so it posted offsets too.
            let posted = || unsafe { round.payload(member).cast::<Offsets>().read_unaligned() };
            let offsets = if member == me { ours } else { posted() };
            offsets.map(|offset| segment.at(offset))
        };
        match operation.pattern.reducer().filter(|_| shares_the_fold) {
            // Each member folds one slice, for everyone who gets the result.
            Some(reducer) => {
                let slice = slice_of(operation.bytes(), me, group.size());
                let stores = Stores::for_result_of(operation.bytes());
                self.sources.clear();
                self.targets.clear();
                for member in 0..group.size() {
                    let [source, target] = buffers_of(member).map(|buffer| buffer.wrapping_add(slice.start));
                    self.sources.push(source);
                    self.targets.extend(operation.pattern.connects(me, member).then_some(target));
                }
                // SAFETY: every member checked its lengths, and lends its buffers until the closing
                // round. No other member touches this slice.
                unsafe { fold_raw(operation.scalar, reducer, &self.sources, &self.targets, slice.len(), stores) };
            }
            None => {
                let start = operation.part_for(me, operation.part_bytes(group.size())).start;
                let part_from = |member| buffers_of(member)[0].wrapping_add(start).cast_const();
                // SAFETY: every member checked its lengths, and lends its operand until the closing round.
                unsafe { combine(operation, group, part_from, recv, &mut self.sources) };
            }
        }
        round.post(|_| &[]);
        wait()?;
        if let Some(staged) = staged_recv {
            recv.copy_from_slice(&staged);
        }
        Ok(())
    }
}

impl<const N: usize> Backend for SharedMemory<N> {
    fn run(&mut self, call: &Call, group: &Group, operation: &Operation, send: &[u8], recv: &mut [u8]) -> Result<()> {
        if group.size() > FAN_OUT && !matches!(operation.pattern, Pattern::SendRecv { .. }) {
            self.run_wide(call, group, operation, send, recv)
        } else if operation.part_bytes(group.size()) <= N {
            self.run_inline(call, group, operation, send, recv)
        } else {
            self.run_in_place(call, group, operation, send, recv)
        }
    }
}

fn sends_to(operation: &Operation, me: usize, peer: usize) -> bool {
    match operation.pattern {
        Pattern::SendRecv { target, .. } => target == Some(peer),
        pattern => pattern.connects(me, peer),
    }
}

/// Builds this member's whole result from its parts.
///
/// # Safety
/// `part_from` must give a readable part for each member that contributes to the result.
unsafe fn combine(
    operation: &Operation,
    group: &Group,
    part_from: impl Fn(usize) -> *const u8,
    recv: &mut [u8],
    sources: &mut Vec<*const u8>,
) {
    if recv.is_empty() {
        return;
    }
    let (part_bytes, stores) = (operation.part_bytes(group.size()), Stores::for_result_of(recv.len()));
    let mut place = |member| {
        let place = &mut recv[operation.place_of(member, part_bytes)];
        // SAFETY: guaranteed by the caller; `recv` is borrowed mutably, so it is nobody's operand.
        unsafe { copy_raw(part_from(member), place.as_mut_ptr(), part_bytes, stores) };
    };
    match operation.pattern {
        Pattern::AllGather | Pattern::AllToAll => [group.position].into_iter().chain(group.peers()).for_each(place),
        Pattern::Broadcast { root } => place(root),
        Pattern::SendRecv { source, .. } => source.into_iter().for_each(place),
        Pattern::AllReduce(reducer) | Pattern::Reduce { reducer, .. } | Pattern::ReduceScatter(reducer) => {
            sources.clear();
            sources.extend((0..group.size()).map(part_from));
            // SAFETY: as above.
            unsafe { fold_raw(operation.scalar, reducer, sources, &[recv.as_mut_ptr()], recv.len(), stores) };
        }
    }
    stores.finish();
}
