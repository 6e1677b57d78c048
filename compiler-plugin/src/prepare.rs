//! The first collective pass: StableHLO communication ops to placeholders.
//!
//! All that concerns collectives alone is decided here, for both pipelines.

mod asynchronous;
mod collective;
mod combine;
mod divergence;
mod elements;
mod fold;
mod grid;
mod groups;
mod host_streams;
mod layout;
mod mesh_axes;
mod op_kind;
mod point_to_point;
mod ragged_all_to_all;
mod returns;
mod sharding;
mod sliced_sum;
mod tokens;
mod transposed_sum;
mod vhlo;

use crate::{
    dump,
    ir::{Builder, Module, Op, Result},
    placeholder::{Placeholder, RANKS_CAN_DIVERGE},
    settings::PROBE_ATTRIBUTE,
    stored_manifest,
};
use groups::Communication;
use manifest::{Manifest, Stored};

pub fn run(module: &mut Module) -> Result {
    if [PROBE_ATTRIBUTE, "vm.toplevel"].iter().any(|it| module.op().flag(it))
        || stored_manifest::is_present(module.op())
    {
        return Ok(());
    }
    vhlo::to_stablehlo(module)?;
    dump::stage(module.op(), "input.mlir", || module.op().text())?;
    returns::end_functions_properly(module.op());
    sharding::refuse_unpartitioned(module.op())?;
    asynchronous::make_synchronous(module.op())?;
    ragged_all_to_all::expand(module.op())?;
    // Inlining puts each send beside its recv, and dead functions must not constrain the grid.
    if module.op().walk().any(op_kind::communicates) {
        module.run("inline{default-pipeline=},symbol-dce")?;
    }
    transposed_sum::hoist(module.op());
    sliced_sum::scatter(module.op());
    let mut manifest = lower(module.op())?;
    if divergence::ranks_can_diverge(module.op(), &manifest) {
        module.op().set_flag(RANKS_CAN_DIVERGE);
    } else {
        combine::merge_small_exchanges(module.op(), &manifest);
    }
    module.sweep();
    sharding::record(module.op(), &mut manifest)?;
    stored_manifest::store(module.op(), &Stored::new(manifest));
    Ok(())
}

fn lower(module: Op) -> Result<Manifest> {
    let mut communications = Vec::new();
    for op in module.walk() {
        communications.extend(Communication::read(module, op)?);
    }
    let mut manifest = Manifest::new(grid::settle(module, &mut communications)?);

    let (transfers, collectives) = communications.iter().partition::<Vec<_>, _>(|it| it.pairs().is_some());
    point_to_point::lower(module, &transfers, &mut manifest)?;
    for communication in collectives {
        collective::lower(communication, &mut manifest)?;
    }
    host_streams::lower(module, &mut manifest)?;
    lower_ids(module);
    tokens::remove(module);
    Ok(manifest)
}

fn lower_ids(module: Op) {
    for (name, id) in
        [("stablehlo.replica_id", Placeholder::ReplicaId), ("stablehlo.partition_id", Placeholder::PartitionId)]
    {
        for op in module.find_all(name) {
            let builder = Builder::before(op);
            let scalar = id.insert(builder, &[], &[builder.parse_type("i32")]).result(0);
            let tensor = builder.op("tensor.from_elements", &[scalar]).value(builder.parse_type("tensor<i32>"));
            op.replace_with(&[elements::from_wire(builder, tensor, builder.parse_type("ui32"))]);
        }
    }
}
