//! An array's contents, which may still be being computed, and the waits for them.

// Each paragraph imports only from those above it.
pub mod element;
pub mod position;
pub mod view;

pub mod event;

pub mod promise;
