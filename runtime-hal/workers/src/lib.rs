//! Shares a rank's large ops among its threads.
//!
//! Design decisions:
//!
//! - The rank's own thread starts on the work at once, and never waits for a helper that has taken none.
//! - Each worker has its own stretch of the pieces, so that the same data stays in the same cache. Then it steals.
//! - Workers are woken and joined along a tree, so neither takes time that is linear in their number.
//! - [`Workers`] is not `Sync`, so a piece cannot share its own work again.

// Each paragraph imports only from those above it.
mod queues;

mod pool;
mod projection;

mod sharing;

pub use pool::ThreadPool;
pub use projection::{Projected, Projection};
pub use sharing::{BYTES_COPIED_IN_A_CYCLE, Piece, Workers};
