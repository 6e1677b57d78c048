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
//! A [`Session`] is a job with one program. For several that share tensors, start the job's [`Ranks`], and load
//! a [`Program`] for each.
//!
//! Design decisions:
//!
//! - Each rank has its own thread, memory and IREE device, and a VM context for each program.
//! - The device wraps one of IREE's CPU devices, and adds channels and collective commands. So a
//!   module from the stock compiler runs too.
//! - Every tensor lives in memory that the host's other ranks can reach, so collectives copy nothing.
//! - A vmfb holds native code. Load only modules that you trust.

// Each paragraph imports only from those above it.
mod checksums;
mod computations;
mod declaration;
mod error;
mod host_streams;
mod inbox;

mod iree;
mod target;

mod module;
mod options;
mod running;
mod tensor;

mod native;

mod limits;
mod local_rank;
mod memory;
mod peers;

mod worker;

mod ranks;

mod dispatcher;
mod program;

mod session;

pub use collectives::{
    BackendChoice, Event, Failure, Job, JobOptions, Patience, Profile, Rank, StridedGroups, Timeout, launched_process,
    shut_down_mpi,
};
#[doc(hidden)]
pub use computations::MAX_SPANS;
pub use computations::{Computation, Computations};
pub use cpu::describe as describe_cpu;
#[doc(hidden)]
pub use dispatcher::{LazyProgram, RankCall};
pub use error::{Error, Result};
#[doc(hidden)]
pub use host_streams::ForeignCall;
pub use host_streams::{HostStreams, StreamError};
pub use iree::Driver;
pub use limits::Limits;
pub use local_rank::LocalRank;
pub use manifest::{Direction, ElementType, Manifest, Name, Sharding, Stream, TensorType};
#[doc(hidden)]
pub use memory::Memory;
#[doc(hidden)]
pub use module::Footprint;
pub use module::{Function, Module, Port};
pub use options::SessionOptions;
#[doc(hidden)]
pub use peers::{Offer, Peers};
pub use program::Program;
pub use ranks::Ranks;
pub use running::Running;
pub use session::Session;
#[doc(hidden)]
pub use target::common_cpu;
pub use tensor::{MAX_TENSOR_RANK, Tensor, TensorMut};
