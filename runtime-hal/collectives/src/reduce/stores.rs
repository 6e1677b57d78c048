//! Writes results that are too large for the caches straight to memory.
//!
//! An ordinary store first reads the line that it overwrites, which is a third of a copy's traffic.

/// From this size on, a result would have left the caches before its first use anyway.
const UNCACHED_BYTES: usize = 16 << 20;
const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stores {
    Cached,
    Streaming,
}

impl Stores {
    pub fn for_result_of(bytes: usize) -> Self {
        if cpu::HAS_STREAMING_STORES && bytes >= UNCACHED_BYTES { Self::Streaming } else { Self::Cached }
    }

    /// # Safety
    /// As for `ptr::copy_nonoverlapping`. [`Self::finish`] must come before `target` is used again.
    #[inline(always)]
    pub unsafe fn copy(self, source: *const u8, target: *mut u8, bytes: usize) {
        let is_streaming = self == Self::Streaming && target.addr().is_multiple_of(LINE_BYTES);
        let streamed = if is_streaming { bytes - bytes % LINE_BYTES } else { 0 };
        // SAFETY: guaranteed by the caller; the target was checked to be aligned.
        unsafe {
            for offset in (0..streamed).step_by(LINE_BYTES) {
                cpu::stream_64_bytes(source.add(offset), target.add(offset));
            }
            std::ptr::copy_nonoverlapping(source.add(streamed), target.add(streamed), bytes - streamed);
        }
    }

    /// Streaming stores are not ordered with the flag that announces them until this has run.
    #[inline]
    pub fn finish(self) {
        if self == Self::Streaming {
            cpu::finish_streaming();
        }
    }
}
