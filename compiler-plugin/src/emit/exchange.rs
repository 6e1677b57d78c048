//! Lowers one exchange: arranges the operand, runs the HAL collective, and arranges the result.

use super::{
    channels::Channels,
    layout::SizedTensor,
    order::{self, Link},
    primitive::Primitive,
};
use crate::{
    ir::{Builder, Op, Result, Shaped, Size, source_position},
    placeholder::{Exchange, Join, wire_scalar},
};
use manifest::{Collective, Manifest};
use melior::ir::ValueLike;

/// With `pinned`, returns the links that keep the collective alive and in its place.
pub fn lower<'c>(
    op: Op<'c>,
    exchange: &Exchange,
    pinned: bool,
    channels: &mut Channels,
    manifest: &mut Manifest,
) -> Result<Vec<Link<'c>>> {
    let builder = Builder::before(op);
    let mut source = SizedTensor::of(builder, op.operand(0));
    let (element, shaped) = (source.element(), Shaped::of(source.value));
    let (scalar, lanes) = wire_scalar(&shaped, exchange.unsigned)
        .ok_or_else(|| op.error(format!("cannot move elements of type {element}")))?;
    let members = channels.group_size(builder, exchange.grouping);

    // `part` is the shape of what one member gives another.
    let (source_length, mut part) = (builder.product(&source.sizes), source.sizes.clone());
    if let Some(axis) = exchange.split_axis {
        part[axis] = builder.quotient(source.sizes[axis], members);
        let whole = builder.product(&[part[axis], members]);
        require_equal(builder, whole, source.sizes[axis], "the dimension to split is not a multiple of the group size");
        source = source.swap_blocks(builder, [builder.product(&part[..axis]), members, builder.product(&part[axis..])]);
    }
    let mut result_sizes = part.clone();
    match exchange.join {
        Some(Join::Concatenate(axis)) => result_sizes[axis] = builder.product(&[part[axis], members]),
        Some(Join::Stack) => result_sizes.insert(0, members),
        None => {}
    }
    let result_length = builder.product(&result_sizes);
    let declared = as_declared(builder, &result_sizes, &Shaped::of(op.result(0)));
    if declared.iter().any(|size| size.known() == Some(0)) {
        op.replace_with(&[SizedTensor::empty(builder, element, &declared).value]);
        return Ok(Vec::new());
    }

    // Complex numbers travel as pairs of reals.
    let wire_element = if lanes == 1 { element } else { builder.parse_type(&scalar.to_string()) };
    let in_lanes = |length| builder.product(&[length, Size::Static(lanes)]);
    let mut links = Vec::new();
    let mut pin = |tensor: &mut SizedTensor<'c>| {
        if pinned {
            let (value, link) = order::pin(builder, tensor.value);
            tensor.value = value;
            links.push(link);
        }
    };
    let mut source = source.view(builder, wire_element, &[in_lanes(source_length)]);
    pin(&mut source);
    let count = in_lanes(result_length);
    let mut result =
        Primitive { exchange, scalar, source, count, root: op.operands().get(1).copied() }.insert(builder, channels);
    pin(&mut result);

    let mut result = result.view(builder, element, &[result_length]);
    if let Some(Join::Concatenate(axis)) = exchange.join {
        result = result.swap_blocks(builder, [members, builder.product(&part[..axis]), builder.product(&part[axis..])]);
    }
    manifest.collectives.push(Collective {
        kind: exchange.kind,
        reducer: exchange.reducer,
        scalar,
        count: count.known().map(|count| count as u64),
        grouping: exchange.grouping,
        operand: op.operand(0).r#type().to_string(),
        location: source_position(op.location()).unwrap_or_default(),
    });
    op.replace_with(&[result.reshape(builder, &declared).value]);
    Ok(links)
}

/// The result's sizes, static or dynamic as its declared type has them.
fn as_declared<'c>(builder: Builder<'c>, actual: &[Size<'c>], declared: &Shaped) -> Vec<Size<'c>> {
    let convert = |(&actual, declared): (&Size<'c>, &Option<usize>)| match *declared {
        Some(length) => {
            require_equal(builder, actual, Size::Static(length), "the result does not have its declared shape");
            Size::Static(length)
        }
        None => Size::Dynamic(builder.index(actual)),
    };
    actual.iter().zip(&declared.shape).map(convert).collect()
}

/// Static sizes were already compared by the first pass.
fn require_equal<'c>(builder: Builder<'c>, left: Size<'c>, right: Size<'c>, message: &str) {
    if left.known().and(right.known()).is_none() {
        builder.require(builder.equal(builder.index(left), builder.index(right)), message);
    }
}
