//! Lets a rank's workers share the folds and the copies of a large collective. Each element has one writer, so that
//! changes no bit.

use std::{cell::Cell, ops::Range, ptr};
use workers::{BYTES_COPIED_IN_A_CYCLE, Workers};

/// Less is done before a sleeping worker has woken.
const FEWEST_BYTES: usize = 256 << 10;
/// Pieces start at multiples of this, which suit every element and streaming stores.
const UNIT_BYTES: usize = 4096;

thread_local! {
    /// Null, or a `Workers` that outlasts its time here.
    static LENT: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// The collectives that this thread runs within `work` may use the workers.
#[inline]
pub fn with_workers<T>(workers: Workers, work: impl FnOnce() -> T) -> T {
    struct Restore(*const ());
    impl Drop for Restore {
        fn drop(&mut self) {
            LENT.set(self.0);
        }
    }
    let _restore = Restore(LENT.replace(ptr::from_ref(&workers).cast()));
    work()
}

/// The workers that so many bytes are worth, if any.
#[inline]
pub(super) fn workers_for<'a>(bytes: usize) -> Option<Workers<'a>> {
    // SAFETY: the caller is within `with_workers`, if it is not null, and keeps this no longer than its own call.
    let workers = (bytes >= FEWEST_BYTES).then(|| unsafe { LENT.get().cast::<Workers>().as_ref() })??;
    (workers.count() > 1).then_some(*workers)
}

/// Calls `work` with the parts of `0..bytes`. So many arrays are read or written.
pub(super) fn share(workers: Workers, bytes: usize, arrays: usize, work: impl Fn(Range<usize>) + Sync) {
    let (cycles, units) = ((bytes * arrays / BYTES_COPIED_IN_A_CYCLE) as u64, bytes.div_ceil(UNIT_BYTES));
    workers.share(workers.pieces_for(cycles).min(units), cycles, |piece| {
        let part = piece.of(units);
        work(part.start * UNIT_BYTES..bytes.min(part.end * UNIT_BYTES))
    });
}
