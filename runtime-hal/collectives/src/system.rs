//! What the other layers need of the process that they are in.

pub mod cgroup;
pub mod companion;
mod fork;
pub mod memfd;
pub mod numa;

pub use fork::Generation;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic under one of our locks fails the job, so what the lock guards is never trusted again.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
