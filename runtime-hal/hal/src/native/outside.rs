//! What native code asks of the other ranks, and of the host.

use super::{groups::Groups, references::References};
use crate::{
    error::{Error, Result},
    host_streams::{ForeignCall, HostStreams, StreamError},
};
use collectives::{InFlight, with_workers};
use cpu::keeping_subnormals;
use manifest::{
    Stream,
    native::{Site, Transfer, Work},
};
use std::{
    collections::VecDeque,
    ptr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use workers::Workers;

pub struct Outside<'a> {
    pub groups: &'a Groups,
    pub declared_streams: &'a [Stream],
    pub streams: &'a mut dyn HostStreams,
    /// For each start that has had no wait, oldest first. `None` if it ended at once.
    pub in_flight: VecDeque<Option<InFlight>>,
}

/// A key for a counter-based generator, which no other call or rank has, and its first count.
fn fresh_seed(rank: usize) -> [u64; 2] {
    const RANK_BITS: u32 = 20;
    static SEEDS_GIVEN: AtomicU64 = AtomicU64::new(0);
    [SEEDS_GIVEN.fetch_add(1, Relaxed) << RANK_BITS | rank as u64, 0]
}

impl Outside<'_> {
    /// # Safety
    /// The references must be those that the site's work lists.
    pub unsafe fn work(
        &mut self,
        Site { work, location, .. }: &Site,
        tensors: References,
        workers: Workers,
    ) -> Result<()> {
        let (groups, failed) = (self.groups, |error: StreamError| Error::Runtime(error.to_string()));
        // SAFETY: each arm takes the references that its work lists, with the sizes that the compiler planned.
        unsafe {
            match *work {
                Work::Foreign { call: number, .. } => {
                    let grid = [groups.grid.replicas, groups.grid.partitions];
                    let address = &|index| ptr::with_exposed_provenance_mut(tensors.address(index));
                    let (place, workers) = ([groups.replica(), groups.partition()], workers.count());
                    self.streams.call_foreign(ForeignCall { number, address, place, grid, workers }).map_err(failed)?;
                }
                Work::Exchange(ref transfer) => {
                    _ = with_workers(workers, || self.exchange(transfer, location, tensors, false))?
                }
                Work::Start(ref transfer) => {
                    let started = with_workers(workers, || self.exchange(transfer, location, tensors, true))?;
                    self.in_flight.push_back(started);
                }
                Work::Wait => self.in_flight.pop_front().flatten().map_or(Ok(()), InFlight::wait)?,
                Work::ReplicaId => tensors.bytes(0, 4).copy_from_slice(&(groups.replica() as u32).to_ne_bytes()),
                Work::PartitionId => tensors.bytes(0, 4).copy_from_slice(&(groups.partition() as u32).to_ne_bytes()),
                Work::Seed => {
                    let seed = fresh_seed(groups.replica() * groups.grid.partitions + groups.partition());
                    tensors.bytes(0, size_of_val(&seed)).copy_from_slice(seed.map(u64::to_ne_bytes).as_flattened());
                }
                Work::IsRoot { grouping } => {
                    tensors.bytes(1, 1)[0] = groups.is_root(grouping, root(tensors, 0), location)?.into()
                }
                Work::Read { stream } => {
                    let transfer = tensors.bytes(0, self.declared_streams[stream].tensor.bytes());
                    keeping_subnormals(|| self.streams.read(stream, transfer)).map_err(failed)?;
                }
                Work::Write { stream } => {
                    let transfer = tensors.read(0, self.declared_streams[stream].tensor.bytes());
                    keeping_subnormals(|| self.streams.write(stream, transfer)).map_err(failed)?;
                }
                _ => unreachable!("it only computes"),
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::work`]. What this gives must be dropped before the call's memory is freed.
    unsafe fn exchange(
        &self,
        transfer: &Transfer,
        location: &str,
        tensors: References,
        may_overlap: bool,
    ) -> Result<Option<InFlight>> {
        let [sent, received] = transfer.counts.map(|count| count * transfer.scalar.bytes());
        let is_needed = 1 + usize::from(transfer.kind.has_root());
        let result = is_needed + usize::from(transfer.is_conditional);
        // SAFETY: guaranteed by the caller.
        unsafe {
            if transfer.is_conditional && tensors.read(is_needed, 1) == [0] {
                return Ok(None);
            }
            let buffers = (tensors.read(0, sent), tensors.bytes(result, received));
            let root = transfer.kind.has_root().then(|| root(tensors, 1));
            self.groups.exchange(transfer, root, location, buffers, may_overlap)
        }
    }
}

/// # Safety
/// There must be an `i32` at that reference.
unsafe fn root(tensors: References, index: usize) -> i32 {
    // SAFETY: guaranteed by the caller.
    i32::from_ne_bytes(unsafe { tensors.read(index, 4) }.try_into().expect("it has four"))
}
