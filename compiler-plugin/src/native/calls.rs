//! What the runtime does for the code: kernels, libraries' functions, collectives and host streams.

use super::values::{Described, Parts, pack};
use crate::{
    ir::{Op, Shaped},
    legalize,
    placeholder::{Exchange, Join, Placeholder, wire_scalar},
};
use codegen::{Builder, Element, Type, Value};
use manifest::{
    ElementType, Kernel, KernelCall, Manifest, MathFunction, TensorType,
    native::{Transfer, Work},
};
use melior::ir::ValueLike;

fn call(builder: &mut Builder, work: Work, operands: &[Parts], results: &[Described]) -> Vec<Parts> {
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

pub fn complex_function(builder: &mut Builder, function: MathFunction, operands: &[Parts]) -> Option<Parts> {
    let part = operands.iter().flatten().map(|it| builder[*it].clone()).max_by_key(|it| it.shape.len())?;
    let operands =
        Vec::from_iter(operands.iter().map(|parts| parts.iter().map(|it| builder.spread(*it, &part.shape)).collect()));
    let [real, complex] = match part.element {
        Element::F32 => [ElementType::F32, ElementType::Complex64],
        _ => [ElementType::F64, ElementType::Complex128],
    };
    let is_complex = function != MathFunction::Abs;
    let described = KernelCall {
        kernel: Kernel::Math(function),
        operands: vec![TensorType::new(complex, &part.shape); operands.len()],
        results: vec![TensorType::new(if is_complex { complex } else { real }, &part.shape)],
        batch_axes: Some(part.shape.len()),
        shared_operand: None,
    };
    call(builder, Work::Kernel(described), &operands, &[Described { part, is_complex }]).pop()
}

pub fn placeholder(
    builder: &mut Builder,
    op: Op,
    operands: &[Parts],
    results: &[Described],
    manifest: &Manifest,
) -> Option<Vec<Parts>> {
    let work = match Placeholder::of(op)? {
        Placeholder::Exchange(it) => return Some(vec![exchange(builder, op, it, operands, &results[0], manifest)?]),
        Placeholder::ReplicaId => Work::ReplicaId,
        Placeholder::PartitionId => Work::PartitionId,
        Placeholder::IsRoot { grouping } => Work::IsRoot { grouping },
        Placeholder::HostRead { stream } => Work::Read { stream },
        Placeholder::HostWrite { stream } => Work::Write { stream },
    };
    Some(call(builder, work, operands, results))
}

/// A channel splits and joins only along the leading axis.
fn exchange(
    builder: &mut Builder,
    op: Op,
    it: Exchange,
    operands: &[Parts],
    result: &Described,
    manifest: &Manifest,
) -> Option<Parts> {
    let (mut sent, wanted, grouping) = (pack(builder, &operands[0]), result.packed(), &manifest.groupings[it.grouping]);
    let members = || grouping.group_size(manifest.grid).filter(|_| grouping.covers(manifest.grid));
    if wanted.count() == 0 {
        let nothing = builder.undefined(wanted);
        return Some(result.unpack(builder, nothing));
    }
    if let Some(axis) = it.split_axis {
        let (shape, members) = (builder[sent].shape.clone(), members()?);
        let cut =
            builder.reshape(sent, &[&shape[..axis], &[members, shape[axis] / members], &shape[axis + 1..]].concat());
        sent = builder
            .transpose(cut, &Vec::from_iter([axis].into_iter().chain((0..=shape.len()).filter(|it| *it != axis))));
    }
    let (mut received, mut order) = (wanted.shape.to_vec(), Vec::from_iter(0..wanted.shape.len()));
    if let Some(Join::Concatenate(axis)) = it.join {
        received[axis] /= members()?;
        received.insert(0, members()?);
        order = (1..=axis).chain([0]).chain(axis + 1..received.len()).collect();
    }
    let (scalar, received) =
        (wire_scalar(&Shaped::of(op.operand(0)), it.unsigned)?.0, Type::new(wanted.element, &received));
    let (counts, operand) = ([builder[sent].count(), received.count()], op.operand(0).r#type().to_string());
    let transfer = Transfer {
        kind: it.kind,
        grouping: it.grouping,
        reducer: it.reducer,
        scalar,
        counts,
        route: it.route,
        operand,
    };
    let operands: Vec<Value> = [sent].into_iter().chain(operands.get(1).map(|root| root[0])).collect();
    let parts = builder.call(Work::Exchange(transfer), &operands, &[received])[0];
    let joined = builder.transpose(parts, &order);
    let whole = builder.reshape(joined, &wanted.shape);
    Some(result.unpack(builder, whole))
}
