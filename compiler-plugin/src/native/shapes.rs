//! Ops that move elements to places that are known now.

use super::{
    arithmetic,
    values::{Described, Parts},
};
use crate::{
    ir::{Edges, Op},
    legalize::Window,
};
use codegen::{Builder, Type, Value, View};

/// `name` is without the dialect.
pub fn translate(builder: &mut Builder, op: Op, name: &str, operands: &[Parts], result: &Described) -> Option<Parts> {
    let (Type { element, shape }, rank) = (&result.part, result.part.shape.len());
    let view = match name {
        "constant" => return constant(builder, op, result),
        "iota" => {
            let real = builder.iota(*element, shape, op.integer("iota_dimension")? as usize);
            return Some(arithmetic::convert(builder, &[real], result));
        }
        "get_dimension_size" => {
            let length = builder[operands[0][0]].shape[op.integer("dimension")? as usize];
            return Some(vec![builder.whole_number(*element, length as i128)]);
        }
        "reshape" => return Some(operands[0].iter().map(|part| builder.reshape(*part, shape)).collect()),
        "transpose" => {
            return operands[0].iter().map(|part| Some(builder.transpose(*part, &op.list("permutation")?))).collect();
        }
        "concatenate" => {
            let pieces = |part: usize| Vec::from_iter(operands.iter().map(|operand| operand[part]));
            return (0..operands[0].len())
                .map(|part| Some(builder.concatenate(&pieces(part), op.integer("dimension")? as usize)))
                .collect();
        }
        "pad" => {
            let [low, high, interior] =
                ["edge_padding_low", "edge_padding_high", "interior_padding"].map(|it| op.signed_list(it));
            let each = low?.into_iter().zip(high?).zip(interior?);
            let edges =
                Vec::from_iter(each.map(|((low, high), interior)| Edges { low, high, interior: interior as usize }));
            return Some(
                operands[0].iter().zip(&operands[1]).map(|(part, fill)| pad(builder, *part, *fill, &edges)).collect(),
            );
        }
        "broadcast_in_dim" => View::along(op.list("broadcast_dimensions")?.into_iter().map(Some), rank),
        "broadcast" => View::along((op.list("broadcast_sizes")?.len()..rank).map(Some), rank),
        "slice" => {
            let mut view = View { origin: op.signed_list("start_indices")?, ..View::identity(rank) };
            op.signed_list("strides")?
                .into_iter()
                .enumerate()
                .for_each(|(axis, stride)| view.steps[axis][axis] = stride);
            view
        }
        "reverse" => {
            let mut view = View::identity(rank);
            op.list("dimensions")?
                .into_iter()
                .for_each(|axis| (view.origin[axis], view.steps[axis][axis]) = (shape[axis] as i64 - 1, -1));
            view
        }
        _ => return None,
    };
    Some(operands[0].iter().map(|part| builder.view(*part, view.clone(), shape)).collect())
}

/// A view with the axes of a window, and then those along which the windows are listed.
pub fn windows(builder: &mut Builder, input: Value, fill: Value, window: &Window, listed: &[usize]) -> Value {
    let (rank, padded) = (listed.len(), pad(builder, input, fill, &window.edges));
    let mut view = View::along((0..rank).map(|_| None), 2 * rank);
    for axis in 0..rank {
        view.steps[axis][axis] = window.dilations[axis] as i64;
        view.steps[rank + axis][axis] = window.strides[axis] as i64;
    }
    builder.view(padded, view, &[&window.lengths, listed].concat())
}

fn pad(builder: &mut Builder, mut value: Value, fill: Value, edges: &[Edges]) -> Value {
    let mut ends = Vec::from_iter(edges.iter().map(|it| [it.low, it.high]));
    for (axis, edges) in edges.iter().enumerate() {
        if edges.interior > 0 && builder[value].shape[axis] > 1 {
            value = builder.spread_out(value, fill, axis, edges.interior);
            ends[axis][1] -= edges.interior as i64;
        }
    }
    builder.pad(value, fill, &ends)
}

fn constant(builder: &mut Builder, op: Op, result: &Described) -> Option<Parts> {
    let (element, count) = (result.part.element, result.parts().len());
    if let Some(bytes) = op.resource_bytes() {
        let packed = (bytes.len() == result.packed().bytes()).then(|| builder.constant(result.packed(), &bytes))?;
        return Some(result.unpack(builder, packed));
    }
    let (bytes, is_splat) = op.dense_bytes(count * element.bytes())?;
    let stored = if is_splat { Described { part: Type::new(element, &[]), ..*result } } else { result.clone() };
    // A true splat may have every bit of its byte set.
    let truth = [bytes.first().map_or(0, |byte| byte & 1)];
    let packed = builder.constant(stored.packed(), if is_splat && element.bits() == 1 { &truth } else { bytes });
    Some(stored.unpack(builder, packed).into_iter().map(|part| builder.spread(part, &result.part.shape)).collect())
}
