//! A rank's allocator for memory that its peers can reach.

use super::{overflow::Overflow, pages::Pages, segment::Segment};
use crate::{
    model::{Error, OUT_OF_MEMORY, Result},
    system::{Generation, cgroup, lock},
};
use range_alloc::RangeAllocator;
use std::{
    iter, mem,
    ops::{Deref, DerefMut, Range},
    slice,
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{
            AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::Duration,
};

/// A pair of cache lines, so that blocks never share one.
const ALIGNMENT: usize = 128;
/// Ranks whose blocks are all smaller than this are spared the cost of a huge page.
const WORTH_HUGE_PAGES: usize = 128 << 10;
/// Smaller blocks do not count against a container's limit, which spares them a line that every rank writes.
const WORTH_COUNTING: usize = 1 << 20;

/// A round lasts this long, and until the call that was running at its start has ended.
const ROUND: Duration = Duration::from_secs(1);
const ROUNDS_KEPT: u32 = 2;

/// Freed pages stay for a few rounds, so a program that repeats its allocations makes no page faults. They go sooner if
/// another pool grows.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    segment: Arc<Segment>,
    generation: Generation,
    /// The process's pools, with this one.
    neighbours: OnceLock<Arc<[Weak<Shared>]>>,
    state: Mutex<State>,
}

struct State {
    free: RangeAllocator<usize>,
    pages: Pages,
    usage: Usage,
    round: Round,
    /// It has given pages to a neighbour,
    has_given_way: bool,
    /// and then needed them again. Ranks that took turns with them would fault in every step.
    keeps_its_pages: bool,
    pleas_heard: usize,
    /// Blocks that we have dropped, and that other processes may still have on loan.
    lent: Vec<Range<usize>>,
    overflows: Vec<Overflow>,
    policy: Policy,
    quarantined: Vec<Extent>,
}

/// What a block gives back.
enum Extent {
    Offsets(Range<usize>),
    /// By its first address.
    Overflow(usize),
}

#[derive(Clone, Copy, Default)]
struct Round {
    number: u32,
    start: Duration,
    /// The rank's at the start.
    turn: Option<u64>,
}

/// In bytes, but for the allocations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub in_use: usize,
    pub peak: usize,
    pub largest: usize,
    pub allocations: usize,
    /// With the free pages that are kept.
    pub resident: usize,
    pub limit: usize,
}

/// What becomes of a block that is freed.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Reuse,
    Release,
    Quarantine,
}

/// Bytes from a [`Pool`], aligned to 128. They start with whatever was there before.
pub struct Block {
    pool: Pool,
    /// The bytes, and on a line of its own after them the number of borrowers, if it can have any.
    offsets: Range<usize>,
    length: usize,
    owner: Owner,
}

enum Owner {
    ThisPool,
    /// This pool, which keeps the bytes at this address, outside the segment.
    Overflow(usize),
    /// Another process's pool.
    Lender,
    /// The bytes are at this address, outside the segment, for as long as the keeper lasts.
    Foreign {
        address: usize,
        _keeper: Box<dyn Send + Sync>,
    },
}

/// How another process on the host finds a block.
pub type Loan = [usize; 2];

impl Pool {
    /// A pool for each of a process's seats.
    pub(crate) fn for_each(segment: &Arc<Segment>, seats: &[usize]) -> Vec<Self> {
        let pools = Vec::from_iter(seats.iter().map(|seat| Self::new(segment.clone(), *seat)));
        let neighbours: Arc<[_]> = pools.iter().map(|pool| Arc::downgrade(&pool.0)).collect();
        pools.iter().for_each(|pool| _ = pool.0.neighbours.set(neighbours.clone()));
        pools
    }

