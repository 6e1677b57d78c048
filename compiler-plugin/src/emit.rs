//! The second pass: placeholders to IREE's channel and collective ops.

mod channels;
mod combine;
mod divergence;
mod exchange;
mod host_calls;
mod layout;
mod order;
mod primitive;
mod vecmat;

use crate::{
    ir::{Builder, Op, Result},
    placeholder::Placeholder,
    stored_manifest,
};
use channels::Channels;

pub fn run(module: Op) -> Result {
    let Some(mut manifest) = stored_manifest::load(module)? else { return Ok(()) };
    let pinned = divergence::ranks_can_diverge(module, &manifest);
    if !pinned {
        combine::merge_small_exchanges(module, &manifest);
    }

    let mut channels = Channels::new(&manifest);
    let mut ordered = Vec::new();
    for (op, placeholder) in Placeholder::all_in(module) {
        let builder = Builder::before(op);
        match placeholder {
            Placeholder::ReplicaId => op.replace_with(&[channels.replica_id(builder)]),
            Placeholder::PartitionId => op.replace_with(&[channels.partition_id(builder)]),
            Placeholder::IsRoot { grouping } => op.replace_with(&[channels.is_root(builder, grouping, op.operand(0))]),
            Placeholder::HostRead { stream } => ordered.push(host_calls::read(op, stream, &mut manifest)),
            Placeholder::HostWrite { stream } => ordered.push(host_calls::write(op, stream, &mut manifest)),
            Placeholder::Exchange(it) => {
                ordered.extend(exchange::lower(op, &it, pinned, &mut channels, &mut manifest)?)
            }
        }
    }
    order::chain(module, &ordered);

    channels.declare(module)?;
    host_calls::declare(module, &manifest)?;
    let targets = device_targets(module);
    manifest.cpu_features = cpu_features(&targets);
    stored_manifest::store(module, &manifest);
    // The placeholders kept IREE from inlining into its entry wrappers, which its later passes count on.
    if !module.run_pipeline("inline,symbol-dce") {
        return Err(module.error("could not be inlined"));
    }
    vecmat::widen(module, &targets);
    Ok(())
}

/// The devices that the module is compiled for, as text.
fn device_targets(module: Op) -> String {
    let globals = module.blocks()[0].ops().into_iter().filter(|op| op.is("util.global"));
    let devices = globals.filter(|global| global.attribute("type").is_some_and(|it| it.to_string() == "!hal.device"));
    devices.filter_map(|device| device.attribute("initial_value")).map(|it| it.to_string()).collect()
}

/// The features of the CPU target, if there is just one.
fn cpu_features(targets: &str) -> Vec<String> {
    let lists: Vec<&str> =
        targets.split("cpu_features = \"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    let [list] = lists[..] else { return Vec::new() };
    list.split(',').filter_map(|feature| feature.strip_prefix('+')).map(Into::into).collect()
}
