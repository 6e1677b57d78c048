//! A composite becomes a call of its decomposition now, so that the other rewrites see it inlined.

use crate::ir::{Builder, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.composite"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let builder = Builder::before(op);
    // Its decomposition would sort everything.
    if let Some(k) = op.parameter("k").filter(|_| op.string("name") == Some("chlo.top_k")) {
        return Some(builder.op("chlo.top_k", &op.operands()).attr_value("k", k).tensors(&op.result_types()));
    }
    // Its decomposition loses digits.
    if let Some(name @ ("chlo.sinh" | "chlo.cosh" | "chlo.lgamma" | "chlo.digamma")) = op.string("name") {
        return Some(builder.op(name, &op.operands()).tensors(&op.result_types()));
    }
    let callee = op.attribute("decomposition")?;
    Some(builder.op("func.call", &op.operands()).attr_value("callee", callee).tensors(&op.result_types()))
}
