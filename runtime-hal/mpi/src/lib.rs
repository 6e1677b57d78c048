//! Point-to-point messages over whichever MPI the launcher belongs to.
//!
//! Design decisions:
//!
//! - MPI is loaded at run time, so one binary runs under any launcher, and on machines with none. Nearly every
//!   library has the binary interface of its [`Family`], or MPI 5's standard one. The `linked` feature serves the rest.
//! - Only starting and stopping block, so the caller can bound every other wait.
//! - MPI's own collectives are not used: its reducers saturate small integers, and leave NaN and the order of a sum
//!   to chance.

// Each paragraph imports only from those above it.
mod ancestry;
mod error;
mod family;

mod interface;

#[cfg_attr(feature = "linked", path = "linked.rs")]
mod binding;

mod running;

pub use ancestry::{Starter, ancestors, is_launcher, nearest_starter};
pub use binding::bind;
pub use error::Error;
pub use family::{Family, LIBRARY_VARIABLE, Wanted};
pub use interface::{Handle, Interface};
pub use running::Mpi;
