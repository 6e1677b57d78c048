//! Collectives over shared memory, MPI and GCL. This crate knows nothing of IREE or of files.
//!
//! A process [joins](Job::join) a [`Job`], and [connects](Job::connect) its ranks. Each rank gets
//! a [`Channel`] to the whole world, which it can split, and on which it runs [`Operation`]s.
//!
//! Design decisions:
//!
//! - A channel belongs to a rank, never to the process. Ranks may be threads or processes.
//! - Arguments, fingerprints and deadlines are checked in [`Channel`] and the job's monitor, above
//!   the backends. The checks cannot be turned off.
//! - A reduction is a left fold in the group's order, and across hosts a left fold of the hosts'
//!   folds. So its bits depend on the group and its placement, never on size or timing.
//! - Any failure ends the whole job, with one message. There is no recovery: a peer may have been
//!   left in the middle of a collective.

mod backend;
mod call;
mod catalog;
mod channel;
mod companion;
mod error;
mod fingerprint;
mod gcl;
mod group;
mod job;
mod network;
mod operation;
mod profile;
mod reduce;
mod shm;
mod stores;
mod subnormals;
mod two_level;

pub use backend::BackendChoice;
pub use channel::Channel;
pub use error::{Error, Failure, Result};
pub use group::{Rank, StridedGroups};
pub use job::{Job, JobOptions, MAX_RANKS_PER_HOST, Patience, launched_process};
pub use manifest::{Reducer, Scalar};
pub use network::shut_down_mpi;
pub use operation::{Operation, Pattern};
pub use profile::{Event, Profile};
pub use shm::{Block, Pool};
pub use subnormals::keeping_subnormals;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic under one of our locks fails the job, so what the lock guards is never trusted again.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
