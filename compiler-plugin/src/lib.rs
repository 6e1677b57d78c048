//! A plugin for the stock `iree-compile` that lowers StableHLO collectives to HAL channel calls.
//!
//! [`pass`] lists the steps. [`prepare`] checks each communication op against the spec, settles the process grid, and
//! leaves a [`placeholder`] in its place. Then the module goes one of two ways:
//!
//! - [`native`] makes machine code of one with static shapes, in which a collective is a direct call of the channel.
//! - Any other goes through IREE's own pipeline. [`emit`] turns its placeholders into `flow` and `stream` ops, and
//!   [`legalize`] rewrites the ordinary ops that IREE gets wrong or refuses.
//!
//! An op that cannot be lowered is always an error at that op.

mod calling_convention;
mod compiler_library;
mod dump;
mod emit;
mod environment;
mod ir;
mod legalize;
mod native;
mod pass;
mod placeholder;
mod prepare;
mod registration;
mod settings;
mod side_session;
mod stored_manifest;
mod targets;
