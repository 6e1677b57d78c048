//! Ops that native code does not have, as simpler ones or as kernels, and what programs expect of XLA.
//!
//! IREE's pipeline uses these too, since it lacks the same ops or gets them wrong.

pub mod base_two;
pub mod batch_norm;
pub mod composite;
pub mod convolution;
pub mod dot;
pub mod fft;
pub mod gamma;
pub mod hyperbolic;
pub mod integer_power;
pub mod lapack;
pub mod linear_algebra;
pub mod masks;
pub mod philox;
pub mod rng;
pub mod scan;
pub mod select_and_scatter;
mod short_sort;
pub mod skipped_padding;
pub mod sort;
pub mod sorting_network;
pub mod sub_byte;
pub mod top_k;
pub mod tuples;
pub mod xla_ops;
