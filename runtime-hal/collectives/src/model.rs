//! Plain data: ranks, operations, options and errors, and the words for them.

mod catalog;
mod error;
mod fingerprint;
mod group;
mod operation;
mod options;
mod profile;
mod setting;
mod timeout;

pub(crate) use catalog::{Catalog, Legend, expand_groupings};
pub use error::{Error, Failure, OUT_OF_MEMORY, Result};
pub use fingerprint::ANY_CALLER;
pub(crate) use fingerprint::Fingerprint;
pub(crate) use group::{Group, name_each};
pub use group::{Rank, StridedGroups};
pub use operation::{Operation, Pattern};
pub(crate) use operation::{slice_of, steps_of};
pub use options::{BackendChoice, JobOptions, Overlap, Patience};
pub(crate) use profile::Recorder;
pub use profile::{Event, Profile};
pub use setting::Setting;
pub use timeout::Timeout;
pub(crate) use timeout::{NoticeSchedule, scaled};
