//! What the runtime does for the code: kernels, libraries' functions, collectives and host streams.

use super::values::{Described, Parts, pack};
use crate::{
    ir::{Op, Shaped},
    legalize,
    placeholder::{Exchange, Placeholder, wire_scalar},
};
use codegen::Builder;
use manifest::{
    TensorType,
    native::{Transfer, Work},
};
use melior::ir::ValueLike;

pub fn call(builder: &mut Builder, work: Work, operands: &[Parts], results: &[Described]) -> Vec<Parts> {
    let operands = Vec::from_iter(operands.iter().map(|parts| pack(builder, parts)));
    let packed = builder.call(work, &operands, &Vec::from_iter(results.iter().map(Described::packed)));
    results.iter().zip(packed).map(|(result, packed)| result.unpack(builder, packed)).collect()
}

pub fn kernel(builder: &mut Builder, op: Op, operands: &[Parts], results: &[Described]) -> Option<Vec<Parts>> {
    let mut described = legalize::kernel_call_of(op)?;
    let shapes = operands.iter().map(|parts| &builder[parts[0]].shape).chain(results.iter().map(|it| &it.part.shape));
    for (tensor, shape) in described.operands.iter_mut().chain(&mut described.results).zip(shapes) {
        *tensor = TensorType::new(tensor.element, shape);
    }
    Some(if results.is_empty() { Vec::new() } else { call(builder, Work::Kernel(described), operands, results) })
}

/// The JAX backend marks the calls that it will bind to a function.
pub fn foreign(builder: &mut Builder, op: Op, operands: &[Parts], results: &[Described]) -> Option<Vec<Parts>> {
    let work = Work::Foreign {
        call: op.integer("collectives.foreign_call")? as usize,
        name: op.call_target()?.into(),
        aliases: op.list("collectives.aliases")?.as_chunks().0.to_vec(),
        has_effects: op.flag("has_side_effect"),
    };
    Some(call(builder, work, operands, results))
}

pub fn placeholder(builder: &mut Builder, op: Op, operands: &[Parts], results: &[Described]) -> Option<Vec<Parts>> {
    let work = match Placeholder::of(op)? {
        Placeholder::Exchange(it) => return exchange(builder, op, transfer(op, it)?, operands, &results[0]),
        Placeholder::ReplicaId => Work::ReplicaId,
        Placeholder::PartitionId => Work::PartitionId,
        Placeholder::GroupSize { .. } => return None,
        Placeholder::IsRoot { grouping } => Work::IsRoot { grouping },
        Placeholder::HostRead { stream } => Work::Read { stream },
        Placeholder::HostWrite { stream } => Work::Write { stream },
    };
    Some(call(builder, work, operands, results))
}

/// The placeholder's result is flat. The call's has the axes that its users see, so that it can be cut along those.
fn exchange(
    builder: &mut Builder,
    op: Op,
    transfer: Transfer,
    operands: &[Parts],
    flat: &Described,
) -> Option<Vec<Parts>> {
    let shaped = op.only_user().filter(|user| user.is("flow.tensor.reshape"));
    let shaped = shaped.and_then(|user| Described::parse(&user.result(0).r#type().to_string(), &[]));
    let parts = call(builder, Work::Exchange(transfer), operands, &[shaped.unwrap_or_else(|| flat.clone())]).pop()?;
    Some(vec![parts.into_iter().map(|part| builder.reshape(part, &flat.part.shape)).collect()])
}

fn transfer(op: Op, exchange: Exchange) -> Option<Transfer> {
    let (sent, received) = (Shaped::of(op.operand(0)), Shaped::of(op.result(0)));
    let (scalar, lanes) = wire_scalar(&sent, exchange.unsigned)?;
    let (counts, operand) =
        ([sent.element_count()? * lanes, received.element_count()? * lanes], exchange.describe_operand(op));
    let Exchange { kind, grouping, reducer, route, .. } = exchange;
    Some(Transfer { kind, grouping, reducer, scalar, counts, route, operand, is_conditional: false })
}
