//! The processes above this one, among which its launcher may be.

use std::{fs, iter, path::PathBuf};

/// The programs that start an MPI's processes on a host.
const LAUNCHERS: [&str; 7] = ["orterun", "orted", "prterun", "prte", "prted", "hydra_pmi_proxy", "mpiexec.gforker"];

/// The parent first.
pub fn ancestors() -> impl Iterator<Item = u32> {
    let parent_of = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    iter::successors(Some(std::os::unix::process::parent_id()), parent_of)
}

/// The process's program, if that is a launcher.
pub(crate) fn launcher_of(process: u32) -> Option<PathBuf> {
    let program = fs::read_link(format!("/proc/{process}/exe")).ok()?;
    LAUNCHERS.iter().any(|name| program.ends_with(name)).then_some(program)
}

pub fn is_launcher(process: u32) -> bool {
    launcher_of(process).is_some()
}
