//! Compiles a module of static shapes, for one x86-64 CPU, to machine code with [`codegen`].
//!
//! What is then left for IREE is a shell, which only holds that code and its constants. A module that this cannot take
//! stays as it is, and goes through IREE's own pipeline.

mod machine_code;
mod shell;
mod values;

mod arithmetic;
mod calls;
mod indexing;
mod products;
mod shapes;

mod translation;

use crate::{
    ir::{Module, Op, Result},
    legalize,
    settings::Settings,
    stored_manifest,
};
use codegen::{Builder, Library, Target};
use manifest::{
    Collective, Stored, TensorType,
    native::{Native, NativeFunction, Site, Work},
};
use melior::ir::ValueLike;
use std::env;

const VARIABLE: &str = "IREE_COLLECTIVES_CODEGEN";

pub fn run(module: &mut Module) -> Result {
    let Some(mut stored) = stored_manifest::load(module.op())? else { return Ok(()) };
    let is_required = match env::var(VARIABLE).unwrap_or_default().as_str() {
        "iree" => return Ok(()),
        "" | "auto" => false,
        "native" => true,
        other => {
            return Err(module
                .op()
                .error(format!("cannot be compiled: {VARIABLE} is '{other}', expected auto, native or iree")));
        }
    };
    let settings = Settings::get(module.op())?;
    let Some(target) = settings.targets.only_x86_cpu().map(|[cpu, features]| Target { cpu, features }) else {
        return if is_required { Err(module.op().error("has native code only for one x86-64 CPU")) } else { Ok(()) };
    };
    let generated = module.with_copy(|copy| {
        legalize::for_native_code(copy, &mut stored)?;
        Ok(generate(copy.op(), settings, &target, &mut stored))
    })?;
    let mut library = match generated {
        Ok(library) => library,
        Err(obstacle) => return if is_required { Err(obstacle) } else { Ok(()) },
    };
    let code = machine_code::compile(&library, &target)
        .map_err(|error| module.op().error(format!("cannot be made into machine code: {error}")))?;
    stored.manifest.cpu_features = settings.targets.cpu_features();
    shell::replace_contents(module.op(), &stored, [&code, &library.take_constants()])?;
    shell::deliver_if_asked(module.op())
}

/// An error is at the op that keeps the module from being native.
fn generate(module: Op, settings: &Settings, target: &Target, stored: &mut Stored) -> Result<Library> {
    let (mut library, mut functions) = (Library::default(), Vec::new());
    let top_level = module.blocks()[0].ops();
    if let Some(other) = top_level.iter().find(|op| !op.is("func.func") || op.blocks().len() != 1) {
        return Err(values::obstacle(*other));
    }
    for function in top_level.into_iter().filter(|function| function.is_public()) {
        let (name, body, mut builder) =
            (function.string("sym_name").unwrap_or_default(), function.blocks()[0], Builder::default());
        let [arguments, results] = [body.arguments(), body.terminator().operands()].map(|ports| {
            let types = ports.iter().map(|port| port.r#type().to_string().parse::<TensorType>().ok());
            types.collect::<Option<Vec<_>>>().ok_or_else(|| values::obstacle(function))
        });
        let (arguments, results) = (arguments?, results?);
        let block = translation::translate(body, &mut builder, &stored.manifest, &settings.changed_types)?;
        let (symbol, ownership) =
            (format!("function_{}", functions.len()), stored.ownership.entry(name.into()).or_default());
        let compiled = codegen::compile(
            &mut builder,
            block,
            (&symbol, &ownership.donated),
            &stored.manifest,
            target,
            &mut library,
        );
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

fn collective(Site { work, location }: &Site) -> Option<Collective> {
    let Work::Exchange(it) = work else { return None };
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
