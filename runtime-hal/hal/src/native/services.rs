//! What native code asks of the runtime during one call.

use super::{groups::Groups, helpers::Helpers};
use crate::{
    computations::Log,
    error::{Error, Result},
    host_streams::{ForeignCall, HostStreams, StreamError},
};
use collectives::Job;
use kernels::{Bound, Prepared, Share};
use manifest::{
    KernelCall, Stream,
    native::{LibraryFunction, Site, Work, slot},
};
use smallvec::SmallVec;
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    ptr, slice,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};
use subnormals::{flushing_subnormals, keeping_subnormals};

type Nest = unsafe extern "C" fn(slots: usize, references: usize, first: usize, end: usize);

const BYTES_COPIED_IN_A_CYCLE: usize = 16;

pub struct Services<'a> {
    pub sites: &'a [Site],
    pub kernels: &'a [Option<Prepared>],
    pub groups: &'a Groups,
    pub helpers: &'a Helpers,
    /// The job whose failure ends the call.
    pub job: Option<&'a Job>,
    pub streams: (&'a [Stream], &'a mut dyn HostStreams),
    pub flushes_subnormals: bool,
    pub timing: Option<Timing<'a>>,
    /// Why the code was told to stop.
    pub failure: Option<Error>,
}

pub struct Timing<'a> {
    pub log: &'a Log,
    /// The outermost loop's site, when it began, and how much of its time belongs to other sites.
    pub open_loop: Option<(usize, Instant, Duration)>,
}

/// A call's tensors.
#[derive(Clone, Copy)]
struct References {
    slots: *mut usize,
    table: *const [usize; 2],
}

/// The function in [`slot::SERVE`].
///
/// # Safety
/// The context slot must point to `Services`, and the rest be as the site's work describes.
pub unsafe extern "C" fn serve(slots: *mut usize, site: usize, table: *const [usize; 2], nest: Option<Nest>) -> i32 {
    // SAFETY: guaranteed by the caller, which is on the rank's thread and makes one request at a time.
    unsafe {
        let services = &mut *ptr::with_exposed_provenance_mut::<Services>(*slots.add(slot::CONTEXT));
        let error = match catch_unwind(AssertUnwindSafe(|| services.timed(site, References { slots, table }, nest))) {
            Ok(Ok(())) => return 0,
            Ok(Err(error)) => error,
            Err(_) => Error::Runtime("iree-collectives panicked; this is a bug".into()),
        };
        services.failure = Some(error);
        1
    }
}

/// The function in [`slot::MATH`].
///
/// # Safety
/// `x` must have `count` elements of its own, and `y` as many for each other operand.
pub unsafe extern "C" fn math(function: LibraryFunction, x: *mut f64, y: *const f64, count: usize) {
    let other_operands = match function {
        LibraryFunction::SingleFma | LibraryFunction::DoubleFma => 2,
        _ => 1,
    };
    // SAFETY: guaranteed by the caller.
    let (x, y) = unsafe { (slice::from_raw_parts_mut(x, count), slice::from_raw_parts(y, other_operands * count)) };
    kernels::apply_in_place(function, x, y);
}

/// A key for a counter-based generator, which no other call or rank has, and its first count.
fn fresh_seed(rank: usize) -> [u64; 2] {
    const RANK_BITS: u32 = 20;
    static SEEDS_GIVEN: AtomicU64 = AtomicU64::new(0);
    [SEEDS_GIVEN.fetch_add(1, Relaxed) << RANK_BITS | rank as u64, 0]
}

impl References {
    /// # Safety
    /// The table must have such an entry.
    unsafe fn address(self, index: usize) -> usize {
        // SAFETY: guaranteed by the caller. The code names only slots that the table has.
        unsafe {
            let [slot, offset] = *self.table.add(index);
            *self.slots.add(slot) + offset
        }
    }

    /// # Safety
    /// As for [`Self::address`]. The tensor must have that many bytes, which nothing else uses meanwhile.
    unsafe fn bytes<'a>(self, index: usize, length: usize) -> &'a mut [u8] {
        // SAFETY: guaranteed by the caller.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.address(index)), length) }
    }

