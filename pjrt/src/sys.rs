//! PJRT's types, generated from its header.

#![allow(nonstandard_style, dead_code, clippy::all, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/pjrt.rs"));
