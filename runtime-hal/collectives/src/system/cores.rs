//! Limits on a process's cores that only its environment states.

use mpi_transport::{Starter, nearest_starter};
use std::{env, num::NonZeroUsize};

/// As XLA does, this passes over a value that is no count.
fn count(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.trim().parse::<NonZeroUsize>().ok().map(usize::from)
}

/// The fewer of what XLA would take and what Slurm has given, which need not have bound the process to them.
pub fn stated_limit() -> Option<usize> {
    count("PJRT_NPROC").or_else(|| count("NPROC")).into_iter().chain(given_by_slurm()).min()
}

fn given_by_slurm() -> Option<usize> {
    let (on_node, for_task) = (count("SLURM_CPUS_ON_NODE"), count("SLURM_CPUS_PER_TASK"));
    let is_task = env::var_os("SLURM_STEP_NUM_TASKS").is_some();
    // A batch script is no task, and has all of its node's share.
    let given = if is_task { for_task.or(on_node) } else { on_node.or(for_task) };
    // Under an MPI's launcher the variables describe its daemon, and it binds the processes itself.
    given.filter(|_| matches!(nearest_starter(), None | Some((Starter::Slurm, _))))
}
