//! Runs multi-rank IREE modules on CPUs: a HAL collective channel, and a safe session API over it.
//!
//! ```no_run
//! use iree_collectives::{ElementType, Job, JobOptions, Module, Session, SessionOptions};
//!
//! # fn main() -> Result<(), iree_collectives::Error> {
//! let job = Job::join(JobOptions::default())?;
//! let module = Module::open("all_reduce.vmfb")?;
//! let main = module.function("main")?.clone();
//! let mut session = Session::new(&job, &module, SessionOptions::default())?;
//! let results = session.run(move |rank| {
//!     let mut input = rank.allocate(ElementType::I8, &[4])?;
//!     input.fill(rank.rank().0 as u8);
//!     rank.call(&main, &[input.freeze()?])
//! })?;
//! println!("{:?}", results[0][0].bytes());
//! job.leave()?;
//! iree_collectives::shut_down_mpi(None)?;
//! # Ok(())
//! # }
//! ```
//!
//! The same program runs alone, with its ranks as threads, and under `mpirun`.
//!
//! Design decisions:
//!
//! - Each rank has its own IREE device, VM context and thread.
//! - The device wraps one of IREE's CPU devices, and adds channels and collective commands. So a
//!   module from the stock compiler runs too.
//! - Every tensor lives in memory that the host's other ranks can reach, so collectives copy nothing.
//! - A vmfb holds native code. Load only modules that you trust.

mod declaration;
mod error;
mod iree;
mod local_rank;
mod module;
mod session;
mod tensor;

pub use collectives::{
    BackendChoice, Event, Failure, Job, JobOptions, Patience, Profile, Rank, StridedGroups, launched_process,
    shut_down_mpi,
};
pub use error::{Error, Result};
pub use local_rank::{HostStreams, LocalRank, StreamError};
pub use manifest::{Direction, ElementType, Manifest, Sharding, Stream, TensorType};
pub use module::{Function, Module, Port};
pub use session::{Driver, Running, Session, SessionOptions};
pub use tensor::{MAX_TENSOR_RANK, Tensor, TensorMut};
