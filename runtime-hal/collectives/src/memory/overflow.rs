//! Memory of its own for a block that a pool has no gap for.

use memmap2::{Advice, MmapOptions, MmapRaw};
use std::{io, ops::Range};

/// Code may read a little way past a tensor's ends.
const MARGIN: usize = 4096;

pub struct Overflow(MmapRaw);

impl Overflow {
    pub fn new(length: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(length + 2 * MARGIN).no_reserve_swap().map_anon()?;
        // Only advice, as for a segment.
        let _ = (map.advise(Advice::HugePage), map.advise(Advice::DontDump));
        Ok(Self(map.into()))
    }

    /// Those of the block.
    pub fn addresses(&self) -> Range<usize> {
        let start = self.0.as_mut_ptr().expose_provenance();
        start + MARGIN..start + self.0.len() - MARGIN
    }

    pub fn surrounds(&self, bytes: &[u8], margin: usize) -> bool {
        margin <= MARGIN && self.addresses().contains(&bytes.as_ptr().addr())
    }
}
