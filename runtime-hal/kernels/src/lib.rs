//! What compiled code leaves to the runtime, because IREE gets it wrong, refuses it, or is slow.
//!
//! Design decisions:
//!
//! - A kernel is a plain function on slices, on one thread. Its caller deals the batch to workers.
//! - There is no unsafe code, so no index in a user's data can reach outside its tensor.
//! - The compiler has checked shapes and types. A call that breaks [`Kernel`]'s contract panics.

#![forbid(unsafe_code)]

mod fourier;
mod indexing;
mod linalg;
mod math;
mod number;
mod scan;
mod sort;
mod tensor;
mod windows;

pub use math::double as real_function;
pub use tensor::{Operand, Output, Tensor};

use manifest::Kernel;

/// Runs a call that is so small that its overheads would count, and says whether this is one.
pub fn run_if_small(kernel: &Kernel, operands: &[Operand], results: &mut [Output]) -> bool {
    matches!(*kernel, Kernel::Linalg(routine) if linalg::small::run(routine, operands, results))
}

pub fn run(kernel: &Kernel, operands: &[Operand], results: &mut [Output]) {
    if results.iter().all(|result| result.bytes.is_empty()) {
        return;
    }
    match *kernel {
        Kernel::Math(function) => math::apply(function, operands, &mut results[0]),
        Kernel::Copy => results[0].bytes.copy_from_slice(operands[0].bytes),
        Kernel::Sort(ref keys) => sort::sort(keys, operands, results),
        Kernel::Scan { combiner, reverse } => scan::scan(combiner, reverse, &operands[0], &mut results[0]),
        Kernel::Gather(ref windows) => indexing::gather(windows, &operands[0], &operands[1], &mut results[0]),
        Kernel::Scatter { ref windows, combiner, overhang } => {
            indexing::scatter(windows, overhang, combiner, &operands[0], &operands[1], &mut results[0])
        }
        Kernel::UpdateSlice => indexing::update_slice(&operands[0], &operands[1..], &mut results[0]),
        Kernel::Fourier { inverse } => fourier::transform(inverse, &operands[0], &mut results[0]),
        Kernel::Linalg(routine) => linalg::run(routine, operands, results),
        Kernel::Product(_) => panic!("products have a crate of their own"),
    }
}
