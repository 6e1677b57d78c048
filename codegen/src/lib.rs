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
//! - No code is made of a graph or a plan that has not been verified.

// Each paragraph imports only from those above it.
mod element;
mod target;
mod view;

mod scalar_op;

mod graph;

mod analysis;
mod build;

mod optimize;
mod plan;

mod emit;
mod print;

mod verify;

pub use build::Builder;
pub use element::{Element, Format};
pub use emit::Library;
pub use graph::{BlockId, Fold, Type, Update, Value};
pub use scalar_op::{Direction, ScalarOp};
pub use target::Target;
pub use verify::Fault;
pub use view::{View, strides};

use manifest::native::Storage;
use std::collections::BTreeSet;

pub struct Function<'a> {
    pub symbol: &'a str,
    pub body: BlockId,
    /// The positions of the arguments that callers give up.
    pub donated: &'a BTreeSet<usize>,
}

pub struct Options<'a> {
    pub target: &'a Target,
    /// The last graph and the plan are verified in any case.
    pub verifies_each_pass: bool,
    pub is_printed: bool,
}

/// What the runtime must know of a function.
pub struct Compiled {
    pub results: Vec<Storage>,
    /// The positions of the arguments that it writes to.
    pub overwritten: BTreeSet<usize>,
    pub scratch_bytes: usize,
    pub slots: usize,
}

/// Adds a function to the library. If it [is printed](Options::is_printed), `show` gets each stage's name and text.
pub fn compile(
    builder: &mut Builder,
    Function { symbol, mut body, donated }: Function,
    options: &Options,
    library: &mut Library,
    show: &mut dyn FnMut(&str, String),
) -> Result<Compiled, Fault> {
    let mut inspect = |builder: &Builder, body, stage: &str| {
        if options.is_printed {
            show(stage, print::graph(builder, body));
        }
        if options.verifies_each_pass {
            verify::verify_graph(builder, body).map_err(|it| it.after(stage))
        } else {
            Ok(())
        }
    };
    inspect(builder, body, "translate")?;
    for pass in &optimize::PASSES {
        body = (pass.run)(builder, body, options.target);
        inspect(builder, body, pass.name)?;
    }
    verify::verify_graph(builder, body)?;

    let plan = plan::plan(builder, body, donated, options.target);
    if options.is_printed {
        show("plan", print::plan(builder, body, &plan));
    }
    verify::verify_plan(builder, body, &plan).map_err(|fault| fault.after("plan"))?;
    let scratch_bytes = emit::emit_function(builder, &plan, symbol, options.target, library);
    let plan::Layout { results, overwritten, slots, .. } = plan.layout;
    Ok(Compiled { results, overwritten, scratch_bytes, slots })
}
