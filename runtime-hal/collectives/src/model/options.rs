//! What a user chooses about a job.

use super::{
    error::{Error, Result},
    setting::Setting,
    timeout::Timeout,
};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct JobOptions {
    pub backend: BackendChoice,
    /// Bounds every wait for a peer.
    pub timeout: Timeout,
}

impl JobOptions {
    pub fn backend(self, backend: BackendChoice) -> Self {
        Self { backend, ..self }
    }

    pub fn timeout(self, timeout: impl Into<Timeout>) -> Self {
        Self { timeout: timeout.into(), ..self }
    }
}

/// How long to wait for the other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Patience {
    UntilTimeout,
    /// For processes that may have much more work to do than this one.
    WhileAlive,
}

/// Which collectives run beside the rank's computation, if the program allows it.
#[derive(Clone, Copy)]
pub enum Overlap {
    Auto,
    Off,
    Always,
}

impl Overlap {
    pub fn from_environment() -> Result<Self> {
        Ok(match Setting("OVERLAP").choose(&["auto", "off", "always"])? {
            "auto" => Self::Auto,
            "off" => Self::Off,
            _ => Self::Always,
        })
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
