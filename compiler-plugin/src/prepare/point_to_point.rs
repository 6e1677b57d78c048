//! Lowers `collective_permute`, and device-to-device `send` and `recv`, to `send_recv`.
//!
//! A channel's send waits for its receiver. Fusing a send with its recv into one exchange is what
//! keeps a ring from deadlocking, and lets channels be received in any order.

use super::{
    elements,
    groups::Communication,
    layout::{self, Layout},
    op_kind::{OpKind, communicates},
    tokens,
};
use crate::{
    ir::{Builder, Op, Result, Shaped, Value},
    placeholder::Exchange,
};
use manifest::{Grouping, Kind, Manifest, Strategy, native::Route};
use melior::ir::ValueLike;
use std::collections::HashMap;

pub fn lower<'c>(module: Op<'c>, transfers: &[&Communication<'c>], manifest: &mut Manifest) -> Result {
    if transfers.is_empty() {
        return Ok(());
    }
    let grouping = manifest.intern(&Grouping::EVERYONE);
    let exchange = |transfer: &Communication, sends, receives| {
        let across_partitions = transfer.grouping.strategy == Strategy::CrossPartition;
        let route = Route { across_partitions, pairs: transfer.pairs().unwrap_or_default(), sends, receives };
        Exchange { route: Some(route), ..Exchange::new(Kind::SendRecv, grouping) }
    };
    let of_kind = |kind| transfers.iter().copied().filter(move |transfer| transfer.kind == kind);

    let pairs = match_by_channel(of_kind(OpKind::Send).collect(), of_kind(OpKind::Recv))?;
    let apart: Vec<_> = pairs.iter().filter(|(send, recv)| meeting_point(send.op, recv.op).is_none()).collect();
    apart.iter().try_for_each(|(send, recv)| check_can_block(module, send, recv))?;

    for (send, recv) in &pairs {
        let payload = payload(send.op.operands());
        let types: Vec<Shaped> = payload_of(recv.op).into_iter().map(Shaped::of).collect();
        let transfer = |at, exchange: Exchange, tensors: &[Value<'c>]| -> Vec<Value<'c>> {
            let one = |(tensor, result): (&Value<'c>, _)| {
                layout::exchange(Builder::before(at), exchange.clone(), Layout::default(), *tensor, None, result)
            };
            tensors.iter().zip(&types).map(one).collect()
        };
        let mut received = match meeting_point(send.op, recv.op) {
            Some(at) => transfer(at, exchange(send, true, true), &payload),
            None => {
                transfer(send.op, exchange(send, true, false), &payload);
                let unused = types.iter().map(|tensor| unused_source(recv.op, tensor)).collect::<Result<Vec<_>>>()?;
                transfer(recv.op, exchange(recv, false, true), &unused)
            }
        };
        received.push(tokens::stand_in(Builder::before(recv.op)));
        send.op.replace_with(&[tokens::stand_in(Builder::before(send.op))]);
        recv.op.replace_with(&received);
    }

    for permute in of_kind(OpKind::Permute) {
        let (op, result) = (permute.op, Shaped::of(permute.op.result(0)));
        op.replace_with(&[layout::exchange(
            Builder::before(op),
            exchange(permute, true, true),
            Layout::default(),
            op.operand(0),
            None,
            &result,
        )]);
    }
    Ok(())
}

/// The operands of a send or the results of a recv, less the token that ends them.
fn payload(mut values: Vec<Value>) -> Vec<Value> {
    values.pop();
    values
}

fn payload_of(recv: Op) -> Vec<Value> {
    payload(recv.results())
}

/// Pairs each recv with a send on its channel: one in the same block first, then in program order.
fn match_by_channel<'a, 'c>(
    mut sends: Vec<&'a Communication<'c>>,
    recvs: impl Iterator<Item = &'a Communication<'c>>,
) -> Result<Vec<(&'a Communication<'c>, &'a Communication<'c>)>> {
    let (mut pairs, mut recvs) = (Vec::new(), recvs.collect::<Vec<_>>());
    for same_block_only in [true, false] {
        recvs.retain(|recv| {
            let matches = |send: &&Communication| {
                send.channel == recv.channel && (!same_block_only || send.op.block() == recv.op.block())
            };
            sends.iter().position(matches).map(|index| pairs.push((sends.remove(index), *recv))).is_none()
        });
    }
    for (unmatched, partner) in [(recvs, "send"), (sends, "recv")] {
        if let Some(lone) = unmatched.first() {
            return Err(lone.op.error(format!("has no matching {partner} on channel {}", lone.channel)));
        }
    }
    for (send, recv) in &pairs {
        let types = |values: Vec<Value<'c>>| values.iter().map(ValueLike::r#type).collect::<Vec<_>>();
        let sorted = |transfer: &Communication| transfer.pairs().into_iter().flatten().collect::<HashMap<_, _>>();
        if types(payload(send.op.operands())) != types(payload_of(recv.op)) {
            return Err(recv.op.error(format!("differs in type from the send on channel {}", recv.channel)));
        }
        if sorted(send) != sorted(recv) {
            return Err(recv
                .op
                .error(format!("differs in source_target_pairs from the send on channel {}", recv.channel)));
        }
    }
    Ok(pairs)
}

/// An op before which the data to send exists and the data received is not yet needed.
fn meeting_point<'c>(send: Op<'c>, recv: Op<'c>) -> Option<Op<'c>> {
    let block = recv.block();
    if send.block() != block {
        return None;
    }
    let is_ready_at_recv = |tensor: &Value<'c>| {
        send.definition_of(*tensor).is_none_or(|source| source.block() != block || source.is_before_in_block(recv))
    };
    if payload(send.operands()).iter().all(is_ready_at_recv) {
        return Some(recv);
    }
    let mut users = payload_of(recv).into_iter().flat_map(|tensor| recv.users_of(tensor));
    users.all(|user| user.within(block).is_some_and(|user| send.is_before_in_block(user))).then_some(send)
}

