//! After XLA's partitioner, a custom call gives a tuple. The other rewrites expect one result for each tensor.

use crate::ir::{Builder, Op, Rewrite, Tensor};
use melior::ir::{ValueLike, r#type::TupleType};

pub const REWRITE: Rewrite =
    Rewrite { home: module_path!(), roots: &["stablehlo.custom_call", "stablehlo.get_tuple_element"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    if op.is("stablehlo.get_tuple_element") {
        let tuple = op.definition_of(op.operand(0)).filter(|source| source.is("stablehlo.tuple"))?;
        return Some(vec![tuple.tensor(op.integer("index")? as usize)]);
    }
    let [result] = op.results()[..] else { return None };
    let (builder, tuple) = (Builder::before(op), TupleType::try_from(result.r#type()).ok()?);
    let types: Vec<_> = (0..tuple.type_count()).flat_map(|index| tuple.r#type(index)).collect();
    let layouts = ["output_operand_aliases", "operand_layouts", "result_layouts"];
    let call = builder.op_like(op, &op.operands(), &layouts).insert(&types);
    Some(builder.op("stablehlo.tuple", &call.results()).tensors(&[result.r#type()]))
}
