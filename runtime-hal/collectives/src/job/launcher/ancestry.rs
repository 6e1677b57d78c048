//! Tells a launched process from a child that has only inherited its variables.

use mpi_transport::{ancestors, is_launcher};
use std::{collections::BTreeSet, fs};

/// Those that differ between any two processes that launchers start.
const PREFIXES: [&str; 7] =
    ["OMPI_COMM_WORLD_", "PMI_", "PMIX_RANK", "PMIX_NAMESPACE", "SLURM_PROCID", "SLURM_STEP_ID", "PALS_RANKID"];

/// As the process was started with them.
fn launch_variables(process: &str) -> Option<BTreeSet<String>> {
    let all = fs::read(format!("/proc/{process}/environ")).ok()?;
    let is_of_launch = |entry: &&str| PREFIXES.iter().any(|prefix| entry.starts_with(prefix));
    Some(String::from_utf8_lossy(&all).split('\0').filter(is_of_launch).map(Into::into).collect())
}

/// Whether an ancestor with our place in the launch has MPI. One without it is a script that has left the place to us.
pub fn has_taken_our_place() -> bool {
    let ours = launch_variables("self");
    let has_our_place = |process: &u32| !is_launcher(*process) && launch_variables(&process.to_string()) == ours;
    let has_mpi = |process| {
        let mappings = fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
        String::from_utf8_lossy(&mappings)
            .lines()
            .filter_map(|it| it.rsplit_once('/'))
            .any(|it| it.1.starts_with("libmpi"))
    };
    ours.as_ref().is_some_and(|ours| !ours.is_empty()) && ancestors().take_while(has_our_place).any(has_mpi)
}
