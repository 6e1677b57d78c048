//! Compiles a module of static shapes, for one CPU, to machine code with [`codegen`].
//!
//! What is then left for IREE is a shell, which only holds that code and its constants. A module that this cannot take
//! stays as it is, and goes through IREE's own pipeline.

mod machine_code;
mod real;
mod shell;
mod values;

mod complex;

mod arithmetic;
mod calls;
mod indexing;
mod products;
mod shapes;

mod element_loops;

mod translation;

use crate::{
    dump,
    environment::{self, Pipeline},
    ir::{Diagnostic, Module, Op, Result, Value},
    legalize,
    placeholder::RANKS_CAN_DIVERGE,
    settings::Settings,
    stored_manifest,
};
use codegen::{Builder, Function, Library, Options};
use manifest::{
    Collective, Stored, TensorType,
    native::{Native, NativeFunction, Site, Work},
};
use melior::ir::ValueLike;

enum Failure {
    /// At the op that keeps the module from being native code.
    Obstacle(Diagnostic),
    Error(Diagnostic),
}

pub fn run(module: &mut Module) -> Result {
    let Some(mut stored) = stored_manifest::load(module.op())? else { return Ok(()) };
    let pipeline = environment::pipeline(module.op())?;
    if pipeline == Pipeline::Iree {
        return Ok(());
    }
    match make_native(module, stored.clone()) {
        Ok(()) => shell::deliver_if_asked(module.op()),
        Err(Failure::Obstacle(obstacle)) if pipeline == Pipeline::Auto => {
            stored.fallback_reason = Some(obstacle.text());
            stored_manifest::store(module.op(), &stored);
            Ok(())
        }
        Err(Failure::Obstacle(error) | Failure::Error(error)) => Err(error),
    }
}

/// An obstacle leaves the module as it is.
fn make_native(module: &Module, mut stored: Stored) -> std::result::Result<(), Failure> {
    let settings = Settings::get(module.op()).map_err(Failure::Error)?;
    let other_target = || Failure::Obstacle(module.op().error("has native code only for one x86-64 or aarch64 CPU"));
    let target = settings.targets.only_cpu().ok_or_else(other_target)?;
    let options = Options {
        target: &target,
        verifies_each_pass: environment::verifies_each_pass(module.op()).map_err(Failure::Error)?,
        tile_size: environment::tile_size(module.op()).map_err(Failure::Error)?,
        times_loops: environment::times_loops(module.op()).map_err(Failure::Error)?,
        overlap: environment::overlap(module.op()).map_err(Failure::Error)?,
        group_sizes: &Vec::from_iter(stored.manifest.groupings.iter().map(|it| it.common_size(stored.manifest.grid))),
        is_printed: environment::dump_folder().is_some(),
    };
    let library = module.with_copy(|copy| {
        legalize::for_native_code(copy, &mut stored).map_err(Failure::Error)?;
        dump::stage(copy.op(), "expanded.mlir", || copy.op().text()).map_err(Failure::Error)?;
        generate(copy.op(), settings, &options, &mut stored)
    })?;
    stored.manifest.cpu_features = settings.targets.cpu_features();
    store_code(module.op(), library, &options, &stored).map_err(Failure::Error)
}

fn store_code(module: Op, mut library: Library, options: &Options, stored: &Stored) -> Result {
    dump::stage(module, "code.ll", || library.modules(options.target, 1).concat())?;
    let code = machine_code::compile(&library, options.target, options.verifies_each_pass)
        .map_err(|error| module.error(format!("cannot be made into machine code: {error}")))?;
    shell::replace_contents(module, stored, [&code, &library.take_constants()])
}

fn generate(
    module: Op,
    settings: &Settings,
    options: &Options,
    stored: &mut Stored,
) -> std::result::Result<Library, Failure> {
    let (mut library, mut functions) = (Library::default(), Vec::new());
    let top_level = module.blocks()[0].ops();
    if let Some(other) = top_level.iter().find(|op| !op.is("func.func") || op.blocks().len() != 1) {
        return Err(Failure::Obstacle(values::obstacle(*other)));
    }
    for function in top_level.into_iter().filter(|function| function.is_public()) {
        let (name, block) = (function.string("sym_name").unwrap_or_default(), function.blocks()[0]);
        let mut builder = Builder::default();
        if module.flag(RANKS_CAN_DIVERGE) {
            builder.keep_exchanges();
        }
        let body =
            translation::translate(function, &mut builder, &settings.changed_types).map_err(Failure::Obstacle)?;
        let arguments = port_types(function, &block.arguments()).map_err(Failure::Obstacle)?;
        let results = port_types(function, &block.terminator().operands()).map_err(Failure::Obstacle)?;

        let (symbol, ownership) =
            (format!("function_{}", functions.len()), stored.ownership.entry(name.into()).or_default());
        let (source, mut stages) = (Function { symbol: &symbol, body, donated: &ownership.donated }, Vec::new());
        let mut show = |stage: &str, text| stages.push((format!("{name}.{stage}.txt"), text));
        let compiled = codegen::compile(&mut builder, source, options, &mut library, &mut show);
        for (file, text) in stages {
            dump::stage(module, &file, || text).map_err(Failure::Error)?;
        }
        let compiled = compiled.map_err(|fault| {
            Failure::Error(function.error(format!(
                "failed the code generator's own check: {fault}. This is a bug in the plugin; IREE_COLLECTIVES_CODEGEN=iree avoids it"
            )))
        })?;
        ownership.overwritten = compiled.overwritten;
        let (results, scratch_bytes) = (results.into_iter().zip(compiled.results).collect(), compiled.scratch_bytes);
        functions.push(NativeFunction { name: name.into(), arguments, results, scratch_bytes, slots: compiled.slots });
    }
    stored.manifest.collectives = library.sites.iter().filter_map(collective).collect();
    let kernel = |site: &Site| if let Work::Kernel(call) = &site.work { Some(call.import_name()) } else { None };
    stored.kernels = library.sites.iter().filter_map(kernel).collect();
    stored.native = Some(Native { functions, sites: std::mem::take(&mut library.sites) });
    Ok(library)
}

fn port_types(function: Op, ports: &[Value]) -> Result<Vec<TensorType>> {
    ports
        .iter()
        .map(|port| port.r#type().to_string().parse().map_err(|_| values::unknown_type(function, *port)))
        .collect()
}

fn collective(Site { work, location, .. }: &Site) -> Option<Collective> {
    let (Work::Exchange(it) | Work::Start(it)) = work else { return None };
    let (count, operand, location) = (Some(it.counts[1] as u64), it.operand.clone(), location.clone());
    Some(Collective {
        kind: it.kind,
        reducer: it.reducer,
        scalar: it.scalar,
        count,
        grouping: it.grouping,
        operand,
        location,
    })
}
