//! The memory that a host's ranks share: their mailboxes, and the pools that their tensors are in.

mod mailbox;
mod overflow;
mod pages;
mod pool;
mod segment;
mod sync;

pub(crate) use mailbox::{Doorbell, INLINE_BYTES, Mailbox};
pub use pool::{Block, Loan, Pool, Usage};
pub(crate) use segment::{Allowance, CROWDED_INLINE_BYTES, Segment};
