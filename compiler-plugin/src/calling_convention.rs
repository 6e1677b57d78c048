//! What C++ does differently on each architecture, and Rust's `extern "C"` cannot say.

/// Defines `$name`, for C++ to call as a function that returns a class with a destructor. It passes the address of the
/// caller's slot for that to `$target`, which must return it.
macro_rules! returning_through_memory {
    ($name:ident => $target:ident) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp {}", sym $target);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x0, x8", "b {}", sym $target);
        }
    };
}

pub(crate) use returning_through_memory;
