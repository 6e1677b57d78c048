//! Wraps the plugin's steps as MLIR passes that report failure through diagnostics.

use crate::{
    emit,
    ir::{Module, Result},
    legalize, native, prepare,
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

pub fn before_conversion() -> [Pass; 3] {
    static IDS: [u64; 3] = [1, 2, 5];
    [
        module_pass(&IDS[0], "collectives-prepare", prepare::run),
        module_pass(&IDS[2], "collectives-native", native::run),
        module_pass(&IDS[1], "legalize-stablehlo", legalize::before_conversion),
    ]
}

pub fn after_conversion() -> [Pass; 2] {
    static IDS: [u64; 2] = [3, 4];
    [
        module_pass(&IDS[0], "collectives-emit", emit::run),
        module_pass(&IDS[1], "legalize-converted", legalize::after_conversion),
    ]
}

fn module_pass(id: &'static u64, name: &str, rewrite: fn(&mut Module) -> Result) -> Pass {
    let run = move |operation: OperationRef, pass: ExternalPass| {
        let context = operation.context();
        // SAFETY: `context` and the module both outlive the rewrite.
        let mut module = unsafe { Module::from_raw(context.to_ref(), operation.to_raw()) };
        let outcome =
            catch_unwind(AssertUnwindSafe(|| rewrite(&mut module))).unwrap_or_else(|_| Err(module.op().bug()));
        if let Err(diagnostic) = outcome {
            diagnostic.emit();
            pass.signal_failure();
        }
    };
    create_external(run, TypeId::create(id), name, name, "", "builtin.module", &[])
}
