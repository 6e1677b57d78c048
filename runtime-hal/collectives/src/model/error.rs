//! What can go wrong.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// In the message of every refused allocation, which still tells it once it has crossed processes as text.
pub const OUT_OF_MEMORY: &str = "out of memory";

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument cannot be right, whatever the other ranks do.
    #[error("{0}")]
    Invalid(String),
    /// Two ranks made different calls.
    #[error("{0}")]
    Mismatch(String),
    /// The system, MPI or GCL refused something.
    #[error("{0}")]
    System(String),
    /// The job has ended.
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl Error {
    pub(crate) fn forked() -> Self {
        let cure = "use multiprocessing's spawn method, or make the call in the parent";
        Self::Invalid(format!("this process was forked from one that has a job, and cannot take part in it; {cure}"))
    }
}

/// Why a job ended. Every process that can be reached gets the same message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub(crate) message: String,
    pub(crate) is_reporter: bool,
}

impl Failure {
    /// Whether this is the one process that should show the message.
    pub fn is_reporter(&self) -> bool {
        self.is_reporter
    }
}