/// A send and a recv that cannot be fused each block until the other arrives, as in a pipeline.
/// That is safe if nobody waits in a circle and nothing else has to happen in between.
fn check_can_block<'c>(module: Op<'c>, send: &Communication<'c>, recv: &Communication<'c>) -> Result {
    let target_of: HashMap<usize, usize> = send.pairs().into_iter().flatten().collect();
    let downstream = |source: &usize| std::iter::successors(target_of.get(source), |id| target_of.get(id));
    let has_cycle = target_of.keys().any(|source| downstream(source).take(target_of.len()).any(|id| id == source));
    let enclosing_loop = |op: Op<'c>| op.ancestors().find(|outer| outer.is("stablehlo.while") || outer.is("func.func"));
    let in_order: Vec<Op> = module.walk().filter(|op| communicates(*op)).collect();
    let adjacent = in_order.windows(2).any(|ops| ops == [send.op, recv.op] || ops == [recv.op, send.op]);

    let obstacle = if has_cycle {
        "their source_target_pairs form a ring"
    } else if enclosing_loop(send.op) != enclosing_loop(recv.op) {
        "they are in different loops or functions"
    } else if !adjacent {
        "other communication comes between them"
    } else {
        return Ok(());
    };
    Err(recv.op.error(format!(
        "cannot be fused with the send on channel {}, and could deadlock because {obstacle}; \
         put both in one block, with the send's data not depending on this recv",
        recv.channel
    )))
}

fn unused_source<'c>(recv: Op<'c>, tensor: &Shaped<'c>) -> Result<Value<'c>> {
    if tensor.element_count().is_none() {
        return Err(recv.error("needs a static shape when it cannot be fused with its send"));
    }
    let builder = Builder::before(recv);
    let wire =
        builder.op("tensor.empty", &[]).value(tensor.with_element(elements::wire_element(builder, tensor)).to_type());
    Ok(elements::from_wire(builder, wire, tensor.element))
}
