//! Runs a module that is machine code, as [`manifest::native`] describes, without IREE's VM or devices.

mod groups;
mod helpers;

mod services;

mod instance;

pub use helpers::Helpers;
pub use instance::Instance;
