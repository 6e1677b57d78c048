//! The second collective pass: placeholders to IREE's channel and collective ops.

mod channels;
mod exchange;
mod host_calls;
mod order;
mod primitive;

use crate::{
    ir::{Builder, Module, Result},
    placeholder::{Placeholder, RANKS_CAN_DIVERGE},
    stored_manifest,
    targets::Targets,
};
use channels::Channels;

pub fn run(module: &mut Module) -> Result {
    let module = module.op();
    let Some(mut stored) = stored_manifest::load(module)? else { return Ok(()) };
    Targets::require(module)?;
    let manifest = &mut stored.manifest;
    let pinned = module.flag(RANKS_CAN_DIVERGE);

    let mut channels = Channels::new(manifest);
    let mut ordered = Vec::new();
    for (op, placeholder) in Placeholder::all_in(module) {
        let builder = Builder::before(op);
        match placeholder {
            Placeholder::ReplicaId => op.replace_with(&[channels.replica_id(builder)]),
            Placeholder::PartitionId => op.replace_with(&[channels.partition_id(builder)]),
            Placeholder::GroupSize { grouping } => {
                op.replace_with(&[builder.index(channels.group_size(builder, grouping))])
            }
            Placeholder::IsRoot { grouping } => op.replace_with(&[channels.is_root(builder, grouping, op.operand(0))]),
            Placeholder::HostRead { stream } => ordered.push(host_calls::read(op, stream, manifest)),
            Placeholder::HostWrite { stream } => ordered.push(host_calls::write(op, stream, manifest)),
            Placeholder::Exchange(it) => ordered.extend(exchange::lower(op, &it, pinned, &mut channels, manifest)?),
        }
    }
    order::chain(module, &ordered);

    channels.declare(module)?;
    host_calls::declare(module, manifest)?;
    stored_manifest::store(module, &stored);
    Ok(())
}
