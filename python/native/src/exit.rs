//! Takes the steps of the engine's exit as Python takes its own. A process that fails just exits, which makes the
//! launcher end the others.

use crate::{
    error::is_interrupted,
    gil::{self, Held},
};
use engine::{Engine, Exit, Result};
use pyo3::{ffi, prelude::*};
use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::{
        atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

/// After a failure, `jax.distributed` would wait for minutes for processes that are gone.
const TIME_TO_EXIT: Duration = Duration::from_secs(10);
const INTERRUPTED: i32 = 128 + libc::SIGINT;

unsafe extern "C" {
    /// As `atexit`, but the function is told the status, which Python never tells its own.
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The status to end with if Python has none of its own, once the process is known to have failed.
static FAILURE_STATUS: AtomicI32 = AtomicI32::new(0);

/// Python calls this as it begins to exit, with the status if that is known to be a failure. Only one call counts.
/// Says whether a job without a launcher has failed, so that nothing may wait long for its other processes.
#[pyfunction]
pub fn prepare_to_exit(mut status: i32, has_mpi4py: bool) -> bool {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    let Some(exit) = Engine::existing().map(Exit::of).filter(|_| !IS_PREPARED.swap(true, Relaxed)) else {
        return false;
    };
    // SAFETY: the function may run at any time. It runs before those that MPI registered earlier.
    unsafe { on_exit(leave, ptr::null_mut()) };
    if status == 0 && exit.finish_calls().is_err() {
        status = INTERRUPTED;
        FAILURE_STATUS.store(status, Relaxed);
    }
    // Before Python ends, mpi4py and `jax.distributed` wait for processes that may be waiting for this one.
    let Some(job) = exit.shared_job().filter(|job| has_mpi4py || job.is_unsupervised()) else { return false };
    if status == 0 {
        show(exit.leave_job());
        status = if is_interrupted() { INTERRUPTED } else { 0 };
        show_unraised_failures(exit);
    } else if job.is_unsupervised() {
        job.fail(format!("process {} has exited with an error", job.process()));
    }
    if status == 0 && job.failure().is_none() {
        return false;
    }
    FAILURE_STATUS.store(status.max(1), Relaxed);
    if job.is_unsupervised() {
        // For whatever else waits for the others as Python exits.
        thread::spawn(|| (thread::sleep(2 * TIME_TO_EXIT), exit_at_once()));
    } else {
        // SAFETY: the GIL is held. The function needs no Python, and runs before mpi4py's.
        unsafe { ffi::Py_AtExit(Some(exit_at_once)) };
    }
    job.is_unsupervised()
}

/// Calls `function` on another thread, and gives up waiting after [`TIME_TO_EXIT`]. Python can start none as it exits.
#[pyfunction]
pub fn call_briefly(python: Python, function: Py<PyAny>) {
    let (function, (running, ended)) = (Held::new(function), mpsc::channel::<()>());
    thread::spawn(move || {
        gil::attach(|python| drop(function.call0(python)));
        drop((function, running));
    });
    python.detach(move || _ = ended.recv_timeout(TIME_TO_EXIT));
}

/// Whether to show the exception with this text, which nothing has caught. If not, another process is showing it.
#[pyfunction]
pub fn claim_failure(text: &str) -> bool {
    let is_ours = Engine::existing().is_none_or(|engine| Exit::of(engine).should_show(text));
    if !is_ours {
        Exit::let_reporter_speak();
    }
    is_ours
}

extern "C" fn exit_at_once() {
    // SAFETY: Python has flushed its files.
    unsafe { libc::_exit(FAILURE_STATUS.load(Relaxed)) }
}

extern "C" fn leave(status: c_int, _: *mut c_void) {
    let Some(exit) = Engine::existing().map(Exit::of) else { return };
    if FAILURE_STATUS.load(Relaxed) != 0 {
        if status != 0 {
            FAILURE_STATUS.store(status, Relaxed);
        }
        exit_at_once();
    } else if status != 0 {
        return;
    }
    show(exit.leave_job());
    show_unraised_failures(exit);
    show(exit.shut_down_mpi(None));
}

fn show(outcome: Result) {
    if let Err(error) = outcome {
        eprintln!("iree_collectives: {error}");
    }
}

fn show_unraised_failures(exit: Exit) {
    for failure in exit.take_unraised_failures() {
        eprintln!("iree_collectives: a call that nothing waited for has failed: {failure}");
    }
}
