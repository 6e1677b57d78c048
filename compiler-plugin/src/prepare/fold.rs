//! Reducer regions: recognises those that a channel has, and folds the rest in compiled code.

use super::elements;
use crate::ir::{Builder, Op, Region, Shaped, Size, Tensor, Value};
use manifest::Reducer;
use melior::ir::ValueLike;

/// The channel's reducer for `op`'s region on `tensor`'s elements, if there is one.
pub fn native_reducer(op: Op, tensor: &Shaped) -> Option<Reducer> {
    let name = match op.blocks()[..] {
        [] => "stablehlo.add".into(), // cross-replica-sum
        [body] => body.binary_op()?,
        _ => return None,
    };
    let element = tensor.element_name();
    match (name.strip_prefix("stablehlo.")?, element.as_str()) {
        ("or" | "add" | "maximum", "i1") => Some(Reducer::Maximum),
        ("and" | "multiply" | "minimum", "i1") => Some(Reducer::Minimum),
        _ if element.starts_with("f8") || !elements::fills_bytes(tensor) => None,
        ("add", _) => Some(Reducer::Sum),
        _ if tensor.is_complex() => None,
        ("multiply", _) => Some(Reducer::Product),
        ("minimum", _) => Some(Reducer::Minimum),
        ("maximum", _) => Some(Reducer::Maximum),
        _ => None,
    }
}

/// Folds `stacked` along its leading axis, left to right, with `op`'s region.
pub fn fold_leading_axis<'c>(builder: Builder<'c>, op: Op<'c>, stacked: Value<'c>) -> Value<'c> {
    // IREE converts `tensor` ops only on signless types, and no loop can carry one of fewer than 8 bits.
    let wire = elements::to_wire(builder, stacked);
    let sizes = builder.sizes_of(wire);
    let whole = Shaped::of(stacked);
    let row_type = whole.with_shape(whole.shape[1..].iter().copied());
    let row = |builder: Builder<'c>, index| {
        let wire_row = row_type.with_element(elements::wire_element(builder, &row_type)).to_type();
        let (mut offsets, mut lengths) = (vec![Size::Static(0); sizes.len()], sizes.clone());
        (offsets[0], lengths[0]) = (index, Size::Static(1));
        builder.slice(&[wire], &offsets, &lengths, wire_row)
    };

    let (first, one) = (row(builder, Size::Static(0)), builder.constant(1, "index"));
    let bounds = [one, builder.index(sizes[0]), one];
    let body = builder.region(&[one.r#type(), first.r#type()], "scf.yield");
    let fold = builder.op("scf.for", &[&bounds[..], &[first]].concat()).regions(vec![body]).insert(&[first.r#type()]);
    let (end, arguments) = (fold.blocks()[0].terminator(), fold.blocks()[0].arguments());
    let inner = Builder::before(end);
    let next = row(inner, Size::Dynamic(arguments[0]));
    let pair = [arguments[1], next].map(|it| elements::from_wire(inner, it, row_type.element));
    end.set_operands(&[elements::to_wire(inner, map(inner, &pair, op.clone_regions()).result(0))]);
    elements::from_wire(builder, fold.result(0), row_type.element)
}

/// `tensor` if the `i1` scalar `condition` holds, and else zeros.
pub fn keep_if<'c>(builder: Builder<'c>, condition: Value<'c>, tensor: Value<'c>) -> Value<'c> {
    let scalar_type = Shaped::of(tensor).with_shape([]).to_type();
    let sizes = builder.sizes_of(elements::to_wire(builder, tensor));
    let mask_type = Shaped::of(tensor).with_element(builder.parse_type("i1")).to_type();
    let mask =
        builder.op("flow.tensor.splat", &[&[condition][..], &Size::dynamic_values(&sizes)].concat()).value(mask_type);

    let select = |pair: &[Tensor<'c>]| vec![pair[1].select(pair[0], pair[0].filled(0))];
    let region = builder.function(&[scalar_type, builder.parse_type("tensor<i1>")], select);
    map(builder, &[tensor, mask], vec![region]).result(0)
}

fn map<'c>(builder: Builder<'c>, tensors: &[Value<'c>], region: Vec<Region<'c>>) -> Op<'c> {
    let axes: Vec<i64> = (0..Shaped::of(tensors[0]).shape.len() as i64).collect();
    builder.op("stablehlo.map", tensors).i64_array("dimensions", &axes).regions(region).insert(&[tensors[0].r#type()])
}
