//! `top_k` goes to the sort kernel. IREE's breaks ties and places NaN unlike XLA, reads unsigned values as
//! signed, and gives no index for a value of -inf.

use super::sort;
use crate::{
    ir::{Op, Rewrite, Tensor, ValueExt},
    legalize::kernel,
};
use manifest::SortKey;

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["chlo.top_k", "stablehlo.custom_call"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let is_top_k = op.call_target().is_none_or(|target| ["mhlo.topk", "TopK", "ApproxTopK"].contains(&target));
    (is_top_k && op.is_static() && kernel::can_replace(op)).then_some(())?;
    let (values, builder) = (op.tensor(0), op.tensor(0).builder);
    if op.call_target() == Some("ApproxTopK") {
        return exactly(op);
    }
    let (axis, descending) = (values.rank() - 1, op.integer_parameter("largest") != Some(0));
    let places = builder.iota(&values.shape(), axis, op.declared(1).element());
    let (key, wanted) = ((values, SortKey { descending, total_order: true }), 1 + usize::from(op.result(1).is_used()));
    let mut results = sort::by_keys(&[key], &[values, places][..wanted], axis, &op.result_types()[..wanted]);
    results.resize(2, op.declared(1).filled(0));
    Some(results)
}

/// As on XLA's CPU backend, the approximation is the start of a whole sort with the call's comparator.
fn exactly(op: Op) -> Option<Vec<Tensor>> {
    let (operands, axis) = (&op.tensors()[..op.results().len()], op.integer_parameter("reduction_dim")?);
    let callee = op.attribute("called_computations")?.to_string();
    let parameters: Vec<_> = operands.iter().flat_map(|operand| [operand.type_shaped(&[]); 2]).collect();
    let comparator = operands[0].builder.function(&parameters, |arguments| {
        let builder = arguments[0].builder;
        let call = builder.op("func.call", &Tensor::values(arguments)).attr("callee", callee.trim_matches(['[', ']']));
        call.tensors(&[builder.parse_type("tensor<i1>")])
    });
    let sort = Tensor::op("sort", operands).attr("dimension", format!("{axis} : i64")).regions(vec![comparator]);
    let (axis, sorted) = (axis as usize, sort.tensors(&Tensor::types(operands)));
    Some(sorted.into_iter().map(|all| all.slice(axis, 0..op.declared(0).shape()[axis], 1)).collect())
}
