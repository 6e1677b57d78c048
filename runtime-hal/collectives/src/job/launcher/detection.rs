//! Recognises a launcher from the environment.

use mpi_transport::{Family, Starter, nearest_starter};
use procfs::process::Process;
use std::{env, fs, process};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    OpenMpi,
    /// The `mpiexec` of MPICH and of Intel MPI.
    Hydra,
    /// Another that speaks PMI 1 or 2, such as `srun --mpi=pmi2`.
    Pmi,
    Pmix,
    /// `srun --mpi=none`.
    BareSlurm,
    /// None: we answer MPI's requests ourselves.
    Rendezvous,
}

impl Launcher {
    /// The libraries that can talk to it, the likeliest first.
    pub fn families(self) -> &'static [Family] {
        match self {
            Self::OpenMpi => &[Family::OpenMpi],
            Self::Hydra | Self::Rendezvous => &[Family::Mpich],
            Self::Pmi | Self::BareSlurm => &[Family::Mpich, Family::OpenMpi],
            Self::Pmix => &[Family::OpenMpi, Family::Mpich],
        }
    }

    /// Takes an outer launcher's variables out of the environment, where MPI would heed them before this one's.
    pub fn forget_outer_launchers(self) {
        let stale: &[&str] = match self {
            Self::OpenMpi | Self::Pmix => &["PMI_FD", "PMI_PORT", "PMI_RANK", "PMI_SIZE"],
            Self::Hydra | Self::Rendezvous => &["PMIX_NAMESPACE", "PMIX_RANK"],
            Self::Pmi | Self::BareSlurm => &[],
        };
        for variable in stale.iter().filter(|variable| env::var_os(variable).is_some()) {
            // SAFETY: MPI can be told in no other way, and changes the environment itself as it starts.
            unsafe { env::remove_var(variable) };
        }
    }

    /// Whether this process is the first that it started on this host, or may be.
    pub fn put_us_first_on_host(self) -> bool {
        let variable = match self {
            Self::OpenMpi => "OMPI_COMM_WORLD_LOCAL_RANK",
            Self::Hydra => "MPI_LOCALRANKID",
            Self::Pmi | Self::Pmix | Self::BareSlurm => "SLURM_LOCALID",
            Self::Rendezvous => return true,
        };
        number(variable).is_none_or(|place| place == 0)
    }

    /// The fewest processes that it can have started, if this one is `process`, with what says so.
    pub fn fewest_processes(self, process: usize) -> Option<(usize, &'static str)> {
        let on_host = number("MPI_LOCALNRANKS").filter(|_| self == Self::Hydra).map(|it| (it, "MPI_LOCALNRANKS"));
        on_host.max(Some((process + 1, "at least, by this one's number")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub launcher: Launcher,
    pub process: usize,
    /// With the variable that says so.
    pub processes: Option<(usize, &'static str)>,
}

/// How this process stands to the task that Slurm started.
#[derive(Clone, Copy, PartialEq)]
enum SlurmTask {
    /// This is the task, or its script ran this.
    Ours,
    /// The task is a shell on a terminal, whose peers run something else.
    Interactive,
    Unknown,
}

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.parse().ok()
}

/// What the environment says, whether or not the user wants it heeded.
pub fn detect() -> Option<Launch> {
    let task = number("SLURM_TASK_PID").map_or(SlurmTask::Unknown, slurm_task);
    let outer = variables_of_outer_launchers();
    interpret(|name| number(name).filter(|_| !outer.iter().any(|it| it == name)), task)
}

/// Those that the nearest launcher has only passed on, and that would be taken for its own.
fn variables_of_outer_launchers() -> Vec<String> {
    let Some((starter, started)) = nearest_starter() else { return Vec::new() };
    let step = ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(|name| env::var(name).unwrap_or_default()).join(".");
    let is_steps_pmix = env::var("PMIX_NAMESPACE").is_ok_and(|name| name == format!("slurm.pmix.{step}"));
    let prefixes: &[&str] = match starter {
        Starter::Mpich => &["OMPI_"],
        Starter::Slurm if is_steps_pmix => &["OMPI_", "MPI_LOCAL", "MV2_", "PMI_"],
        Starter::OpenMpi => &[],
        Starter::Slurm => &["OMPI_", "MPI_LOCAL", "MV2_"],
    };
    // One that has changed since is from a nearer launcher, which we do not know by its name.
    let given = Process::new(started as i32).and_then(|it| it.environ()).unwrap_or_default();
    let unchanged = given.into_iter().filter(|(name, value)| env::var_os(name).as_ref() == Some(value));
    let names = unchanged.filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))).collect()
}

