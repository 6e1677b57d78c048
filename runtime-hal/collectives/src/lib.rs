//! Collectives over shared memory, MPI and GCL. This crate knows nothing of IREE or of files.
//!
//! A process [joins](Job::join) a [`Job`], and connects its ranks as a [`Crew`]. Each program that the crew
//! [enlists](Crew::enlist) gives its ranks a [`Channel`], which they can split, and on which they run
//! [`Operation`]s.
//!
//! Design decisions:
//!
//! - A channel belongs to a rank, never to the process. Ranks may be threads or processes.
//! - Arguments, fingerprints and deadlines are checked in [`Channel`] and the job's monitor, above
//!   the backends. The checks cannot be turned off.
//! - A reduction is a left fold in the group's order, and across hosts a left fold of the hosts'
//!   folds. So its bits depend on the group and its placement, never on size or timing.
//! - A collective that is [started](Channel::start) is the same blocking call, on a thread that naps between polls.
//! - Any failure ends the whole job, with one message. There is no recovery: a peer may have been
//!   left in the middle of a collective.

// Each paragraph imports only from those above it.
mod system;

mod model;

mod memory;
mod mpi;
mod reduce;

mod job;

mod backend;

mod progress;

mod channel;

mod connect;

pub use channel::{Channel, InFlight};
pub use connect::{Crew, MAX_RANKS_PER_HOST};
pub use job::{Job, Rendezvous, StoreRequest, launched_process};
pub use manifest::{Reducer, Scalar};
pub use memory::{Block, Loan, Pool, Usage};
pub use model::{
    ANY_CALLER, BackendChoice, Error, Event, Failure, JobOptions, OUT_OF_MEMORY, Operation, Patience, Pattern, Profile,
    Rank, Result, Setting, StridedGroups, Timeout,
};
pub use mpi::shut_down_mpi;
pub use reduce::with_workers;
pub use system::{
    Generation,
    interrupt::{INTERRUPT_POLL, set_interrupt_check},
    lock, log,
    work::{Compiling, count_call},
};
