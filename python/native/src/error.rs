//! What is raised in Python.

use crate::gil;
use engine::{Failure, Kind};
use pyo3::{
    create_exception,
    exceptions::{PyRuntimeError, PyValueError},
    ffi,
    prelude::*,
};
use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    fmt::Display,
    ptr,
};

create_exception!(
    iree_collectives,
    Error,
    PyRuntimeError,
    "A program could not be compiled or loaded, or a rank failed."
);

thread_local! {
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
    /// What a signal handler has raised, while the engine unwinds.
    static INTERRUPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
}

pub fn raised(error: impl Display) -> PyErr {
    Error::new_err(error.to_string())
}

pub fn invalid(error: impl Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

pub fn to_python(failure: Failure) -> PyErr {
    failure.note_raised();
    INTERRUPTION
        .take()
        .unwrap_or_else(|| if failure.kind == Kind::Invalid { invalid(failure) } else { raised(failure) })
}

/// [`to_python`] gives the exception back. jaxlib cannot carry it, so otherwise Python raises it at its next line.
pub fn interruption(error: PyErr) -> Failure {
    extern "C" fn raise(_: *mut c_void) -> c_int {
        let restore = |error: PyErr| gil::attach(|python| error.restore(python));
        INTERRUPTION.take().and_then(restore).map_or(0, |()| -1)
    }
    INTERRUPTION.set(Some(error));
    // SAFETY: this may be called at any time. The function runs on the main thread, which alone is interrupted.
    unsafe { ffi::Py_AddPendingCall(Some(raise), ptr::null_mut()) };
    Failure { kind: Kind::Interrupted, message: "interrupted by a signal".into() }
}

/// Whether a signal handler's exception has yet to be raised.
pub fn is_interrupted() -> bool {
    let interruption = INTERRUPTION.take();
    let is_pending = interruption.is_some();
    INTERRUPTION.set(interruption);
    is_pending
}

/// Runs Python's signal handlers. Other threads have none, and may never get the GIL back once Python is exiting.
pub fn check_signals() -> PyResult<()> {
    if rustix::thread::gettid() != rustix::process::getpid() {
        return Ok(());
    }
    IS_IN_HANDLER.set(true);
    let outcome = gil::attach(|python| python.check_signals()).unwrap_or(Ok(()));
    IS_IN_HANDLER.set(false);
    outcome
}

/// Whether this is a signal handler, which has interrupted one of our waits.
pub fn is_in_signal_handler() -> bool {
    IS_IN_HANDLER.get()
}
