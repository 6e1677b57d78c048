//! The one interface behind which shared memory, MPI and GCL sit.

use crate::{Error, Operation, Result, call::Call, group::Group};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// One rank's end of a backend.
///
/// Arguments arrive checked, and the buffers have exactly the operation's lengths. So a broadcast's
/// root has no result to write, and a `send_recv` never names the rank itself. A backend must show
/// the call's fingerprint to its peers with every message, and wait only through [`Call::wait`].
pub(crate) trait Backend: Send {
    fn run(&mut self, call: &Call, group: &Group, operation: &Operation, send: &[u8], recv: &mut [u8]) -> Result<()>;

    /// The backend for the runtime's own collectives, if it is not this one.
    fn host(&mut self) -> Option<&mut dyn Backend> {
        None
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum BackendChoice {
    /// Shared memory within a host, and MPI between hosts.
    #[default]
    Auto,
    SharedMemory,
    Mpi,
    /// Graphcore's Communication Library.
    Gcl,
}

const NAMES: [(BackendChoice, &str); 4] = [
    (BackendChoice::Auto, "auto"),
    (BackendChoice::SharedMemory, "shm"),
    (BackendChoice::Mpi, "mpi"),
    (BackendChoice::Gcl, "gcl"),
];

impl FromStr for BackendChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(_, name)| *name == text).map(|(choice, _)| *choice);
        found.ok_or_else(|| Error::Invalid(format!("unknown backend '{text}'; choose auto, shm, mpi or gcl")))
    }
}

impl fmt::Display for BackendChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(NAMES[*self as usize].1)
    }
}
