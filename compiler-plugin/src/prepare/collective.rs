//! Lowers the collectives that work on replica groups, one tensor at a time.

use super::{
    elements, fold,
    groups::Communication,
    layout::{self, Join, Layout},
    op_kind::OpKind,
};
use crate::{
    ir::{Builder, Result, Shaped, Value},
    placeholder::{Exchange, Placeholder},
};
use manifest::{Kind, Manifest};
use melior::ir::ValueLike;

pub fn lower<'c>(communication: &Communication<'c>, manifest: &mut Manifest) -> Result {
    let op = communication.op;
    let builder = Builder::before(op);
    let (mut operands, results) = (op.operands(), op.results());
    let roots = if op.flag("has_dynamic_root") { operands.pop() } else { None };
    if operands.len() != results.len() || roots.is_some_and(|roots| Shaped::of(roots).shape.len() != 1) {
        return Err(op.error("needs one result, and with has_dynamic_root one root, for each operand"));
    }
    let group_size = communication.grouping.group_size(manifest.grid);

    let mut replacements = Vec::new();
    for (index, (operand, result)) in operands.into_iter().zip(results).enumerate() {
        let result_type = Shaped::of(result);
        let (kind, layout) = describe(communication, manifest)?;
        check_shapes(communication, kind, layout, group_size, &Shaped::of(operand), &result_type)?;
        let promoted = elements::convert(builder, operand, result_type.element);
        manifest.keeps_subnormals |= promoted != operand && !result_type.is_integer();
        if layout.members == Some(1) {
            replacements.push(builder.cast(promoted, result.r#type()));
            continue;
        }
        let mut exchange = Exchange::new(kind, manifest.intern(&communication.grouping));
        let root = exchange.kind.has_root().then(|| root_position(builder, roots, index));
        exchange.reducer = exchange.kind.reduces().then(|| fold::native_reducer(op, &result_type)).flatten();
        let has_elements = !result_type.shape.contains(&Some(0));
        replacements.push(if exchange.kind.reduces() && exchange.reducer.is_none() && has_elements {
            if op.blocks().is_empty() {
                return Err(op.error("does not support this element type; use stablehlo.all_reduce"));
            }
            manifest.keeps_subnormals |= !result_type.is_integer();
            let stacked = stack_parts(builder, &exchange, layout, promoted, &result_type);
            let mut folded = fold::fold_leading_axis(builder, op, stacked);
            if let Some(root) = root {
                let is_root = Placeholder::IsRoot { grouping: exchange.grouping };
                let is_root = is_root.insert(builder, &[root], &[builder.parse_type("i1")]).result(0);
                folded = fold::keep_if(builder, is_root, folded);
            }
            folded
        } else {
            layout::exchange(builder, exchange, layout, promoted, root, &result_type)
        });
    }
    op.replace_with(&replacements);
    Ok(())
}

fn describe(communication: &Communication, manifest: &Manifest) -> Result<(Kind, Layout)> {
    let axis = |name| communication.axis(name);
    let (kind, split_axis, join_axis) = match communication.kind {
        OpKind::AllGather => (Kind::AllGather, None, Some(axis("all_gather_dim")?)),
        OpKind::AllReduce => (Kind::AllReduce, None, None),
        OpKind::AllToAll => (Kind::AllToAll, Some(axis("split_dimension")?), Some(axis("concat_dimension")?)),
        OpKind::ReduceScatter => (Kind::ReduceScatter, Some(axis("scatter_dimension")?), None),
        OpKind::Broadcast => (Kind::Broadcast, None, None),
        OpKind::Reduce => (Kind::Reduce, None, None),
        OpKind::Permute | OpKind::Send | OpKind::Recv => unreachable!("these are lowered by point_to_point"),
    };
    let members = communication.grouping.common_size(manifest.grid);
    Ok((kind, Layout { split_axis, join: join_axis.map(Join::Concatenate), members }))
}

/// StableHLO's verifier does not know the group size, so it cannot make these checks.
fn check_shapes<'c>(
    communication: &Communication<'c>,
    kind: Kind,
    layout: Layout,
    group_size: Option<usize>,
    operand: &Shaped<'c>,
    result: &Shaped<'c>,
) -> Result {
    let op = communication.op;
    let mut shape = operand.shape.clone();
    if let Some((size, count)) =
        group_size.zip(op.integer("split_count")).filter(|(size, count)| *size as i64 != *count)
    {
        return Err(op.error(format!("has split_count {count}, but groups of {size}")));
    }
    if let Some(axis) = layout.split_axis {
        let known = shape[axis].zip(group_size);
        if let Some((length, size)) = known.filter(|(length, size)| !length.is_multiple_of(*size)) {
            return Err(op.error(format!("cannot split a dimension of {length} among groups of {size}")));
        }
        shape[axis] = known.map(|(length, size)| length / size);
    }
    if let Some(Join::Concatenate(axis)) = layout.join {
        shape[axis] = shape[axis].zip(group_size).map(|(length, size)| length * size);
    }
    let agree =
        |(left, right): (&Option<usize>, &Option<usize>)| left.zip(*right).is_none_or(|(left, right)| left == right);
    let same_element = kind.reduces() || operand.element == result.element;
    if shape.len() != result.shape.len() || !shape.iter().zip(&result.shape).all(agree) || !same_element {
        let expected = if same_element { result } else { operand }.with_shape(shape).to_type();
        return Err(op.error(format!("gives {expected} with these groups, but declares {}", result.to_type())));
    }
    Ok(())
}

fn root_position<'c>(builder: Builder<'c>, roots: Option<Value<'c>>, index: usize) -> Value<'c> {
    match roots {
        Some(roots) => {
            let roots = elements::convert(builder, roots, builder.parse_type("i32"));
            builder.op("tensor.extract", &[roots, builder.constant(index, "index")]).value(builder.parse_type("i32"))
        }
        None => builder.constant(0, "i32"),
    }
}

/// Brings together, in group order, every member's contribution to this rank's result.
fn stack_parts<'c>(
    builder: Builder<'c>,
    reduction: &Exchange,
    layout: Layout,
    tensor: Value<'c>,
    result: &Shaped<'c>,
) -> Value<'c> {
    let kind = if layout.split_axis.is_some() { Kind::AllToAll } else { Kind::AllGather };
    let stacked = result.with_shape([layout.members].into_iter().chain(result.shape.iter().copied()));
    let layout = Layout { join: Some(Join::Stack), ..layout };
    layout::exchange(builder, Exchange { kind, ..reduction.clone() }, layout, tensor, None, &stacked)
}
