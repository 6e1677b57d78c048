//! Devices that run executables on buffers, as JAX's backend needs them.

// Each paragraph imports only from those above it.
pub mod devices;

pub mod buffer;
pub mod entry;
pub mod host_op;

pub mod dispatch;

pub mod executable;
