//! Starts the MPI that suits this process's launcher, if it has one.

mod ancestry;
mod detection;
mod pmi;
mod start_wait;

pub use pmi::Rendezvous;

use crate::{
    model::{BackendChoice, Error, Failure, JobOptions, Rank, Result, Setting, name_each},
    mpi::{self, Transport},
    system::Generation,
};
use detection::{Launch, Launcher};
use mpi_transport::{Family, LIBRARY_VARIABLE};
use start_wait::StartWait;
use std::{
    env,
    sync::{Arc, OnceLock},
};

/// Set once the processes have met through a rendezvous, which may be gone when a later job starts.
static MET: OnceLock<(Generation, Launch)> = OnceLock::new();

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn ignores_launchers() -> Result<bool> {
    Ok(Setting("LAUNCHER").choose(&["auto", "none"])? == "none")
}

/// A child of a launched process inherits the launcher's variables, but not its place in the job.
fn detect() -> Option<Launch> {
    match MET.get() {
        Some((generation, launch)) => (!generation.is_inherited()).then_some(*launch),
        None => detection::detect().filter(|launch| !ancestry::has_taken_our_place(launch.launcher)),
    }
}

/// This process's number according to its launcher, if it has one. This does not start MPI.
pub fn launched_process() -> Option<usize> {
    detect().filter(|_| !matches!(ignores_launchers(), Ok(true))).map(|launch| launch.process)
}

pub fn is_unsupervised() -> bool {
    MET.get().is_some()
}

/// `None` for a process alone. `leave` is as for [`Transport::open`].
pub fn open_transport(
    options: JobOptions,
    rendezvous: Option<Arc<dyn Rendezvous>>,
    leave: fn(),
) -> Result<Option<Transport>> {
    let launch = detect();
    let Some(rendezvous) = rendezvous.filter(|_| matches!(ignores_launchers(), Ok(false))) else {
        let is_child = launch.is_none() && (MET.get().is_some() || detection::detect().is_some());
        return if is_child { Ok(None) } else { open_as(launch, options, leave) };
    };
    let (name, process, processes) = (rendezvous.name(), rendezvous.process(), rendezvous.processes());
    if launch.is_none_or(|it| it.launcher == Launcher::BareSlurm || it.processes.is_some_and(|it| it.0 == 1)) {
        let launch = Launch { launcher: Launcher::Rendezvous, process, processes: Some((processes, name)) };
        let _server = pmi::Server::start(rendezvous, options.timeout.limit())?;
        let transport = open_as(Some(launch), options, leave).map_err(|error| {
            Error::System(format!("{name} has {processes} processes, which only MPICH or Intel MPI can join: {error}"))
        })?;
        MET.get_or_init(|| (Generation::current(), launch));
        return Ok(transport);
    }
    let transport = open_as(launch, options, leave)?;
    match transport.as_ref().map_or((0, 1), |it| (it.process, it.processes)) {
        seen if seen == (process, processes) => Ok(transport),
        (seen, count) => Err(Error::System(format!(
            "this is process {process} of {processes} for {name}, but {seen} of {count} for its launcher; \
             give {name} the launcher's numbers"
        ))),
    }
}

fn open_as(launch: Option<Launch>, options: JobOptions, leave: fn()) -> Result<Option<Transport>> {
    let (launcher, process, processes) =
        launch.map_or((None, 0, None), |Launch { launcher, process, processes }| (Some(launcher), process, processes));
    // Without MPI the processes cannot agree on who speaks. One host may lack a library that the others have.
    let is_reporter = launcher.is_none_or(Launcher::put_us_first_on_host);
    let failure = |message| Error::from(Failure { message, is_reporter });
    let has_peers = launcher.is_some() && processes.is_none_or(|(count, _)| count > 1);
    let is_alone = ignores_launchers().map_err(|error| failure(error.to_string()))? || !has_peers;
    match (is_alone, options.backend) {
        (true, BackendChoice::Mpi) if has_peers => {
            return Err(failure(
                "the mpi backend would join the launcher's job, but IREE_COLLECTIVES_LAUNCHER is none".into(),
            ));
        }
        (true, BackendChoice::Mpi) | (false, _) => {}
        (true, _) => return Ok(None),
    }
    // A library that reaches srun by itself has to be named.
    if has_peers && launcher == Some(Launcher::BareSlurm) && !is_set(LIBRARY_VARIABLE) && !is_set("I_MPI_PMI_LIBRARY") {
        return Err(failure(
            "srun started these tasks without PMI, so they cannot reach each other; give it --mpi=pmix or --mpi=pmi2, \
             or set IREE_COLLECTIVES_LAUNCHER=none for each to run alone"
                .into(),
        ));
    }

    launcher.inspect(|launcher| launcher.forget_outer_launchers());
    let absent = name_others(process, processes.map_or(0, |(count, _)| count));
    let (mut wait, mut gave_up) = (StartWait::new(options.timeout.limit(), process, absent, is_reporter), false);
    let families = launcher.map_or(&[Family::OpenMpi, Family::Mpich][..], Launcher::families);
    let opened = Transport::open(families, || wait.check().inspect_err(|_| gave_up = true), leave);
    let transport = opened.map_err(|error| if gave_up { error } else { failure(error.to_string()) })?;
    // Some launchers say only that there are at least so many.
    let outnumbered = launcher.and_then(|it| it.fewest_processes(process)).filter(|it| it.0 > transport.processes);
    match processes.filter(|(count, _)| *count != transport.processes).or(outnumbered) {
        Some(_) if launcher == Some(Launcher::Rendezvous) => Err(failure(format!(
            "{} sees {} of them, since it is of another kind or was started before they met; `pip install mpich`, and \
             import mpi4py only afterwards",
            mpi::library()?,
            transport.processes
        ))),
        Some((count, variable)) => Err(failure(format!(
            "the launcher started {count} processes ({variable}), but MPI sees {}: the launcher belongs to a different MPI \
             than {}; use that MPI's own launcher{}",
            transport.processes,
            mpi::library()?,
            if cfg!(feature = "mpi") {
                String::new()
            } else {
                format!(", or set {LIBRARY_VARIABLE} to the launcher's library")
            }
        ))),
        None => Ok(Some(transport)),
    }
}

fn name_others(process: usize, processes: usize) -> String {
    let others: Vec<Rank> = (0..processes).filter(|other| *other != process).map(Rank).collect();
    match others.len() {
        0 => "the other processes".into(),
        1 => format!("MPI {}", others[0]),
        _ => format!("one or more of MPI {}", name_each(&others)),
    }
}
