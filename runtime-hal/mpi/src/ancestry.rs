//! The processes above this one, among which its launcher may be.

use std::{fs, iter, path::PathBuf};

/// Whose a program is that starts processes on a host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Starter {
    OpenMpi,
    Mpich,
    Slurm,
}

const MPI_LAUNCHERS: [(&str, Starter); 7] = [
    ("orterun", Starter::OpenMpi),
    ("orted", Starter::OpenMpi),
    ("prterun", Starter::OpenMpi),
    ("prte", Starter::OpenMpi),
    ("prted", Starter::OpenMpi),
    ("hydra_pmi_proxy", Starter::Mpich),
    ("mpiexec.gforker", Starter::Mpich),
];

/// The parent first.
pub fn ancestors() -> impl Iterator<Item = u32> {
    let parent_of = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    iter::successors(Some(std::os::unix::process::parent_id()), parent_of)
}

/// The process's program, if that is an MPI's launcher.
pub(crate) fn launcher_of(process: u32) -> Option<(PathBuf, Starter)> {
    let program = fs::read_link(format!("/proc/{process}/exe")).ok()?;
    MPI_LAUNCHERS.iter().find(|(name, _)| program.ends_with(name)).map(|(_, starter)| (program, *starter))
}

pub fn is_launcher(process: u32) -> bool {
    launcher_of(process).is_some()
}

/// With the process that it started, which is this one or an ancestor. `None` if none is known, as in a container.
pub fn nearest_starter() -> Option<(Starter, u32)> {
    // Slurm's is root's process, whose program we may not see.
    let is_slurm = |process| fs::read(format!("/proc/{process}/comm")).is_ok_and(|name| name == b"slurmstepd\n");
    let starter = |process| Some(if is_slurm(process) { Starter::Slurm } else { launcher_of(process)?.1 });
    let children = iter::once(std::process::id()).chain(ancestors());
    ancestors().zip(children).find_map(|(process, child)| Some((starter(process)?, child)))
}
