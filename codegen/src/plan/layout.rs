//! Where a function's values are.

use crate::graph::Value;
use manifest::native::{Storage, slot};
use range_alloc::RangeAllocator;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Of every buffer: a cache line.
pub const ALIGNMENT: usize = 64;

pub struct Layout {
    pub buffers: Vec<Buffer>,
    pub places: FxHashMap<Value, Place>,
    pub results: Vec<Storage>,
    /// The positions of the arguments that the function writes to.
    pub overwritten: BTreeSet<usize>,
    pub scratch_bytes: usize,
    pub slots: usize,
    first_own_slot: usize,
}

pub struct Buffer {
    pub bytes: usize,
    pub home: Home,
    /// While a loop passes it round.
    pub slot: Option<usize>,
    /// By the planner's clock.
    pub(super) first_use: usize,
    pub(super) last_use: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Home {
    Scratch {
        offset: usize,
    },
    Argument(usize),
    Result(usize),
    /// It is a loop's name for a buffer of the block around it.
    State {
        of: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub base: Base,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    Buffer(usize),
    Constant(usize),
    /// Those of this value, which is spilled to memory if anything asks for its address.
    Registers(Value),
}

/// An offset from the address in a slot.
#[derive(Clone, Copy)]
pub struct Address {
    pub slot: usize,
    pub offset: usize,
}

impl Place {
    pub fn start_of(buffer: usize) -> Self {
        Self { base: Base::Buffer(buffer), offset: 0 }
    }

    pub fn buffer(self) -> Option<usize> {
        if let Base::Buffer(buffer) = self.base { Some(buffer) } else { None }
    }
}

impl Address {
    pub fn in_slot(slot: usize) -> Self {
        Self { slot, offset: 0 }
    }
}

impl Layout {
    /// Each result is new until the planner says otherwise.
    pub(super) fn new(arguments: usize, results: usize) -> Self {
        let (buffers, places, overwritten) = Default::default();
        let (slots, results) = (slot::PORTS + arguments + results, vec![Storage::New; results]);
        Self { buffers, places, results, overwritten, scratch_bytes: 0, slots, first_own_slot: slots }
    }

    pub fn place(&self, value: Value) -> Place {
        self.places.get(&value).copied().unwrap_or(Place { base: Base::Registers(value), offset: 0 })
    }

    /// Whether the code changes the address in a slot.
    pub fn changes(&self, slot: usize) -> bool {
        slot >= self.first_own_slot
    }

    pub fn address(&self, buffer: usize) -> Address {
        self.buffers[buffer].slot.map_or_else(|| self.home_address(buffer), Address::in_slot)
    }

    /// Where a buffer is when no loop has passed it round.
    pub fn home_address(&self, buffer: usize) -> Address {
        match self.buffers[buffer].home {
            Home::Scratch { offset } => Address { slot: slot::SCRATCH, offset },
            Home::Argument(position) => Address::in_slot(slot::PORTS + position),
            Home::Result(position) => Address::in_slot(self.first_own_slot - self.results.len() + position),
            Home::State { of } => self.address(of),
        }
    }

    /// Buffers that are never needed at the same time share their bytes.
    pub(super) fn pack_scratch(&mut self) {
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        enum Event {
            Allocate,
            Free,
        }
        let mut events = Vec::new();
        for (index, buffer) in self.buffers.iter().enumerate() {
            events.extend([(buffer.first_use, Event::Allocate, index), (buffer.last_use, Event::Free, index)]);
        }
        events.sort_unstable();
        let mut free = RangeAllocator::new(0..usize::MAX / 2);
        for (_, event, index) in events {
            let bytes = self.buffers[index].bytes.max(1).next_multiple_of(ALIGNMENT);
            let Home::Scratch { offset } = &mut self.buffers[index].home else { continue };
            match event {
                Event::Allocate => {
                    *offset = free.allocate_range(bytes).expect("the translation bounds every size").start;
                    self.scratch_bytes = self.scratch_bytes.max(*offset + bytes);
                }
                Event::Free => free.free_range(*offset..*offset + bytes),
            }
        }
    }
}
