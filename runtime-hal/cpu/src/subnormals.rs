//! Turns the flush-to-zero mode, in which compiled code runs, on and off.

use crate::architecture::mode;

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
    let flush = mode::get() & mode::ANY_FLUSH;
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
    let _restore = (before & mode::ANY_FLUSH != flush).then(|| {
        mode::set(before & !mode::ANY_FLUSH | flush);
        Restore(before)
    });
    work()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hint::black_box;

    #[test]
    fn each_mode_lasts_for_its_work() {
        let half_of_least = || black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits();
        let seen = flushing_subnormals(|| [half_of_least(), keeping_subnormals(half_of_least), half_of_least()]);
        assert_eq!((seen, half_of_least()), ([0, 1 << 22, 0], 1 << 22));
    }
}
