//! What can go wrong in a session.

use collectives::Failure;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The module cannot be loaded, or cannot run here.
    #[error("{0}")]
    Module(String),
    /// The caller asked for something that the module does not have or accept.
    #[error("{0}")]
    Invalid(String),
    /// IREE or the system refused something.
    #[error("{0}")]
    Runtime(String),
    /// The job has ended, on every rank.
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl From<collectives::Error> for Error {
    fn from(error: collectives::Error) -> Self {
        match error {
            collectives::Error::Failed(failure) => Self::Failed(failure),
            collectives::Error::Invalid(message) => Self::Invalid(message),
            other => Self::Runtime(other.to_string()),
        }
    }
}
