//! What every front end runs on: the process's one job, its settings, its queue, and its arrays and programs.
//!
//! There are two ways in. A [`Session`] is a function that every process opens and calls together. [`Devices`] run
//! [`Executable`]s on [`Buffer`]s, as JAX does. Both use the ranks of the one [`Engine`], and wait in its one queue.
//!
//! Design decisions:
//!
//! - Nothing here knows of Python or of PJRT. The program that we are a part of is a [`Host`].
//! - An executable's call returns at once. Each rank does its calls in order, on its own thread, and settles their
//!   events. Only work that takes less time than that hand-over is done by the caller.
//! - The processes agree on nothing before such a call, since JAX lets each one run programs of its own. If they make
//!   different calls together, or from different threads, the collectives' fingerprints show it.
//! - Arrays never change. Donation updates one in place only if nothing else holds it, such as a [`View`].
//! - A failure is an error of the arrays that it kept from being made. A process alone then starts a fresh job.
//! - A callback holds up its rank, so what it calls runs on a nested engine, with ranks of its own.

// Each paragraph imports only from those above it.
mod failure;

mod host;
mod settings;

mod values;

mod program;

mod job;
mod profile;

mod backend;
mod session;

mod exit;

pub use backend::{
    buffer::{Buffer, Shape},
    devices::Devices,
    executable::{Executable, Launched, MemoryUse},
};
pub use exit::Exit;
pub use failure::{Failure, Kind, Result, failure, invalid};
pub use host::{Caller, Host, Start, set_host};
pub use job::engine::Engine;
pub use profile::{
    profiler::{CallSpan, Timeline},
    report::{RankProfile, write_profile},
};
pub use program::compiled::{
    Body, Callback, Compiled, Compiler, HostBytes, HostFunction, MemoryKind, Moves, Port, Source, Successor,
};
pub use session::{Argument, HostArray, Resident, Session};
pub use settings::{CompileSettings, Settings};
pub use values::{element::Element, event::Event, view::View};
