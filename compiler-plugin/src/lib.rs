//! A plugin for the stock `iree-compile` that lowers StableHLO collectives to HAL channel calls.
//!
//! Collectives take two passes, because no single point in IREE's pipeline sees all that is needed:
//!
//! 1. [`prepare`] runs on the input. It checks each op against the spec, settles the process grid,
//!    and replaces every communication op by a [`placeholder`], so that none is left for IREE's
//!    own lowering.
//! 2. [`emit`] runs after input conversion, when element types are final (the user may have asked
//!    for demotion) and control flow is `scf`. It turns the placeholders into `flow` and `stream`
//!    ops, and completes the manifest.
//!
//! After each of them, [`legalize`] rewrites the ordinary ops that IREE gets wrong or refuses.
//!
//! An op that cannot be lowered is always an error at that op.

mod compiler_library;
mod emit;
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