    fn new(segment: Arc<Segment>, seat: usize) -> Self {
        let offsets = segment.pool(seat);
        let state = Mutex::new(State {
            pages: Pages::new(offsets.start),
            usage: Usage { limit: segment.rank_limit(), ..Usage::default() },
            free: RangeAllocator::new(offsets),
            round: Round::default(),
            has_given_way: false,
            keeps_its_pages: false,
            pleas_heard: 0,
            lent: Vec::new(),
            overflows: Vec::new(),
            policy: Policy::Reuse,
            quarantined: Vec::new(),
        });
        Self(Arc::new(Shared { segment, generation: Generation::current(), neighbours: OnceLock::new(), state }))
    }

    pub fn allocate(&self, length: usize) -> Result<Block> {
        self.allocate_with(length, 0).or_else(|refusal| self.overflow(length, refusal))
    }

    /// A block that every rank of the host can reach.
    pub(crate) fn allocate_for_peers(&self, length: usize) -> Result<Block> {
        if self.0.segment.is_private() { self.allocate(length) } else { self.allocate_with(length, 0) }
    }

    /// The segment's addresses may be few, or its gaps small, while there is memory to spare.
    #[cold]
    fn overflow(&self, length: usize, refusal: Error) -> Result<Block> {
        if self.0.generation.is_inherited() {
            return Err(refusal);
        }
        let (mut state, bytes) = (lock(&self.0.state), length.max(1));
        self.count_in(&mut state, length, bytes)?;
        let overflow = Overflow::new(bytes).map_err(|error| {
            self.count_out(&mut state, bytes);
            Error::System(format!("{OUT_OF_MEMORY}: cannot allocate {length} bytes: {error}; see ulimit -v"))
        })?;
        let owner = Owner::Overflow(overflow.addresses().start);
        state.overflows.push(overflow);
        self.release_unused(&mut state, u32::MAX);
        drop(state);
        self.make_room(bytes);
        Ok(Block { pool: self.clone(), offsets: 0..0, length, owner })
    }

    /// Counts a block that takes up `bytes`, unless that would pass a limit.
    #[inline]
    fn count_in(&self, state: &mut State, length: usize, bytes: usize) -> Result<()> {
        let usage = &mut state.usage;
        if bytes > usage.limit - usage.in_use {
            return Err(self.out_of_memory(length, usage.limit - usage.in_use));
        }
        if let Some((held, limit)) = self.tally(bytes) {
            let add = |held: usize| Some(held + bytes).filter(|sum| *sum <= limit);
            held.fetch_update(Relaxed, Relaxed, add).map_err(|held| self.out_of_memory(length, limit - held))?;
        }
        (usage.in_use, usage.allocations) = (usage.in_use + bytes, usage.allocations + 1);
        (usage.peak, usage.largest) = (usage.peak.max(usage.in_use), usage.largest.max(length));
        Ok(())
    }

    #[inline]
    fn count_out(&self, state: &mut State, bytes: usize) {
        state.usage.in_use -= bytes;
        self.tally(bytes).inspect(|(held, _)| _ = held.fetch_sub(bytes, Relaxed));
    }

    /// A block that stays until it has been dropped here, and borrowed and dropped by that many others.
    pub fn allocate_to_lend(&self, length: usize, borrowers: usize) -> Result<(Block, Loan)> {
        let block = self.allocate_with(length, ALIGNMENT)?;
        self.borrowers(&block.offsets).store(borrowers, Release);
        let loan = [block.offsets.start, block.offsets.end];
        Ok((block, loan))
    }

    /// # Safety
    /// `loan` must be for `length` bytes, from a pool of this host that counted this borrower. Nothing may write
    /// to the block from now on.
    pub unsafe fn borrow(&self, [start, end]: Loan, length: usize) -> Block {
        Block { pool: self.clone(), offsets: start..end, length, owner: Owner::Lender }
    }

