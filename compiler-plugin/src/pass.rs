//! Wraps the two rewrites as MLIR passes that report failure through diagnostics.

use crate::ir::{Op, Result};
use melior::{
    Context,
    ir::{OperationRef, operation::OperationLike, r#type::TypeId},
    pass::{ExternalPass, Pass, create_external},
};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Loads what the passes create, which MLIR does not allow once they are running.
pub fn set_up(context: &Context) {
    let dialects = "arith flow func hal iree_codegen iree_cpu linalg scf stablehlo stream tensor util vhlo";
    for dialect in dialects.split(' ') {
        context.get_or_load_dialect(dialect);
    }
    context.set_allow_unregistered_dialects(true);
}

pub fn prepare() -> Pass {
    static ID: u64 = 1;
    module_pass(&ID, "collectives-prepare", crate::prepare::run)
}

pub fn emit() -> Pass {
    static ID: u64 = 2;
    module_pass(&ID, "collectives-emit", crate::emit::run)
}

fn module_pass(id: &'static u64, name: &str, rewrite: for<'c> fn(Op<'c>) -> Result<'c>) -> Pass {
    let run = move |operation: OperationRef, pass: ExternalPass| {
        let context = operation.context();
        // SAFETY: `context` and the module both outlive the rewrite.
        let module = unsafe { Op::from_raw(context.to_ref(), operation.to_raw()) };
        let outcome = catch_unwind(AssertUnwindSafe(|| rewrite(module)))
            .unwrap_or_else(|_| Err(module.error("is where iree-collectives failed; this is a bug in the plugin")));
        if let Err(diagnostic) = outcome {
            diagnostic.emit();
            pass.signal_failure();
        }
    };
    create_external(run, TypeId::create(id), name, name, "", "builtin.module", &[])
}
