//! One HAL collective on flat tensors, as a `flow` op or, where `flow` falls short, a `stream` op.
//!
//! `flow` is preferred because its ops share a command buffer with the work around them. It has
//! no broadcast or reduce, and takes its element count from the static type.

use super::channels::Channels;
use crate::{
    ir::{Builder, Size, SizedTensor, Value, tensor_type},
    placeholder::Exchange,
};
use manifest::{Kind, Scalar};
use melior::ir::ValueLike;

pub struct Primitive<'a, 'c> {
    pub exchange: &'a Exchange,
    pub scalar: Scalar,
    pub source: SizedTensor<'c>,
    /// The length of the result, which is HAL's element count for every kind.
    pub count: Size<'c>,
    pub root: Option<Value<'c>>,
}

impl<'c> Primitive<'_, 'c> {
    pub fn insert(&self, builder: Builder<'c>, channels: &mut Channels) -> SizedTensor<'c> {
        let is_static = self.count.known().and(self.source.sizes[0].known()).is_some();
        let value = if is_static && self.root.is_none() {
            self.as_flow(builder, channels)
        } else {
            self.as_stream(builder, channels)
        };
        SizedTensor { value, sizes: vec![self.count] }
    }

    fn as_flow(&self, builder: Builder<'c>, channels: &mut Channels) -> Value<'c> {
        // IREE would make a `tensor.empty` one constant, and copy that before every collective.
        let target = builder.op("flow.tensor.alloca", &[]).value(tensor_type(self.source.element(), &[self.count]));
        let mut operands = vec![target, self.source.value, channels.flow_channel(builder, self.exchange.grouping)];
        operands.extend(self.exchange.route.iter().flat_map(|route| channels.peers(builder, route)));
        let mut op = (builder.op(&format!("flow.collective.{}", self.exchange.kind), &operands))
            .attr("element_type", format!("{} : i32", self.scalar as u8))
            .attr("tied_operands", "[0 : index]");
        if let Some(reducer) = self.exchange.reducer {
            op = op.attr("reduction_op", format!("{} : i32", reducer as u8));
        }
        op.value(target.r#type())
    }

    fn as_stream(&self, builder: Builder<'c>, channels: &mut Channels) -> Value<'c> {
        let Exchange { kind, grouping, reducer, .. } = *self.exchange;
        let (buffer, resource) = (builder.parse_type("!hal.buffer"), builder.parse_type("!stream.resource<external>"));
        let bytes = |length| builder.index(builder.product(&[length, Size::Static(self.scalar.bytes())]));
        let (zero, source_bytes, target_bytes) =
            (builder.constant(0, "index"), bytes(self.source.sizes[0]), bytes(self.count));

        let (source_type, source_sizes) = (self.source.value.r#type(), self.source.dynamic_sizes());
        let export = builder.op("hal.tensor.export", &[&[self.source.value], &source_sizes[..]].concat());
        let exported = export.attr("source_encoding", source_type).value(buffer);
        let import = builder.op("stream.tensor.import", &[&[exported], &source_sizes[..], &[source_bytes]].concat());
        let source = import.attr("result_encoding", source_type).value(resource);

        // A rank that gets nothing keeps the zeros that it starts with.
        let is_member = channels.is_member(builder, grouping);
        let target = if kind == Kind::Reduce || is_member.is_some() {
            builder.op("stream.async.splat", &[builder.constant(0, "i8"), target_bytes]).value(resource)
        } else {
            builder.op("stream.async.alloca", &[target_bytes]).value(resource)
        };
        let count = builder.index(self.count);
        let count = is_member.map_or(count, |is_member| builder.select(is_member, count, zero));

        let mut operands = vec![target, target_bytes, zero, target_bytes, target_bytes];
        operands.extend([
            source,
            source_bytes,
            zero,
            source_bytes,
            source_bytes,
            count,
            channels.stream_channel(builder, grouping),
        ]);
        operands.extend(self.root.map(|root| channels.checked_root(builder, grouping, root)));
        operands.extend(self.exchange.route.as_ref().map(|route| pack_peers(builder, channels.peers(builder, route))));
        let with_reducer = reducer.map(|reducer| format!(" with {reducer}")).unwrap_or_default();
        let operation = format!("#stream.collective<{kind}{with_reducer} : {}>", self.scalar);
        let result = builder.op("stream.async.collective", &operands).attr("op", operation).value(resource);

        let (result_type, result_sizes) =
            (tensor_type(self.source.element(), &[self.count]), Size::dynamic_values(&[self.count]));
        let export = builder.op("stream.tensor.export", &[&[result], &result_sizes[..], &[target_bytes]].concat());
        let exported = export.attr("source_encoding", result_type).value(buffer);
        let import = builder.op("hal.tensor.import", &[]).segments(&[&[exported], &result_sizes, &[], &[]]);
        import.attr("target_encoding", result_type).value(result_type)
    }
}

/// HAL's `send_recv` parameter: the target in the low 16 bits, the source in the high.
fn pack_peers<'c>(builder: Builder<'c>, peers: [Value<'c>; 2]) -> Value<'c> {
    let [target, source] = peers.map(|peer| builder.index_cast(peer, "i32"));
    let low = builder.binary("arith.andi", target, builder.constant(0xffff, "i32"));
    builder.binary("arith.ori", low, builder.binary("arith.shli", source, builder.constant(16, "i32")))
}
