//! XLA has ops of its own, which reach us as custom calls. IREE has them only in CHLO.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.custom_call"], apply };

const IN_CHLO: [&str; 9] = ["acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh", "tan"];
/// These only advise XLA's layout and memory assignment.
const IDENTITIES: [&str; 3] = ["mhlo.copy", "LayoutConstraint", "annotate_device_placement"];

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let target = op.call_target()?;
    if IDENTITIES.contains(&target) && op.result_types() == Tensor::types(&op.tensors()) {
        return Some(op.tensors());
    }
    // It only advises XLA's schedule.
    if target == "control_dep" && op.results().is_empty() {
        return Some(Vec::new());
    }
    // JAX 0.12 calls the C library for these, which is accurate where CHLO's expansion in f32 is not.
    if let Some(name @ ("lgamma" | "digamma")) = target.strip_prefix("cpu_").and_then(|it| it.strip_suffix("_ffi")) {
        (op.attribute("collectives.foreign_call").is_none() && op.is_plain() && op.operands().len() == 1)
            .then_some(())?;
        let wide = op.tensor(0).convert_to(Kind::Float, 64);
        let result = wide.builder.op(&format!("chlo.{name}"), &[wide.value]).tensor(wide.type_with(wide.element()));
        return Some(vec![result.convert(op.declared(0).element())]);
    }
    let name = target.strip_prefix("mhlo.").filter(|name| IN_CHLO.contains(name))?;
    Some(op.tensors().first()?.builder.op(&format!("chlo.{name}"), &op.operands()).tensors(&op.result_types()))
}
