//! Wraps the plugin's steps as MLIR passes that report failure through diagnostics.

use crate::{
    dump, emit,
    ir::{Module, Result},
    legalize, native, prepare, stored_manifest,
};
use melior::{
    Context,
    ir::{OperationRef, operation::OperationLike, r#type::TypeId},
    pass::{ExternalPass, Pass, create_external},
};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Loads what the passes create, which MLIR does not allow once they are running.
pub fn set_up(context: &Context) {
    let dialects = "arith chlo complex flow func hal iree_codegen iree_cpu linalg memref scf shape stablehlo stream tensor util vhlo vm";
    for dialect in dialects.split(' ') {
        context.get_or_load_dialect(dialect);
    }
    context.set_allow_unregistered_dialects(true);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// On StableHLO.
    BeforeConversion,
    /// On what IREE's input conversion has made of that.
    AfterConversion,
}

type Step = (Stage, &'static str, fn(&mut Module) -> Result);

static STEPS: [Step; 5] = [
    // First, so that no collective is left for IREE's own lowering, and every later step sees one kind of op for them.
    (Stage::BeforeConversion, "collectives-prepare", prepare::run),
    // Before the cures, which would only hide what the program means. If it takes the module, the rest do nothing.
    (Stage::BeforeConversion, "collectives-native", native::run),
    (Stage::BeforeConversion, "legalize-stablehlo", legalize::before_conversion),
    // Now element types are final, and control flow is `scf`.
    (Stage::AfterConversion, "collectives-emit", emit::run),
    // Last, since it follows buffers through the collectives too.
    (Stage::AfterConversion, "legalize-converted", legalize::after_conversion),
];

pub fn passes(stage: Stage) -> impl Iterator<Item = Pass> {
    STEPS.iter().filter(move |step| step.0 == stage).map(module_pass)
}

fn module_pass(step: &'static Step) -> Pass {
    let &(_, name, rewrite) = step;
    let run = move |operation: OperationRef, pass: ExternalPass| {
        let context = operation.context();
        // SAFETY: `context` and the module both outlive the rewrite.
        let mut module = unsafe { Module::from_raw(context.to_ref(), operation.to_raw()) };
        let outcome =
            catch_unwind(AssertUnwindSafe(|| rewrite(&mut module))).unwrap_or_else(|_| Err(module.op().bug()));
        let outcome = outcome.and_then(|()| match stored_manifest::is_present(module.op()) {
            true => dump::stage(module.op(), &format!("{name}.mlir"), || module.op().text()),
            false => Ok(()),
        });
        if let Err(diagnostic) = outcome {
            diagnostic.emit();
            pass.signal_failure();
        }
    };
    create_external(run, TypeId::create(step), name, name, "", "builtin.module", &[])
}
