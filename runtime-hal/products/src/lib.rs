//! Sums of products over a nest of loops: matrix products and convolutions, in any layout.
//!
//! Design decisions:
//!
//! - Rows, columns and terms are each a table of offsets. So a transposed operand, or the overlapping windows of a
//!   convolution, need no copy of their own. A BLAS takes only two strides, which is why this is not one.
//! - Every offset is checked against its tensor once, in [`multiply`]. The loops below that are unchecked.
//! - The order of each sum depends on the shapes and the CPU, never on how many workers share the product.

// Each paragraph imports only from those above it.
mod compensated;
mod nest;

mod block;

mod pack;
mod tile;

mod dots;
mod lanes;
mod packed;
mod streamed;

mod method;

mod choice;

#[cfg(test)]
mod tests;

pub use choice::multiply;
pub use compensated::CompensatedSum;
pub use nest::{Share, Tensor};
