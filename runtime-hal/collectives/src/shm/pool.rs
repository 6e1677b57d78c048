//! A rank's allocator for memory that its peers can reach.

use super::{Segment, segment::HUGE_PAGE};
use crate::{Error, Result, lock};
use range_alloc::RangeAllocator;
use std::{
    ops::{Deref, DerefMut, Range},
    slice,
    sync::{Arc, Mutex},
};

/// A pair of cache lines, so that blocks never share one.
const ALIGNMENT: usize = 128;
/// Ranks whose blocks are all smaller than this are spared the cost of a huge page.
const WORTH_HUGE_PAGES: usize = 128 << 10;

/// Freed pages stay mapped, so a program that repeats its allocations makes no page faults.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    segment: Arc<Segment>,
    state: Mutex<State>,
}

struct State {
    free: RangeAllocator<usize>,
    huge_up_to: usize,
}

/// Bytes from a [`Pool`], aligned to 128. They start with whatever was there before.
pub struct Block {
    pool: Pool,
    offsets: Range<usize>,
    length: usize,
}

impl Pool {
    pub(crate) fn new(segment: Arc<Segment>, seat: usize) -> Self {
        let offsets = segment.pool(seat);
        let state = State { huge_up_to: offsets.start, free: RangeAllocator::new(offsets) };
        Self(Arc::new(Shared { segment, state: Mutex::new(state) }))
    }

    pub fn allocate(&self, length: usize) -> Result<Block> {
        let mut state = lock(&self.0.state);
        let rounded = length.max(1).checked_next_multiple_of(ALIGNMENT);
        let Some(offsets) = rounded.and_then(|rounded| state.free.allocate_range(rounded).ok()) else {
            let left = state.free.total_available();
            return Err(Error::System(format!(
                "out of memory: cannot allocate {length} bytes, with {left} left to this rank"
            )));
        };
        if length >= WORTH_HUGE_PAGES && offsets.end > state.huge_up_to {
            let end = offsets.end.next_multiple_of(HUGE_PAGE);
            self.0.segment.make_huge(state.huge_up_to..end);
            state.huge_up_to = end;
        }
        Ok(Block { pool: self.clone(), offsets, length })
    }

    pub fn copy_of(&self, bytes: &[u8]) -> Result<Block> {
        let mut block = self.allocate(bytes.len())?;
        block.copy_from_slice(bytes);
        Ok(block)
    }
}

impl Block {
    /// The first byte, without borrowing the others.
    pub fn start(&self) -> *mut u8 {
        self.pool.0.segment.at(self.offsets.start)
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
        lock(&self.pool.0.state).free.free_range(self.offsets.clone());
    }
}
