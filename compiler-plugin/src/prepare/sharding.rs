//! Shardings: refuses programs that are still global, and records those that the importer wrote.

use crate::ir::{Op, Result, Shaped, Value};
use manifest::{FunctionShardings, IMPORT_VERSION_KEY, Manifest, Sharding};
use melior::ir::attribute::{DictionaryAttribute, StringAttribute};

/// On an argument or result: a [`Sharding`] as JSON.
const SHARDING: &str = "collectives.sharding";
/// Of imported modules.
const NEWEST_FORMAT: i64 = 1;

const PARTITIONER_CALLS: [&str; 3] = ["SPMDFullToShardShape", "SPMDShardToFullShape", "xla.sdy."];

/// A program that XLA has yet to partition would compile, and then quietly compute something else.
pub fn refuse_unpartitioned(module: Op) -> Result {
    if let Some(version) = module.integer(IMPORT_VERSION_KEY).filter(|version| *version > NEWEST_FORMAT) {
        return Err(module.error(format!("was imported in format {version}; upgrade iree-collectives")));
    }
    let several_partitions = module.integer("mhlo.num_partitions").is_some_and(|count| count > 1);
    let is_global = |op: &Op| {
        let target = op.call_target().unwrap_or_default();
        let splits = |sharding: &str| several_partitions || sharding.contains("devices=");
        let port_is_sharded = |port: DictionaryAttribute| {
            port.element_by_name("sdy.sharding").is_some()
                || port.element_by_name("mhlo.sharding").is_some_and(|s| splits(&s.to_string()))
        };
        op.name().starts_with("sdy.")
            || target == "Sharding"
            || PARTITIONER_CALLS.iter().any(|prefix| target.starts_with(prefix))
            || op.attribute("mhlo.spmd_parameters_shardings").is_some()
            || op.attribute("mhlo.spmd_output_sharding").is_some()
            || ["arg_attrs", "res_attrs"].iter().flat_map(|list| op.port_attributes(list)).any(port_is_sharded)
    };
    match module.walk().find(is_global) {
        Some(op) => Err(op.error("carries JAX or XLA shardings; run iree-collectives-import on this program first")),
        None => Ok(()),
    }
}

pub fn record<'c>(module: Op<'c>, manifest: &mut Manifest) -> Result {
    let ranks = manifest.grid.fixed().map_or(0, |grid| grid.replicas * grid.partitions);
    for function in module.find_all("func.func").into_iter().filter(|function| function.is_public()) {
        let (Some(body), Some(returned)) = (function.blocks().first().copied(), function.find_all("func.return").pop())
        else {
            continue;
        };
        let read = |list, values: Vec<Value<'c>>| -> Result<Vec<Option<Sharding>>> {
            let parse = |(port, value): (DictionaryAttribute, _)| {
                let Some(attribute) = port.element_by_name(SHARDING) else { return Ok(None) };
                let text = StringAttribute::try_from(attribute).map_or("", |text| text.value());
                let fits = |it: &Sharding| Shaped::try_of(value).is_some_and(|shard| it.fits(shard.shape.len(), ranks));
                let sharding = serde_json::from_str(text).ok().filter(fits);
                sharding
                    .map(Some)
                    .ok_or_else(|| function.error(format!("has a {SHARDING} that does not fit: {attribute}")))
            };
            function.port_attributes(list).into_iter().zip(values).map(parse).collect()
        };
        let shardings = FunctionShardings {
            arguments: read("arg_attrs", body.arguments())?,
            results: read("res_attrs", returned.operands())?,
        };
        if shardings.arguments.iter().chain(&shardings.results).any(Option::is_some) {
            manifest.shardings.insert(function.string("sym_name").unwrap_or_default().into(), shardings);
        }
    }
    Ok(())
}