    /// Bytes that are in no pool. A collective on them copies them first.
    ///
    /// # Safety
    /// They must be aligned to 64, and readable while `keeper` lasts. Nothing may write through the block.
    pub unsafe fn adopt(&self, start: *const u8, length: usize, keeper: Box<dyn Send + Sync>) -> Block {
        let owner = Owner::Foreign { address: start.expose_provenance(), _keeper: keeper };
        Block { pool: self.clone(), offsets: 0..0, length, owner }
    }

    fn borrowers(&self, offsets: &Range<usize>) -> &AtomicUsize {
        // SAFETY: the block's last line is mapped and aligned, and holds only this.
        unsafe { AtomicUsize::from_ptr(self.0.segment.at(offsets.end - ALIGNMENT).cast()) }
    }

    fn allocate_with(&self, length: usize, extra: usize) -> Result<Block> {
        if self.0.generation.is_inherited() {
            return Err(Error::forked());
        }
        let mut state = lock(&self.0.state);
        self.collect_loans(&mut state);
        let rounded = length.max(1).saturating_add(extra).checked_next_multiple_of(ALIGNMENT);
        let Some(offsets) = rounded.and_then(|rounded| state.free.allocate_range(rounded).ok()) else {
            return Err(Error::System(format!(
                "{OUT_OF_MEMORY}: cannot allocate {length} bytes of the memory that this host's processes share; see ulimit -v"
            )));
        };
        self.count_in(&mut state, length, offsets.len()).inspect_err(|_| state.free.free_range(offsets.clone()))?;
        let round = state.round.number;
        let growth = state.pages.touch(&offsets, round);
        let small = if length >= WORTH_HUGE_PAGES { state.pages.take_small(&offsets) } else { Vec::new() };
        state.keeps_its_pages |= growth > 0 && mem::take(&mut state.has_given_way);
        drop(state);
        if growth > 0 {
            self.count_resident(growth);
            self.make_room(growth);
        }
        small.into_iter().for_each(|pages| self.0.segment.make_huge(pages));
        Ok(Block { pool: self.clone(), offsets, length, owner: Owner::ThisPool })
    }

    fn count_resident(&self, growth: usize) {
        if growth > 0 {
            self.0.segment.desk(0).resident.fetch_add(growth, Relaxed);
        }
    }

    /// Has the other pools release their free pages before this one takes more.
    #[cold]
    fn make_room(&self, growth: usize) {
        let (desk, allowance) = (self.0.segment.desk(0), self.0.segment.allowance);
        let is_short = allowance.is_some_and(|it| desk.resident.load(Relaxed) > it.bytes - it.bytes / 8)
            || cgroup::available_memory().is_some_and(|it| it < growth + cgroup::host_memory().0 / 16);
        // The other processes hear of it within a tick of their monitors.
        desk.pleas.fetch_add(is_short.into(), Relaxed);
        // A rank's first small block is no reason to disturb every other.
        let neighbours = self.0.neighbours.get().filter(|_| is_short || growth > 2 * WORTH_COUNTING);
        for neighbour in neighbours.into_iter().flat_map(|all| all.iter()).filter_map(Weak::upgrade).map(Self) {
            let state = &mut *lock(&neighbour.0.state);
            if is_short || !(state.keeps_its_pages || Arc::ptr_eq(&neighbour.0, &self.0)) {
                state.has_given_way |= neighbour.release_unused(state, u32::MAX);
            }
        }
    }

    /// Releases the pages that have long been free. `turn` is the rank's.
    pub(crate) fn tend(&self, now: Duration, turn: Option<u64>) {
        let (state, pleas) = (&mut *lock(&self.0.state), self.0.segment.desk(0).pleas.load(Relaxed));
        if mem::replace(&mut state.pleas_heard, pleas) != pleas {
            self.release_unused(state, u32::MAX);
        }
        if now >= state.round.start + ROUND && (turn.is_none() || turn != state.round.turn) {
            state.round = Round { number: state.round.number + 1, start: now, turn };
            if self.release_unused(state, state.round.number.saturating_sub(ROUNDS_KEPT)) {
                (state.has_given_way, state.keeps_its_pages) = (false, false);
            }
        }
    }

