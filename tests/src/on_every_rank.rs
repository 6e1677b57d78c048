//! The frame of a test program that drives channels directly: alone, under `mpirun`, or on simulated hosts.

use anyhow::Result;
use collectives::{BackendChoice, Channel, Job, JobOptions, Operation};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    process, thread,
};

/// `work` is given a rank's world, and each rank's host.
fn take_part(
    job: &Job,
    ranks: usize,
    work: impl Fn(Channel, &[usize]) -> Result<()> + Sync,
) -> collectives::Result<()> {
    let names = job.all_gather("name its host", collectives::Patience::UntilTimeout, &job.host())?;
    let host_of = |rank: usize| names.iter().position(|name| *name == names[rank / (ranks / names.len())]).unwrap();
    let (worlds, hosts) = (job.connect(ranks, None)?, (0..ranks).map(host_of).collect::<Vec<_>>());
    let run = |world| match catch_unwind(AssertUnwindSafe(|| work(world, &hosts))) {
        Ok(outcome) => outcome.map_err(|error| job.fail(format!("{error:#}"))),
        Err(_) => Err(job.fail("a rank panicked")),
    };
    thread::scope(|scope| worlds.into_iter().for_each(|world| _ = scope.spawn(|| run(world))));
    job.leave()
}

/// Runs `work` on each of this process's ranks. Any error ends the job, with one message.
pub fn on_every_rank(backend: BackendChoice, ranks: usize, work: impl Fn(Channel, &[usize]) -> Result<()> + Sync) {
    let run = || -> collectives::Result<()> {
        take_part(&Job::join(JobOptions::default().backend(backend))?, ranks, &work)?;
        collectives::shut_down_mpi(None)
    };
    if let Err(error) = run() {
        match &error {
            collectives::Error::Failed(failure) if !failure.is_reporter() => {
                thread::sleep(std::time::Duration::from_secs(1))
            }
            _ => eprintln!("error: {error}"),
        }
        process::exit(1);
    }
}

/// Runs `work` on every rank of a job within this process, whose simulated processes are on `hosts`.
pub fn on_simulated_hosts(
    hosts: &[usize],
    ranks_per_process: usize,
    options: JobOptions,
    work: impl Fn(Channel, &[usize]) -> Result<()> + Sync,
) -> collectives::Result<()> {
    let (jobs, work) = (Job::simulate(hosts, options)?, &work);
    thread::scope(|scope| {
        let start = |job| scope.spawn(move || take_part(job, hosts.len() * ranks_per_process, work));
        let outcomes: Vec<_> =
            Vec::from_iter(jobs.iter().map(start)).into_iter().map(|it| it.join().unwrap()).collect();
        outcomes.into_iter().collect()
    })
}

/// Runs a collective as a blocking call, or else lets the progress thread have it for a moment before the wait.
pub fn run_either_way(
    channel: &Channel,
    is_started: bool,
    operation: &Operation,
    send: &[u8],
    recv: &mut [u8],
) -> collectives::Result<()> {
    if !is_started {
        return channel.run(operation, send, recv);
    }
    // SAFETY: both buffers are borrowed until the wait.
    let in_flight = unsafe { channel.start(operation, send, recv)? };
    thread::yield_now();
    in_flight.wait()
}