/// `SLURM_PTY_PORT` cannot tell, since the tasks of an `srun` in that shell inherit it.
fn slurm_task(task: usize) -> SlurmTask {
    let status = fs::read_to_string(format!("/proc/{task}/stat")).unwrap_or_default();
    // Its controlling terminal is the fifth field after its name.
    match status.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(4)) {
        _ if task == process::id() as usize => SlurmTask::Ours,
        Some("0") => SlurmTask::Ours,
        Some(_) => SlurmTask::Interactive,
        None => SlurmTask::Unknown,
    }
}

const UNCOUNTED: [&str; 4] = ["PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE"];

/// An MPI's own launcher comes first, since it may run inside a Slurm job.
fn interpret(number: impl Fn(&str) -> Option<usize>, task: SlurmTask) -> Option<Launch> {
    let count = |name| Some((number(name)?, name));
    let launch = |launcher, process, processes| Some(Launch { launcher, process: number(process)?, processes });
    let counted = |launcher, process, processes| launch(launcher, process, Some(count(processes)?));
    let own = counted(Launcher::OpenMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
        .or_else(|| number("MPI_LOCALRANKID").and(counted(Launcher::Hydra, "PMI_RANK", "PMI_SIZE")))
        // With `-pmi-port`, a process learns the count only from MPI.
        .or_else(|| number("MPI_LOCALRANKID").and(launch(Launcher::Hydra, "PMI_ID", None)))
        .or_else(|| counted(Launcher::Pmi, "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"));
    if own.is_some() || (task == SlurmTask::Interactive && number("SLURM_PROCID") == Some(0)) {
        return own;
    }
    // Unlike SLURM_NTASKS, this one is not set in the batch script itself.
    const SLURM_TASKS: &str = "SLURM_STEP_NUM_TASKS";
    // Only a shell is a first task that has neither PMI nor a process.
    let is_task = |launch: &Launch| launch.process > 0 || task == SlurmTask::Ours;
    counted(Launcher::Pmi, "PMI_RANK", "PMI_SIZE")
        .or_else(|| launch(Launcher::Pmix, "PMIX_RANK", count(SLURM_TASKS)))
        // Cray's launchers, and any other that numbers its processes without counting them.
        .or_else(|| UNCOUNTED.into_iter().find_map(|process| launch(Launcher::Pmi, process, count(SLURM_TASKS))))
        .or_else(|| counted(Launcher::BareSlurm, "SLURM_PROCID", SLURM_TASKS).filter(is_task))
}

#[cfg(test)]
mod tests {
    use super::{Launcher::*, SlurmTask::*, *};

    #[test]
    fn the_innermost_launcher_counts_and_a_shell_is_none() {
        let first = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4";
        for (outer, inner, task, expected) in [
            ("SLURM_PROCID=0 SLURM_NTASKS=4", "", Ours, None),
            (first, "", Unknown, None),
            (first, "", Interactive, None),
            (first, "PMIX_RANK=0", Interactive, None),
            (first, "PMI_RANK=0 PMI_SIZE=4", Interactive, None),
            (first, "", Ours, Some((BareSlurm, 0, Some(4)))),
            ("SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4", "", Unknown, Some((BareSlurm, 3, Some(4)))),
            (first, "PMIX_RANK=0", Unknown, Some((Pmix, 0, Some(4)))),
            (first, "PMI_RANK=0 PMI_SIZE=4", Ours, Some((Pmi, 0, Some(4)))),
            (first, "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1", Interactive, Some((Hydra, 1, Some(2)))),
            (first, "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", Interactive, Some((OpenMpi, 1, Some(2)))),
            ("", "PMI_ID=1 MPI_LOCALRANKID=1", Unknown, Some((Hydra, 1, None))),
            ("", "PALS_RANKID=2", Unknown, Some((Pmi, 2, None))),
            ("", "PMIX_RANK=5", Unknown, Some((Pmix, 5, None))),
        ] {
            let variables = format!("{outer} {inner}");
            let number =
                |name: &str| variables.split(' ').find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
            let found = interpret(number, task).map(|it| (it.launcher, it.process, it.processes.map(|it| it.0)));
            assert_eq!(found, expected, "{variables}");
        }
    }
}
