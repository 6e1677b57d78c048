//! The tensors that native code names in a request.

use std::{ptr, slice};

#[derive(Clone, Copy)]
pub struct References {
    pub slots: *mut usize,
    pub table: *const [usize; 2],
}

impl References {
    /// # Safety
    /// The table must have such an entry.
    pub unsafe fn address(self, index: usize) -> usize {
        // SAFETY: guaranteed by the caller. The code names only slots that the table has.
        unsafe {
            let [slot, offset] = *self.table.add(index);
            *self.slots.add(slot) + offset
        }
    }

    /// # Safety
    /// As for [`Self::address`]. The tensor must have that many bytes, which nothing else uses meanwhile.
    pub unsafe fn bytes<'a>(self, index: usize, length: usize) -> &'a mut [u8] {
        // SAFETY: guaranteed by the caller.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.address(index)), length) }
    }

    /// # Safety
    /// As for [`Self::bytes`], but others may read them too.
    pub unsafe fn read<'a>(self, index: usize, length: usize) -> &'a [u8] {
        // SAFETY: guaranteed by the caller.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.address(index)), length) }
    }
}
