//! What is raised in Python.

use crate::gil;
use engine::{Failure, Kind};
use pyo3::{
    create_exception,
    exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError},
    prelude::*,
};
use std::{cell::Cell, fmt::Display, time::Duration};

pub const SIGNAL_POLL: Duration = Duration::from_millis(50);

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
    match failure.kind {
        Kind::Invalid => invalid(failure),
        Kind::Interrupted => INTERRUPTION.take().unwrap_or_else(|| PyKeyboardInterrupt::new_err(())),
        Kind::Failed | Kind::OutOfMemory | Kind::Foreign(_) => raised(failure),
    }
}

/// [`to_python`] gives the exception back.
pub fn interruption(error: PyErr) -> Failure {
    INTERRUPTION.set(Some(error));
    Failure { kind: Kind::Interrupted, message: "interrupted by a signal".into() }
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
