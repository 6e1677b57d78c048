//! What a user chooses through the environment, since an unchanged program has no other way.

use crate::failure::Result;
use collectives::Setting;
use hal::{JobOptions, SessionOptions};
use std::{num::NonZeroUsize, path::PathBuf, str::FromStr, time::Duration};

#[derive(Default)]
pub struct Settings {
    /// In the whole job.
    pub ranks: Option<NonZeroUsize>,
    /// Counts only without `ranks`. By default, one.
    pub ranks_per_process: Option<NonZeroUsize>,
    pub job: JobOptions,
    pub program: SessionOptions,
    pub profile: Option<PathBuf>,
}

struct Seconds(Duration);

impl FromStr for Seconds {
    type Err = ();

    fn from_str(text: &str) -> std::result::Result<Self, ()> {
        text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).map(Self).ok_or(())
    }
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let backend = Setting("BACKEND").parse("auto, shm, mpi or gcl")?;
        let mut job = JobOptions::default().backend(backend.unwrap_or_default());
        if let Some(Seconds(limit)) = Setting("TIMEOUT").parse("a number of seconds, or 0 for no limit")? {
            job = job.timeout(Some(limit).filter(|it| !it.is_zero()));
        }
        Ok(Self {
            ranks: Setting("RANKS").parse("a number from 1")?,
            ranks_per_process: None,
            job,
            program: SessionOptions::default().workers(Setting("WORKERS").parse("a number from 1")?),
            profile: Setting("PROFILE").text().map(PathBuf::from),
        })
    }

    pub(crate) fn rank_count(&self, processes: usize) -> usize {
        self.ranks.map_or(processes * self.ranks_per_process.map_or(1, usize::from), usize::from)
    }
}
