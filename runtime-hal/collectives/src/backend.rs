//! The ways in which a collective's bytes move.

mod call;
pub mod gcl;
mod interface;
mod network;
mod shm;
mod span;
mod two_level;

pub(crate) use {
    call::{Attention, Call},
    interface::Backend,
    shm::SharedMemory,
    two_level::{Network, TwoLevel},
};
