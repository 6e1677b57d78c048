//! Collectives over MPI point-to-point messages.
//!
//! Whatever algorithm a size selects, a member's first round has a message from the next member.
//! So if any two members disagree about a call, two neighbours see it.

mod round;
mod transport;

pub use transport::shut_down_mpi;
pub(crate) use transport::{Request, Transport};

use crate::{
    Operation, Pattern, Pool, Reducer, Result,
    backend::Backend,
    call::Call,
    group::Group,
    operation::{slice_of, steps_of},
    reduce::fold,
};
use round::{INLINE_BYTES, Lane, Link, Message};
use std::{ops::Range, sync::Arc};

/// The most that goes to one peer in a round: it stays in cache, and far below MPI's 2 GiB limit.
const STEP_BYTES: usize = 1 << 20;

pub(crate) struct Network {
    link: Link,
    pool: Pool,
}

/// The arguments of [`Backend::run`] that every algorithm only reads.
#[derive(Clone, Copy)]
struct Task<'a> {
    call: &'a Call<'a>,
    group: &'a Group,
    operation: &'a Operation,
    send: &'a [u8],
}

impl Backend for Network {
    fn run(&mut self, call: &Call, group: &Group, operation: &Operation, send: &[u8], recv: &mut [u8]) -> Result<()> {
        let (task, size) = (Task { call, group, operation, send }, group.size());
        let is_small = operation.part_bytes(size) * (size / 2) <= INLINE_BYTES;
        match operation.pattern {
            Pattern::AllGather | Pattern::AllReduce(_) if is_small => self.run_by_doubling(task, recv),
            Pattern::AllReduce(_) => self.run_by_slices(task, recv),
            Pattern::Broadcast { .. } | Pattern::Reduce { .. } if !is_small && size > 2 => {
                self.run_by_slices(task, recv)
            }
            _ => self.run_directly(task, recv),
        }
    }
}

impl Network {
    pub fn new(transport: Arc<Transport>, ranks: usize, pool: Pool) -> Self {
        Self { link: Link::new(transport, ranks), pool }
    }

    /// Bruck's all-gather, in log2(size) rounds. An all-reduce then folds the parts, in group order.
    fn run_by_doubling(&mut self, Task { call, group, operation, send }: Task, recv: &mut [u8]) -> Result<()> {
        let (me, size, part) = (group.position, group.size(), send.len());
        let mut parts = self.pool.allocate(size * part)?;
        parts[..part].copy_from_slice(send);
        for distance in (0..).map(|round| 1 << round).take_while(|distance| *distance < size) {
            let (known, unknown) = parts.split_at_mut(distance * part);
            let length = distance.min(size - distance) * part;
            let give = Message { peer: (me + size - distance) % size, lane: Lane::Operands, bytes: &known[..length] };
            let take = Message { peer: (me + distance) % size, lane: Lane::Operands, bytes: &mut unknown[..length] };
            self.link.round(call, group, operation.pattern, &[give], &mut [take])?;
        }
        let in_order = (0..size).map(|member| &parts[(member + size - me) % size * part..][..part]);
        match operation.pattern.reducer() {
            Some(reducer) => fold(operation.scalar, reducer, in_order, recv),
            None => in_order
                .enumerate()
                .for_each(|(member, bytes)| recv[operation.place_of(member, part)].copy_from_slice(bytes)),
        }
        Ok(())
    }

    /// Each member sends its parts straight to those that need them.
    fn run_directly(&mut self, Task { call, group, operation, send }: Task, recv: &mut [u8]) -> Result<()> {
        let (me, size, pattern) = (group.position, group.size(), operation.pattern);
        let part = operation.part_bytes(size);
        // With each peer: whether a message goes to it and has a payload, and the same from it.
        let traffic = |peer: usize| match pattern {
            Pattern::SendRecv { target, source } => {
                let talks = target == Some(peer) || source == Some(peer);
                [target, source].map(|end| talks.then_some(end == Some(peer)))
            }
            _ => [(me, peer), (peer, me)].map(|(from, to)| {
                (pattern.connects(from, to) || from == (to + 1) % size).then_some(pattern.connects(from, to))
            }),
        };
        let reducer = pattern.reducer().filter(|_| pattern.connects(me, me));
        let mut parts = self.pool.allocate(if reducer.is_some() { size * part.min(STEP_BYTES) } else { 0 })?;
        for step in steps_of(part, STEP_BYTES) {
            let part_for = |member| &send[operation.part_for(member, part)][step.clone()];
            let give = |peer| {
                traffic(peer)[0].map(|is_full| Message {
                    peer,
                    lane: Lane::Operands,
                    bytes: if is_full { part_for(peer) } else { &[] },
                })
            };
            let sends: Vec<_> = group.peers().filter_map(give).collect();

            let (mut places, within) = match reducer {
                Some(_) => (parts.chunks_mut(step.len().max(1)), 0..step.len()),
                None => (recv.chunks_mut(part.max(1)), step.clone()),
            };
            let mut receives = Vec::new();
            for peer in 0..size {
                let is_full = if peer == me { None } else { traffic(peer)[1] };
                let place =
                    if reducer.is_some() || pattern.joins() || is_full == Some(true) { places.next() } else { None };
                let bytes = place.map_or(&mut [][..], |place| &mut place[within.clone()]);
                if peer == me && pattern.joins() {
                    bytes.copy_from_slice(part_for(me));
                }
                receives.extend(is_full.map(|_| Message { peer, lane: Lane::Operands, bytes }));
            }
            self.link.round(call, group, pattern, &sends, &mut receives)?;
            if let Some(reducer) = reducer {
                fold(operation.scalar, reducer, in_group_order(group, &parts, part_for(me)), &mut recv[step]);
            }
        }
        Ok(())
    }

