//! Turns a tensor program of static shapes into LLVM IR. It knows nothing of MLIR, and runs no LLVM.
//!
//! Design decisions:
//!
//! - A whole function becomes machine code, with its loops and branches. It calls the runtime for collectives, large
//!   products, library kernels and workers, as [`manifest::native`] describes.
//! - A tensor of a few elements is one vector in registers. Larger ones are computed by *nests* of loops, into which
//!   their operands fuse, and lie in one scratch buffer that is planned here.
//! - The code is vectorised as it is written, and LLVM only selects instructions. So the time to compile is short
//!   and linear, and the order of every sum depends on the shapes and the CPU alone.
//! - There are no masked loads. Tiles overlap at the end of an axis, and reads may stray a little outside a tensor.

// Each paragraph imports only from those above it.
mod element;
mod target;
mod view;

mod scalar_op;

mod graph;

mod build;
mod plan;

mod optimize;

mod emit;

/// The limits of combining small collectives, which IREE's pipeline has too.
pub mod combining {
    pub use crate::optimize::combine::{MOST_BYTES, MOST_MEMBERS, MOST_NODES_SEARCHED};
}

pub use build::Builder;
pub use element::{Element, Format};
pub use emit::Library;
pub use graph::{BlockId, Fold, Type, Value};
pub use scalar_op::{Direction, ScalarOp};
pub use target::Target;
pub use view::{View, strides};

use manifest::{Manifest, native::Storage};
use std::collections::BTreeSet;

/// What the runtime must know of a function.
pub struct Compiled {
    pub results: Vec<Storage>,
    /// The positions of the arguments that it writes to.
    pub overwritten: BTreeSet<usize>,
    pub scratch_bytes: usize,
    pub slots: usize,
}

/// Adds `function` to the library as the symbol `name`.
pub fn compile(
    builder: &mut Builder,
    function: BlockId,
    (name, donated): (&str, &BTreeSet<usize>),
    manifest: &Manifest,
    target: &Target,
    library: &mut Library,
) -> Compiled {
    let function = optimize::optimize(builder, function, manifest);
    let (body, layout) = plan::plan(builder, function, donated, target);
    let scratch_bytes = emit::emit_function(builder, &body, &layout, name, target, library);
    Compiled { results: layout.results, overwritten: layout.overwritten, scratch_bytes, slots: layout.slots }
}
