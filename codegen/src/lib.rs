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
//! - Ops that share a batch become a function of one tile of it, which workers run side by side.
//! - A collective is started as early as may be, and waited for as late, so that it runs beside computation.
//! - There are no masked loads. Tiles overlap at the end of an axis, and reads may stray a little outside a tensor.
//! - No code is made of a graph or a plan that has not been verified.

// Each paragraph imports only from those above it.
mod compiled;
mod element;
mod target;
mod view;

mod scalar_op;

mod graph;

mod analysis;
mod build;
mod edit;

mod optimize;
mod plan;

mod batch;
mod emit;
mod print;

mod pipelining;
mod verify;

pub use analysis::Overlap;
pub use batch::TileSize;
pub use build::Builder;
pub use compiled::Compiled;
pub use element::{Element, Format};
pub use emit::Library;
pub use graph::{BlockId, Fold, Location, Type, Update, Value};
pub use scalar_op::{Direction, ScalarOp};
pub use target::{Target, enabled_features};
pub use verify::Fault;
pub use view::{View, strides};

use optimize::Pass;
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
    pub tile_size: TileSize,
    /// Whether a profile sees every nest in a loop, and every inner loop. That slows short ones down.
    pub times_loops: bool,
    pub overlap: Overlap,
    /// By grouping, where all its groups have one.
    pub group_sizes: &'a [Option<usize>],
    pub is_printed: bool,
}

/// A tile's own ops may have a batch too, as the rows in one head of an attention do.
const DEEPEST_TILES: usize = 2;

struct Compiler<'a> {
    options: &'a Options<'a>,
    library: &'a mut Library,
    show: &'a mut dyn FnMut(&str, String),
    symbol: &'a str,
    tiles_named: usize,
}

/// Adds a function to the library. If it [is printed](Options::is_printed), `show` gets each stage's name and text.
pub fn compile(
    builder: &mut Builder,
    Function { symbol, body, donated }: Function,
    options: &Options,
    library: &mut Library,
    show: &mut dyn FnMut(&str, String),
) -> Result<Compiled, Fault> {
    let mut compiler = Compiler { options, library, show, symbol, tiles_named: 0 };
    compiler.inspect(builder, body, "translate")?;
    let mut body = compiler.run(&optimize::EARLY, builder, body, "")?;
    if pipelining::shift_between_trips(&mut builder.graph, body, options.overlap) {
        body = compiler.run(&optimize::AFTER_SHIFTS, builder, body, "")?;
    }
    if pipelining::cut_into_pieces(&mut builder.graph, body, options.overlap, options.group_sizes) {
        body = compiler.run(&optimize::AFTER_PIECES, builder, body, "")?;
    }
    compiler.finish(builder, Function { symbol, body, donated }, "", 0)
}

impl Compiler<'_> {
    fn inspect(&mut self, builder: &Builder, body: BlockId, stage: &str) -> Result<(), Fault> {
        if self.options.is_printed {
            (self.show)(stage, print::graph(builder, body));
        }
        match self.options.verifies_each_pass {
            true => verify::verify_graph(builder, body).map_err(|it| it.after(stage)),
            false => Ok(()),
        }
    }

    /// Each stage's name starts with `prefix`.
    fn run(
        &mut self,
        passes: &[Pass],
        builder: &mut Builder,
        mut body: BlockId,
        prefix: &str,
    ) -> Result<BlockId, Fault> {
        for pass in passes {
            body = (pass.run)(builder, body, self.options.target);
            self.inspect(builder, body, &format!("{prefix}{}", pass.name))?;
        }
        Ok(body)
    }

    /// For a function that is within `depth` calls of tiles.
    fn finish(
        &mut self,
        builder: &mut Builder,
        function: Function,
        prefix: &str,
        depth: usize,
    ) -> Result<Compiled, Fault> {
        let (Function { symbol, mut body, donated }, target) = (function, self.options.target);
        let size = if depth < DEEPEST_TILES { self.options.tile_size } else { TileSize::Whole };
        let mut compile_tile = |tile: &mut Builder, body| self.tile(tile, body, depth + 1);
        if batch::cut_into_tiles(&mut builder.graph, body, (size, depth > 0), &mut compile_tile)? {
            body = self.run(&optimize::AFTER_TILES, builder, body, prefix)?;
        }
        body = self.run(&optimize::LATE, builder, body, prefix)?;
        verify::verify_graph(builder, body)?;

        let plan = plan::plan(builder, body, donated, target, self.options.overlap);
        if self.options.is_printed {
            (self.show)(&format!("{prefix}plan"), print::plan(builder, body, &plan));
        }
        verify::verify_plan(builder, body, &plan).map_err(|fault| fault.after("plan"))?;
        let form = emit::Form { name: symbol, is_exported: depth == 0, times_loops: self.options.times_loops };
        let scratch_bytes = emit::emit_function(builder, &plan, form, target, self.library);
        let plan::Layout { results, overwritten, slots, .. } = plan.layout;
        Ok(Compiled { results, overwritten, scratch_bytes, slots })
    }

    fn tile(&mut self, builder: &mut Builder, body: BlockId, depth: usize) -> Result<(String, Compiled), Fault> {
        let name = format!("tile{}", self.tiles_named);
        let (symbol, prefix) = (format!("{}_{name}", self.symbol), format!("{name}-"));
        self.tiles_named += 1;
        let body = self.run(&optimize::AFTER_TILES, builder, body, &prefix)?;
        let compiled =
            self.finish(builder, Function { symbol: &symbol, body, donated: &BTreeSet::new() }, &prefix, depth)?;
        Ok((symbol, compiled))
    }
}
