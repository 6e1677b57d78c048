//! What compiled code leaves to the runtime, because IREE gets it wrong, refuses it, or is slow.
//!
//! Design decisions:
//!
//! - A kernel is a plain function on slices. Workers share its batch or, if that is small, each item of it. Whatever
//!   changes a result's bits depends on the shapes alone.
//! - Unsafe code only makes those slices, so no index in a user's data can reach outside its tensor. Products take no
//!   indices, and have a crate of their own for their vector code.
//! - The compiler has checked shapes and types. A call that breaks [`Kernel`](manifest::Kernel)'s contract panics.

#![deny(unsafe_code)]

mod fourier;
mod indexing;
mod linalg;
mod math;
mod number;
mod scan;
mod scratch;
mod sort;
mod strips;
mod tensor;
mod windows;

#[expect(unsafe_code)]
mod parts;

#[expect(unsafe_code)]
mod call;

pub use call::{Prepared, limit_instructions, run};
pub use math::apply_in_place;
pub use parts::Bound;
pub use products::Share;
