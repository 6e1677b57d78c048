//! The frame of a test program that drives channels directly, alone or under `mpirun`.

use anyhow::Result;
use collectives::{BackendChoice, Channel, Job, JobOptions};
use std::{process, thread};

/// Runs `work` on each of this process's ranks. Any error ends the job, with one message.
pub fn on_every_rank(backend: BackendChoice, ranks: usize, work: impl Fn(Channel, &[usize]) -> Result<()> + Sync) {
    let run = || -> collectives::Result<()> {
        let job = Job::join(JobOptions::default().backend(backend))?;
        let names = job.all_gather("name its host", collectives::Patience::UntilTimeout, &job.host())?;
        let host_of = |rank: usize| names.iter().position(|name| *name == names[rank / (ranks / names.len())]).unwrap();
        let (worlds, hosts) = (job.connect(ranks, None)?, (0..ranks).map(host_of).collect::<Vec<_>>());
        thread::scope(|scope| {
            for world in worlds {
                scope.spawn(|| work(world, &hosts).map_err(|error| job.fail(format!("{error:#}"))));
            }
        });
        job.leave()?;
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