    /// # Safety
    /// As for [`Self::bytes`], but others may read them too.
    unsafe fn read<'a>(self, index: usize, length: usize) -> &'a [u8] {
        // SAFETY: guaranteed by the caller.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.address(index)), length) }
    }
}

impl Services<'_> {
    /// # Safety
    /// As for [`serve`].
    unsafe fn timed(&mut self, number: usize, tensors: References, nest: Option<Nest>) -> Result<()> {
        let start = self.timing.is_some().then(Instant::now);
        // SAFETY: guaranteed by the caller.
        unsafe { self.work(number, tensors, nest)? };
        let Some((timing, start)) = self.timing.as_mut().zip(start) else { return Ok(()) };
        let (number, name, start) = match (&self.sites[number].work, &mut timing.open_loop) {
            (Work::Enter, open) => {
                *open = Some((number, start, Duration::ZERO));
                return Ok(());
            }
            (Work::Leave, Some((entry, start, elsewhere))) => (*entry, "loop".into(), *start + *elsewhere),
            (work, open) => {
                let is_own = matches!(work, Work::Poll | Work::Copy { .. } | Work::Restore { .. });
                open.iter_mut().filter(|_| !is_own).for_each(|(_, _, elsewhere)| *elsewhere += start.elapsed());
                match work {
                    Work::Nest { name, .. } | Work::Foreign { name, .. } => (number, name.clone(), start),
                    Work::Kernel(call) => (number, call.kernel.name(), start),
                    _ => return Ok(()),
                }
            }
        };
        let line = || self.sites[number].location.rsplit_once(':').map(|(line, _)| line.into());
        timing.log.record(timing.log.index_of([0, number], || (name, line())), start);
        Ok(())
    }

    /// # Safety
    /// As for [`serve`].
    unsafe fn work(&mut self, number: usize, tensors: References, nest: Option<Nest>) -> Result<()> {
        let (Site { work, location }, groups) = (&self.sites[number], self.groups);
        let failed = |error: StreamError| Error::Runtime(error.to_string());
        // SAFETY: each arm takes the references that its work lists, with the sizes that the compiler planned.
        unsafe {
            let root = |index| i32::from_ne_bytes(tensors.read(index, 4).try_into().expect("it has four"));
            match *work {
                Work::Nest { units, cycles, .. } => {
                    let (nest, pieces) = (nest.expect("the site has one"), self.helpers.pieces_for(cycles).min(units));
                    let [slots, table] = [tensors.slots.expose_provenance(), tensors.table.expose_provenance()];
                    self.share(pieces, |piece| {
                        nest(slots, table, units * piece / pieces, units * (piece + 1) / pieces)
                    });
                }
                Work::Kernel(ref call) => {
                    self.kernel(call, self.kernels[number].as_ref().expect("it was prepared"), tensors)
                }
                Work::Foreign { call: number, .. } => {
                    let grid = [groups.grid.replicas, groups.grid.partitions];
                    let address = &|index| ptr::with_exposed_provenance_mut(tensors.address(index));
                    let (place, workers) = ([groups.replica(), groups.partition()], self.helpers.threads_for(u64::MAX));
                    self.streams
                        .1
                        .call_foreign(ForeignCall { number, address, place, grid, workers })
                        .map_err(failed)?;
                }
                Work::Copy { bytes } => self.copy(tensors.address(0), tensors.address(1), bytes),
                Work::Restore { first_slot, count, spares, bytes } => {
                    let held = slice::from_raw_parts_mut(tensors.slots.add(first_slot), count);
                    self.restore(held, &Vec::from_iter((0..count - spares).map(|it| tensors.address(it))), bytes);
                }
                Work::Poll => return self.job.and_then(Job::failure).map_or(Ok(()), |failure| Err(failure.into())),
                Work::Enter | Work::Leave => {}
                Work::Exchange(ref transfer) => {
                    let has_root = matches!(transfer.kind, manifest::Kind::Broadcast | manifest::Kind::Reduce);
                    let [sent, received] = transfer.counts.map(|count| count * transfer.scalar.bytes());
                    let result = if has_root { 2 } else { 1 };
                    let (send, recv) = (tensors.read(0, sent), tensors.bytes(result, received));
                    groups.exchange(transfer, has_root.then(|| root(1)), location, send, recv)?;
                }
                Work::ReplicaId => tensors.bytes(0, 4).copy_from_slice(&(groups.replica() as u32).to_ne_bytes()),
                Work::PartitionId => tensors.bytes(0, 4).copy_from_slice(&(groups.partition() as u32).to_ne_bytes()),
                Work::Seed => {
                    let seed = fresh_seed(groups.replica() * groups.grid.partitions + groups.partition());
                    tensors.bytes(0, size_of_val(&seed)).copy_from_slice(seed.map(u64::to_ne_bytes).as_flattened());
                }
                Work::IsRoot { grouping } => {
                    tensors.bytes(1, 1)[0] = groups.is_root(grouping, root(0), location)?.into()
                }
                Work::Read { stream } => {
                    let transfer = tensors.bytes(0, self.streams.0[stream].tensor.bytes());
                    keeping_subnormals(|| self.streams.1.read(stream, transfer)).map_err(failed)?;
                }
                Work::Write { stream } => {
                    let transfer = tensors.read(0, self.streams.0[stream].tensor.bytes());
                    keeping_subnormals(|| self.streams.1.write(stream, transfer)).map_err(failed)?;
                }
            }
        }
        Ok(())
    }

    /// Each helper rounds as this thread does.
    fn share(&self, pieces: usize, work: impl Fn(usize) + Sync) {
        match self.flushes_subnormals && pieces > 1 {
            true => self.helpers.share(pieces, &|piece| flushing_subnormals(|| work(piece))),
            false => self.helpers.share(pieces, &work),
        }
    }

    /// # Safety
    /// The references must be the call's tensors.
    unsafe fn kernel(&self, call: &KernelCall, prepared: &Prepared, tensors: References) {
        // SAFETY: guaranteed by the caller.
        let bind = |(index, shape)| Bound { start: unsafe { tensors.address(index) }, shape };
        let bound = SmallVec::<[Bound; 6]>::from_iter(prepared.shapes.iter().map(Vec::as_slice).enumerate().map(bind));
        let divide = if prepared.shares_repeat_work { Helpers::threads_for } else { Helpers::pieces_for };
        let count = divide(self.helpers, prepared.cycles).min(prepared.most_shares);
        // SAFETY: the results are new buffers, and each share is run once.
        self.share(count, |index| unsafe { kernels::run(call, &bound, Share { index, count }) });
    }

    /// # Safety
    /// Both addresses must have `bytes` of their own.
    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) {
        let pieces = self.helpers.pieces_for((bytes / BYTES_COPIED_IN_A_CYCLE) as u64);
        self.helpers.share(pieces, &|piece| {
            let [first, end] = [piece, piece + 1].map(|it| bytes * it / pieces);
            // SAFETY: guaranteed by the caller.
            unsafe {
                ptr::with_exposed_provenance::<u8>(from + first)
                    .copy_to(ptr::with_exposed_provenance_mut(to + first), end - first)
            };
        });
    }

    /// Brings what is at each of the first addresses that are `held` to its home. Any other holds nothing of use.
    ///
    /// # Safety
    /// The homes must be among those addresses, which must each have `bytes` of their own.
    unsafe fn restore(&self, held: &mut [usize], homes: &[usize], bytes: usize) {
        while let Some(lost) =
            (0..homes.len()).rev().max_by_key(|it| (held[*it] != homes[*it], held[homes.len()..].contains(&homes[*it])))
        {
            let squatter =
                held.iter().position(|address| *address == homes[lost]).expect("the buffers were only passed round");
            let [from, to] = [held[lost], homes[lost]];
            // SAFETY: guaranteed by the caller.
            unsafe {
                match squatter {
                    _ if squatter == lost => return,
                    _ if squatter >= homes.len() => self.copy(from, to, bytes),
                    _ => ptr::swap_nonoverlapping(
                        ptr::with_exposed_provenance_mut::<u8>(from),
                        ptr::with_exposed_provenance_mut(to),
                        bytes,
                    ),
                }
            }
            held.swap(lost, squatter);
        }
    }
}
