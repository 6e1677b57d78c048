//! Lowers one exchange to a HAL collective on the channel's own element type.

use super::{
    channels::Channels,
    order::{self, Link},
    primitive::Primitive,
};
use crate::{
    ir::{Builder, Op, Result, Shaped, Size, SizedTensor, source_position},
    placeholder::{Exchange, wire_scalar},
};
use manifest::{Collective, Manifest};

/// With `pinned`, returns the links that keep the collective alive and in its place.
pub fn lower<'c>(
    op: Op<'c>,
    exchange: &Exchange,
    pinned: bool,
    channels: &mut Channels,
    manifest: &mut Manifest,
) -> Result<Vec<Link<'c>>> {
    let builder = Builder::before(op);
    let source = SizedTensor::of(builder, op.operand(0));
    let element = source.element();
    let (scalar, lanes) = wire_scalar(&Shaped::of(source.value), exchange.unsigned)
        .ok_or_else(|| op.error(format!("cannot move elements of type {element}")))?;
    let result_length = match Shaped::of(op.result(0)).element_count() {
        Some(length) => Size::Static(length),
        None => Size::Dynamic(op.operand(op.operands().len() - 1)),
    };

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
    let mut source = source.view(builder, wire_element, &[in_lanes(builder.product(&source.sizes))]);
    pin(&mut source);
    let count = in_lanes(result_length);
    let mut result = Primitive { exchange, scalar, source, count, root: exchange.root(op) }.insert(builder, channels);
    pin(&mut result);

    manifest.collectives.push(Collective {
        kind: exchange.kind,
        reducer: exchange.reducer,
        scalar,
        count: count.known().map(|count| count as u64),
        grouping: exchange.grouping,
        operand: exchange.describe_operand(op),
        location: source_position(op.location()).unwrap_or_default(),
    });
    op.replace_with(&[result.view(builder, element, &[result_length]).value]);
    Ok(links)
}
