//! `--describe`: what a module says about itself.

use anyhow::Result;
use hal::{Direction, Manifest, Module, Port};
use std::{
    io::{self, Write},
    path::Path,
};

pub fn print(path: &Path) -> Result<()> {
    let (module, mut out) = (Module::open(path)?, io::stdout().lock());
    match module.manifest() {
        Some(manifest) => write_grid(manifest, &mut out)?,
        None => writeln!(out, "ranks: not stated; the module was compiled without the iree-collectives plugin")?,
    }
    for function in module.functions() {
        writeln!(out, "function {}", function.name)?;
        for (role, ports) in [("argument", &function.arguments), ("result", &function.results)] {
            for (index, port) in ports.iter().enumerate() {
                let donated = if port.is_donated { ", donated" } else { "" };
                let name = port.name.as_ref().map(|name| format!(", named {name}")).filter(|it| it != ", named ");
                let [sharding, name] = [sharding(port), name].map(Option::unwrap_or_default);
                writeln!(out, "  {role} {index}: {}{sharding}{donated}{name}", port.tensor)?;
            }
        }
    }
    if let Some(manifest) = module.manifest() {
        write_groups(manifest, &mut out)?;
        let features = Some(manifest.cpu_features.join(" ")).filter(|features| !features.is_empty());
        writeln!(out, "CPU features: {}", features.as_deref().unwrap_or("none beyond the architecture's"))?;
    }
    match module.fallback_reason() {
        Some(reason) => writeln!(out, "pipeline: IREE's, because {reason}")?,
        None if module.is_native() => writeln!(out, "pipeline: native")?,
        None => writeln!(out, "pipeline: IREE's")?,
    }
    let kernels = Vec::from_iter(module.kernels());
    if !kernels.is_empty() {
        writeln!(out, "kernels: {}", kernels.join(", "))?;
    }
    for stream in module.streams() {
        writeln!(
            out,
            "stream {} ({}): {}",
            stream.name,
            if stream.direction == Direction::In { "in" } else { "out" },
            stream.tensor
        )?;
    }
    Ok(())
}

fn write_grid(Manifest { grid, .. }: &Manifest, out: &mut impl Write) -> io::Result<()> {
    match grid.fixed() {
        Some(fixed) => writeln!(
            out,
            "ranks: {} (replicas: {}, partitions: {})",
            grid.fewest_ranks(),
            fixed.replicas,
            fixed.partitions
        ),
        None => writeln!(out, "ranks: {grid}"),
    }
}

fn sharding(port: &Port) -> Option<String> {
    let sharding = port.sharding.as_ref()?;
    Some(format!(
        ", a shard of {:?} cut into {:?} tiles",
        sharding.global_shape(&port.tensor.static_shape()?),
        sharding.tiles
    ))
}

fn write_groups(manifest: &Manifest, out: &mut impl Write) -> io::Result<()> {
    for (index, grouping) in manifest.groupings.iter().enumerate() {
        match manifest.grid.fixed() {
            Some(grid) => writeln!(out, "groups {:?}", grouping.expand(grid))?,
            None if grouping.groups.is_empty() => writeln!(out, "groups of every id ({:?})", grouping.strategy)?,
            None => writeln!(out, "groups {:?} ({:?})", grouping.groups, grouping.strategy)?,
        }
        for collective in manifest.collectives.iter().filter(|collective| collective.grouping == index) {
            let reducer = collective.reducer.map(|reducer| format!(" ({reducer})")).unwrap_or_default();
            let place = if collective.location.is_empty() { "" } else { " at " };
            writeln!(out, "  {}{reducer} of {}{place}{}", collective.kind, collective.operand, collective.location)?;
        }
    }
    Ok(())
}
