//! `lgamma` and `digamma`. JAX writes them in CHLO or, from 0.12 on, as calls of the C library.
//!
//! Native code has both functions, and takes them as such calls. IREE's pipeline gets CHLO's expansions, in f64,
//! since they lose digits in f32.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const AS_CALLS: Rewrite = Rewrite { home: module_path!(), roots: &["chlo.lgamma", "chlo.digamma"], apply: as_call };
pub const AS_CHLO: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.custom_call"], apply: as_chlo };

/// The one that this op calls.
pub fn function_of(op: Op) -> Option<&'static str> {
    let name = op.call_target()?.strip_prefix("cpu_")?.strip_suffix("_ffi")?;
    let is_elementwise = op.is_plain()
        && op.operands().len() == 1
        && op.result_types() == Tensor::types(&op.tensors())
        && op.tensor(0).element().kind == Kind::Float;
    ["lgamma", "digamma"].into_iter().find(|it| is_elementwise && *it == name)
}

fn as_call(op: Op) -> Option<Vec<Tensor>> {
    let x = (op.is_plain() && !op.is_in_scalar_region()).then(|| op.tensor(0))?;
    let target = format!("cpu_{}_ffi", op.name().strip_prefix("chlo.")?);
    let result = Tensor::op("custom_call", &[x]).string("call_target_name", &target).tensors(&op.result_types())[0];
    Some(vec![if op.is("chlo.digamma") { at_zero(x, x.filled(0) / x, result) } else { result }])
}

fn as_chlo(op: Op) -> Option<Vec<Tensor>> {
    let (name, wide) = (function_of(op)?, op.tensor(0).convert_to(Kind::Float, 64));
    let result = wide.builder.op(&format!("chlo.{name}"), &[wide.value]).tensor(wide.type_with(wide.element()));
    let result = if name == "digamma" { at_zero(wide, wide.filled(-1) / wide, result) } else { result };
    Some(vec![result.convert(op.declared(0).element())])
}

/// There JAX's CHLO `digamma` is NaN, and the library's is infinite.
fn at_zero<'c>(x: Tensor<'c>, there: Tensor<'c>, elsewhere: Tensor<'c>) -> Tensor<'c> {
    x.compare("EQ", x.filled(0)).select(there, elsewhere)
}