    /// Each member collects and folds one slice, and hands that out. No member moves more than
    /// twice the tensor. A round carries one step's operands and the previous step's results.
    fn run_by_slices(&mut self, Task { call, group, operation, send }: Task, recv: &mut [u8]) -> Result<()> {
        let (me, size, pattern) = (group.position, group.size(), operation.pattern);
        let gives = |member| !matches!(pattern, Pattern::Broadcast { root } if root != member);
        let gets = |member| pattern.root().is_none_or(|root| (root == member) == pattern.reducer().is_some());
        let slice = |step: &Range<usize>, member| {
            let within = slice_of(step.len(), member, size);
            step.start + within.start..step.start + within.end
        };
        let longest = slice_of(operation.bytes().min(size * STEP_BYTES), 0, size).len();
        let (mut parts, mut folded) = (self.pool.allocate(size * longest)?, self.pool.allocate(longest)?);

        let mut previous: Option<Range<usize>> = None;
        for step in steps_of(operation.bytes(), size * STEP_BYTES).map(Some).chain([None]) {
            let (mut sends, mut receives) = (Vec::new(), Vec::new());
            let length = step.as_ref().map_or(0, |step| slice(step, me).len());
            if let Some(step) = &step {
                let part_for = |peer| if gives(me) { &send[slice(step, peer)] } else { &[][..] };
                sends.extend(group.peers().map(|peer| Message { peer, lane: Lane::Operands, bytes: part_for(peer) }));
                let places = pieces(&mut parts, (0..size).map(|_| length)).enumerate().filter(|(peer, _)| *peer != me);
                receives.extend(places.map(|(peer, bytes)| Message {
                    peer,
                    lane: Lane::Operands,
                    bytes: if gives(peer) { bytes } else { &mut [] },
                }));
            }
            if let Some(step) = &previous {
                let mut ours = &folded[..slice(step, me).len()];
                let results = if gets(me) { &mut recv[step.clone()] } else { &mut [][..] };
                for (peer, bytes) in
                    pieces(results, (0..size).filter(|_| gets(me)).map(|peer| slice(step, peer).len())).enumerate()
                {
                    if peer == me { ours = bytes } else { receives.push(Message { peer, lane: Lane::Results, bytes }) }
                }
                sends.extend(group.peers().filter(|peer| gets(*peer)).map(|peer| Message {
                    peer,
                    lane: Lane::Results,
                    bytes: ours,
                }));
            }
            self.link.round(call, group, pattern, &sends, &mut receives)?;

            if let Some(step) = &step {
                let target = if gets(me) { &mut recv[slice(step, me)] } else { &mut folded[..length] };
                match pattern {
                    Pattern::Broadcast { root } if root == me => target.copy_from_slice(&send[slice(step, me)]),
                    Pattern::Broadcast { root } => target.copy_from_slice(&parts[root * length..][..length]),
                    _ => {
                        let sources = in_group_order(group, &parts, &send[slice(step, me)]);
                        fold(operation.scalar, pattern.reducer().unwrap_or(Reducer::Sum), sources, target);
                    }
                }
            }
            previous = step;
        }
        Ok(())
    }
}

/// Every member's part: `ours`, and the peers' from their places in `parts`.
fn in_group_order<'a>(group: &'a Group, parts: &'a [u8], ours: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    (0..group.size()).map(move |member| if member == group.position { ours } else { &parts[member * ours.len()..] })
}

/// Cuts consecutive pieces, which may be empty, off the front of `bytes`.
fn pieces(mut bytes: &mut [u8], lengths: impl Iterator<Item = usize>) -> impl Iterator<Item = &mut [u8]> {
    lengths.map(move |length| bytes.split_off_mut(..length).expect("the pieces fit"))
}
