//! What the other layers need of the process that they are in.

pub mod cgroup;
pub mod companion;
pub mod cores;
mod fork;
pub mod interrupt;
pub mod memfd;
pub mod numa;
pub mod work;

pub use fork::Generation;

use std::{
    io::{self, Write},
    sync::{Mutex, MutexGuard, PoisonError},
};

/// A panic under one of our locks fails the job, so what the lock guards is never trusted again.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a line to standard error in one piece, since a job's processes share their log.
pub fn log(text: &str) {
    let _ = io::stderr().write_all(format!("iree-collectives: {text}\n").as_bytes());
}

/// Whether this process of our own host has ended, even if its parent has yet to ask how.
pub fn has_ended(process: u32) -> bool {
    match procfs::process::Process::new(process as i32).and_then(|it| it.stat()) {
        Ok(status) => status.state == 'Z' && status.num_threads <= 1,
        Err(error) => matches!(error, procfs::ProcError::NotFound(_)),
    }
}

/// For a thread that naps beside one that computes. Linux 6.12 and later then let it have the core as soon as it wakes.
pub fn wake_promptly() {
    const SHORTEST_SLICE_NANOSECONDS: u64 = 100_000;
    const KEEP_POLICY: u64 = libc::SCHED_FLAG_KEEP_POLICY as u64;
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: KEEP_POLICY,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: SHORTEST_SLICE_NANOSECONDS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the call only reads the attributes. A refusal leaves the thread as it is.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