    /// Whether there were free pages that were last used before `round`.
    fn release_unused(&self, state: &mut State, round: u32) -> bool {
        self.collect_loans(state);
        let unused = Vec::from_iter(state.gaps().iter().flat_map(|gap| state.pages.take_unused(gap, round)));
        let has_any = !unused.is_empty();
        self.release(unused);
        has_any
    }

    /// `unused` must be from [`Pages::take_unused`].
    fn release(&self, unused: Vec<Range<usize>>) {
        for pages in unused {
            self.0.segment.desk(0).resident.fetch_sub(pages.len(), Relaxed);
            // SAFETY: no block is on them.
            unsafe { self.0.segment.release(pages) };
        }
    }

    pub fn usage(&self) -> Result<Usage> {
        if self.0.generation.is_inherited() {
            return Err(Error::forked());
        }
        let state = lock(&self.0.state);
        let overflowing: usize = state.overflows.iter().map(|it| it.addresses().len()).sum();
        Ok(Usage { resident: state.pages.resident_bytes() + overflowing, ..state.usage })
    }

    pub(crate) fn claim_report(&self) -> bool {
        !self.0.segment.desk(0).is_reported.swap(true, Relaxed)
    }

    /// Where a block is counted, and up to what. Past its container's limit a process is killed without a word.
    #[inline]
    fn tally(&self, bytes: usize) -> Option<(&AtomicUsize, usize)> {
        let allowance = self.0.segment.allowance.filter(|_| bytes >= WORTH_COUNTING)?;
        Some((&self.0.segment.desk(allowance.keeper).held, allowance.bytes))
    }

    #[cold]
    fn out_of_memory(&self, length: usize, left: usize) -> Error {
        let limit = self.0.segment.allowance.map(|it| format!(" under its cgroup's limit of {}", it.bytes));
        let limit = limit.unwrap_or_default();
        Error::System(format!("{OUT_OF_MEMORY}: cannot allocate {length} bytes, with {left} left to this rank{limit}"))
    }

    #[inline]
    fn collect_loans(&self, state: &mut State) {
        while let Some(index) = state.lent.iter().position(|it| self.borrowers(it).load(Acquire) == 0) {
            let offsets = state.lent.swap_remove(index);
            self.free(state, Extent::Offsets(offsets));
        }
    }

    fn free(&self, state: &mut State, extent: Extent) {
        match (extent, state.policy) {
            (extent, Policy::Quarantine) => state.quarantined.push(extent),
            (Extent::Overflow(address), _) => {
                let index = state.overflows.iter().position(|it| it.addresses().start == address);
                let overflow = state.overflows.swap_remove(index.expect("the pool has kept it"));
                self.count_out(state, overflow.addresses().len());
            }
            (Extent::Offsets(offsets), policy) => {
                if policy == Policy::Reuse {
                    self.count_resident(state.pages.touch(&offsets, state.round.number));
                } else {
                    self.release(state.pages.take_unused(&offsets, u32::MAX));
                    // SAFETY: the block is gone.
                    unsafe { self.0.segment.release(offsets.clone()) };
                }
                self.count_out(state, offsets.len());
                state.free.free_range(offsets);
            }
        }
    }

    /// Gives the free pages back to the system. If the rank `is_idle`, those freed later follow, until [`Self::wake`].
    pub fn trim(&self, is_idle: bool) {
        let state = &mut *lock(&self.0.state);
        if state.policy == Policy::Quarantine {
            return;
        }
        self.release_unused(state, u32::MAX);
        state.pages.forget_huge();
        // SAFETY: no block is in a gap.
        state.gaps().into_iter().for_each(|gap| unsafe { self.0.segment.release(gap) });
        state.policy = if is_idle { Policy::Release } else { Policy::Reuse };
    }

