//! For ops that neither IREE nor our own code generator has, and for what programs expect of XLA.

pub mod base_two;
pub mod composite;
pub mod fft;
pub mod lapack;
pub mod linear_algebra;
pub mod masks;
pub mod philox;
pub mod select_and_scatter;
pub mod sorting_network;
pub mod tuples;
pub mod xla_ops;
