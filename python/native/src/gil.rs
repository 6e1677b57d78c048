//! Takes and releases the GIL where jaxlib may have done so before us.
//!
//! PyO3 counts for itself whether a thread has the GIL. When Python that we have called goes on to call jaxlib, which
//! releases it and calls us again, that count is wrong. So these ask Python.

use pyo3::{ffi, prelude::*};
use std::{ffi::c_int, mem::ManuallyDrop, ops::Deref};

unsafe extern "C" {
    /// Not in the limited interface, but every release has it.
    safe fn PyGILState_Check() -> c_int;
}

/// Python objects that any thread may drop.
pub struct Held<T>(ManuallyDrop<T>);

/// Releasing the GIL leaves a closure on its thread, though PyO3 asks that it could be sent to another.
struct OnThisThread<'a>(&'a mut dyn FnMut());

// SAFETY: see above. The engine's waits use no Python object except by attaching again.
unsafe impl Send for OnThisThread<'_> {}

/// `None` once Python is exiting.
pub fn attach<T>(work: impl FnOnce(Python) -> T) -> Option<T> {
    struct Taken(ffi::PyGILState_STATE);
    impl Drop for Taken {
        fn drop(&mut self) {
            // SAFETY: this thread has taken it.
            unsafe { ffi::PyGILState_Release(self.0) };
        }
    }
    // SAFETY: the first may be called at any time, and the second while Python runs.
    let _taken = unsafe { (ffi::Py_IsInitialized() != 0).then(|| Taken(ffi::PyGILState_Ensure()))? };
    Python::try_attach(work)
}

/// Calls `wait` without the GIL, whether or not this thread has it.
pub fn detach(wait: &mut dyn FnMut()) {
    let release = |python: Python| {
        let wait = OnThisThread(&mut *wait);
        python.detach(|| wait.call());
    };
    if PyGILState_Check() == 0 || attach(release).is_none() {
        wait();
    }
}

impl OnThisThread<'_> {
    fn call(self) {
        (self.0)();
    }
}

impl<T> Held<T> {
    pub fn new(objects: T) -> Self {
        Self(ManuallyDrop::new(objects))
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        // SAFETY: this is their last use.
        attach(|_| unsafe { ManuallyDrop::drop(&mut self.0) });
    }
}
