//! Runs a multi-rank IREE module on .npy files, alone or under `mpirun`.
//!
//! This file ends the process, however the run went. [`run`] has the run itself.

#![forbid(unsafe_code)]

mod benchmark;
mod binding;
mod checkpoint;
mod cli;
mod describe;
mod inputs;
mod outputs;
mod preflight;
mod records;
mod run;
mod shards;
mod site;
mod staging;
mod steps;
mod streams;
mod whole_array;

use engine::{Engine, Exit};
use hal::{Job, JobOptions};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use std::{
    fmt::Display,
    io::{self, Write},
    process,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};
use steps::Preemption;

fn main() {
    let is_first = hal::launched_process().is_none_or(|process| process == 0);
    let options = cli::Options::from_command_line().unwrap_or_else(|error| {
        if is_first {
            error.exit()
        }
        exit_quietly(error.exit_code())
    });
    if options.describe {
        match is_first.then(|| describe::print(&options.module_filepath)) {
            Some(Err(error)) => report(format!("{error:#}"), 1),
            _ => return,
        }
    }

    // Each rank may have two shard files open. A refusal leaves the limit that there was.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    // The work has a thread of its own, so that nothing it blocks on can delay the end of the job.
    let (signal, job, (finish, finished)) =
        (catch_signals(), Arc::new(OnceLock::<Job>::new()), mpsc::channel::<anyhow::Result<()>>());
    let (preemption, grace, mut asked_at) = (Arc::new(Preemption::default()), options.timeout().limit(), None);
    let (joined, shared) = (job.clone(), preemption.clone());
    thread::spawn(move || {
        let work = || {
            let job = Engine::get().join(JobOptions::default().backend(options.backend).timeout(options.timeout()))?;
            let job = joined.get_or_init(|| job);
            run::run(job, &options, &shared)?;
            let exit = Exit::of(Engine::get());
            exit.leave_job()?;
            job.failure().map_or(Ok(()), Err)?;
            Engine::get().stop();
            Ok(exit.shut_down_mpi(options.timeout().limit())?)
        };
        finish.send(work())
    });
    let error: anyhow::Error = loop {
        let (outcome, signal) = (finished.recv_timeout(Duration::from_millis(20)), signal.load(Relaxed) as i32);
        // A run with checkpoints gets as long as it would wait for a peer, to finish its step and save.
        let is_saving = signal == SIGTERM && preemption.is_possible.load(Relaxed) && {
            preemption.is_asked_for.store(true, Relaxed);
            grace.is_none_or(|grace| asked_at.get_or_insert_with(Instant::now).elapsed() < grace)
        };
        match (outcome, signal) {
            (Ok(Ok(())), _) => return,
            (Ok(Err(error)), _) if error.is::<run::Preempted>() => fail(job.get(), error, 128 + SIGTERM),
            (_, signal @ 1..) if !is_saving => {
                let name = if signal == SIGINT { "SIGINT" } else { "SIGTERM" };
                let process =
                    job.get().filter(|job| job.processes() > 1).map(|job| format!("process {} was ", job.process()));
                fail(
                    job.get(),
                    hal::Error::Runtime(format!("{}stopped by {name}", process.unwrap_or_default())).into(),
                    128 + signal,
                )
            }
            (Ok(Err(error)), _) => break error,
            (Err(RecvTimeoutError::Disconnected), _) => break anyhow::anyhow!("run_rank panicked; this is a bug"),
            (Err(RecvTimeoutError::Timeout), _) => match job.get().and_then(Job::failure) {
                Some(failure) => break failure.into(),
                None => continue,
            },
        }
    };
    fail(job.get(), error, 1)
}

/// Holds the number of the last signal that asked us to stop.
fn catch_signals() -> Arc<AtomicUsize> {
    let signal = Arc::new(AtomicUsize::new(0));
    // Catching SIGXFSZ turns a file-size limit into an ordinary failed write.
    for (number, flag) in [(SIGINT, signal.clone()), (SIGTERM, signal.clone()), (SIGXFSZ, Arc::default())] {
        signal_hook::flag::register_usize(number, flag, number as usize).expect("these signals can be caught");
    }
    signal
}

/// Ends the job on every process, with one message from one of them.
fn fail(job: Option<&Job>, error: anyhow::Error, code: i32) -> ! {
    files::abandon_all();
    let failure = match (job, error.downcast_ref()) {
        (Some(job), _) => job.fail(format!("{error:#}")),
        (None, Some(hal::Error::Failed(failure))) => failure.clone(),
        (None, _) => report(format!("{error:#}"), code),
    };
    if failure.is_reporter() { report(failure, code) } else { exit_quietly(code) }
}

fn report(message: impl Display, code: i32) -> ! {
    // One write, so that it stays in one piece among the launcher's own messages.
    let _ = io::stderr().write_all(format!("run_rank: error: {message}\n").as_bytes());
    process::exit(code)
}

fn exit_quietly(code: i32) -> ! {
    if code != 0 {
        Exit::let_reporter_speak();
    }
    process::exit(code)
}
