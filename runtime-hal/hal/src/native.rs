//! Runs a module that is machine code, as [`manifest::native`] describes, without IREE's VM or devices.

mod copies;
mod descriptions;
mod groups;
mod references;
mod scatter;
mod timing;

mod outside;
mod tiles;

mod services;

mod instance;

pub use instance::{Instance, Threads};
