//! XLA has ops of its own, which reach us as custom calls. IREE has them only in CHLO.

use crate::ir::{Op, Rewrite, Tensor};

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
    let name = target.strip_prefix("mhlo.").filter(|name| IN_CHLO.contains(name))?;
    Some(op.tensors().first()?.builder.op(&format!("chlo.{name}"), &op.operands()).tensors(&op.result_types()))
}
