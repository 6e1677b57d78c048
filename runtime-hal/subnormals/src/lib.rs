//! Turns the flush-to-zero mode, in which compiled code runs, on and off.

/// Runs `work` with IEEE subnormals, and then restores the thread's floating-point mode.
#[inline]
pub fn keeping_subnormals<T>(work: impl FnOnce() -> T) -> T {
    with_flush(0, work)
}

/// As [`keeping_subnormals`], with subnormals taken for zero.
#[inline]
pub fn flushing_subnormals<T>(work: impl FnOnce() -> T) -> T {
    with_flush(mode::FLUSH, work)
}

/// Gives a function that runs its work in the mode which this thread has now.
#[inline]
pub fn in_this_mode() -> impl Fn(&dyn Fn()) + Sync {
    let flush = mode::get() & mode::FLUSH;
    move |work| with_flush(flush, work)
}

#[inline]
fn with_flush<T>(flush: u32, work: impl FnOnce() -> T) -> T {
    struct Restore(u32);
    impl Drop for Restore {
        fn drop(&mut self) {
            mode::set(self.0);
        }
    }
    let before = mode::get();
    let _restore = (before & mode::FLUSH != flush).then(|| {
        mode::set(before & !mode::FLUSH | flush);
        Restore(before)
    });
    work()
}

#[cfg(target_arch = "x86_64")]
mod mode {
    use std::arch::asm;

    /// MXCSR's flush-to-zero and denormals-are-zero bits.
    pub const FLUSH: u32 = 0x8040;

    pub fn get() -> u32 {
        let mut mode = 0;
        // SAFETY: this writes four bytes to `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut mode, options(nostack, preserves_flags)) };
        mode
    }

    pub fn set(mode: u32) {
        // SAFETY: the mode is one that the thread had, but for its treatment of subnormals.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    use std::arch::asm;

    /// FPCR's FZ and FZ16 bits.
    pub const FLUSH: u32 = 1 << 24 | 1 << 19;

    pub fn get() -> u32 {
        let mode: u64;
        // SAFETY: this only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
        mode as u32
    }

    pub fn set(mode: u32) {
        // SAFETY: the mode is one that the thread had, or the default that Rust assumes.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(mode), options(nostack, preserves_flags)) };
    }
}

/// IREE changes the mode on no other architecture.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod mode {
    pub const FLUSH: u32 = 0;

    pub fn get() -> u32 {
        0
    }

    pub fn set(_: u32) {}
}
