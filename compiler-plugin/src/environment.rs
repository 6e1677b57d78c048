//! The variables that the compiler reads (docs/settings.md).

use crate::ir::{Op, Result};
use codegen::{Overlap, TileSize};
use std::{env, path::PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum Pipeline {
    /// Native code where that can be made.
    Auto,
    Native,
    Iree,
}

pub fn pipeline(module: Op) -> Result<Pipeline> {
    let choices = [("auto", Pipeline::Auto), ("native", Pipeline::Native), ("iree", Pipeline::Iree)];
    choice(module, "IREE_COLLECTIVES_CODEGEN", &choices)
}

pub fn verifies_each_pass(module: Op) -> Result<bool> {
    choice(module, "IREE_COLLECTIVES_VERIFY", &[("0", false), ("1", true)])
}

pub fn times_loops(module: Op) -> Result<bool> {
    choice(module, "IREE_COLLECTIVES_TIME_LOOPS", &[("0", false), ("1", true)])
}

pub fn tile_size(module: Op) -> Result<TileSize> {
    use TileSize::*;
    let choices = [("auto", ByCost), ("none", Whole), ("1", AtMost(1)), ("3", AtMost(3)), ("16", AtMost(16))];
    choice(module, "IREE_COLLECTIVES_TILES", &choices)
}

/// Overlap that is off is a matter for the runtime, so that it changes no bit.
pub fn overlap(module: Op) -> Result<Overlap> {
    let is_forced = choice(module, "IREE_COLLECTIVES_OVERLAP", &[("auto", false), ("off", false), ("always", true)])?;
    let by_hosts = choice(module, "IREE_COLLECTIVES_ONE_HOST", &[("0", Overlap::Large), ("1", Overlap::Nothing)])?;
    Ok(if is_forced { Overlap::All } else { by_hosts })
}

pub fn dump_folder() -> Option<PathBuf> {
    env::var_os("IREE_COLLECTIVES_DUMP").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// The first is the default.
fn choice<T: Copy>(module: Op, variable: &str, choices: &[(&str, T)]) -> Result<T> {
    let given = env::var_os(variable).unwrap_or_default();
    let chosen = choices.iter().find(|(name, _)| given.is_empty() || given == *name).map(|(_, value)| *value);
    chosen.ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|(name, _)| *name));
        let (last, others) = names.split_last().expect("there are choices");
        module.error(format!(
            "cannot be compiled: {variable} is '{}', expected {} or {last}",
            given.display(),
            others.join(", ")
        ))
    })
}