    pub fn wake(&self) {
        let policy = &mut lock(&self.0.state).policy;
        *policy = if *policy == Policy::Release { Policy::Reuse } else { *policy };
    }

    /// Frees nothing from now on, because a stalled peer may yet read or write a block that it was shown.
    pub(crate) fn quarantine(&self) {
        lock(&self.0.state).policy = Policy::Quarantine;
    }

    /// Its own process's ranks must have stopped. Another process's may still be stalled.
    pub(crate) fn lift_quarantine(&self) {
        let mut state = lock(&self.0.state);
        if state.policy == Policy::Quarantine && self.0.segment.is_private() {
            state.policy = Policy::Release;
            mem::take(&mut state.quarantined).into_iter().for_each(|extent| self.free(&mut state, extent));
            drop(state);
            self.trim(true);
        }
    }

    /// Whether these bytes are in the ranks' memory, with `margin` more of it on each side.
    pub fn surrounds(&self, bytes: &[u8], margin: usize) -> bool {
        bytes.is_empty()
            || self.0.segment.surrounds(bytes, margin)
            || lock(&self.0.state).overflows.iter().any(|overflow| overflow.surrounds(bytes, margin))
    }

    /// Whether every rank of the host can reach these bytes, and a quarantine would keep them for one that is late.
    #[inline]
    pub(crate) fn can_lend(&self, bytes: &[u8]) -> bool {
        let segment = &self.0.segment;
        bytes.is_empty() || segment.surrounds(bytes, 0) || (segment.is_private() && self.surrounds(bytes, 0))
    }

    /// A copy that every rank of the host can reach.
    pub fn copy_of(&self, bytes: &[u8]) -> Result<Block> {
        let mut block = self.allocate_for_peers(bytes.len())?;
        block.copy_from_slice(bytes);
        Ok(block)
    }
}

impl State {
    /// The ranges between the blocks.
    fn gaps(&self) -> Vec<Range<usize>> {
        let Range { mut start, end } = *self.free.initial_range();
        let blocks = self.free.allocated_ranges().chain(iter::once(end..end));
        blocks.map(|taken| mem::replace(&mut start, taken.end)..taken.start).collect()
    }
}

impl Block {
    /// The first byte, without borrowing the others.
    pub fn start(&self) -> *mut u8 {
        match self.owner {
            Owner::Foreign { address, .. } | Owner::Overflow(address) => std::ptr::with_exposed_provenance_mut(address),
            _ => self.pool.0.segment.at(self.offsets.start),
        }
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped and ours. Peers write to it only in a collective that borrows it mutably.
        unsafe { slice::from_raw_parts(self.start(), self.length) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.start(), self.length) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (pool, offsets) = (&self.pool, self.offsets.clone());
        if pool.0.generation.is_inherited() {
            return;
        }
        let is_lent = offsets.len() >= self.length.max(1) + ALIGNMENT;
        match (&self.owner, is_lent) {
            (Owner::Foreign { .. }, _) => {}
            (Owner::Lender, _) => _ = pool.borrowers(&offsets).fetch_sub(1, Release),
            (Owner::ThisPool, true) => lock(&pool.0.state).lent.push(offsets),
            (Owner::ThisPool, false) => pool.free(&mut lock(&pool.0.state), Extent::Offsets(offsets)),
            (Owner::Overflow(address), _) => pool.free(&mut lock(&pool.0.state), Extent::Overflow(*address)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its owner frees other memory as soon as a collective fails, while a peer may still be reading it.
    #[test]
    fn threads_lend_only_what_a_quarantine_keeps() {
        let pool = Pool::new(Arc::new(Segment::create(1, false).unwrap()), 0);
        assert!(pool.can_lend(&pool.allocate(100).unwrap()));
        assert!(pool.can_lend(&pool.overflow(100, Error::forked()).unwrap()));
        assert!(!pool.can_lend(&[0; 100]));
    }
}
