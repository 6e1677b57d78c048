//! What a user chooses through the environment, since an unchanged program has no other way.

use crate::failure::{Result, failure};
use collectives::Setting;
use hal::{JobOptions, SessionOptions, Timeout};
use std::{env, num::NonZeroUsize, path::PathBuf};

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

/// Read for each compile, which may come before any job.
pub struct CompileSettings {
    /// `None` if nothing is kept.
    pub cache_folder: Option<PathBuf>,
    pub cache_bytes: u64,
    /// Whether XLA or NumPy evaluates small ops that are outside any `jit`. XLA's code is for this host's CPU alone.
    pub leaves_eager_ops: bool,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let backend = Setting("BACKEND").parse("auto, shm, mpi or gcl")?;
        let timeout = Setting("TIMEOUT").parse::<Timeout>("a number of seconds, or 0 for no limit")?;
        let profile = Setting("PROFILE").text().map(PathBuf::from);
        let projected_workers = Setting("PROJECT_WORKERS").parse("a number from 1 to 65535")?;
        if projected_workers.is_some() && profile.is_none() {
            let cure = "set IREE_COLLECTIVES_PROFILE too, since the projection is a part of the profile";
            return Err(failure(format!("IREE_COLLECTIVES_PROJECT_WORKERS is set; {cure}")));
        }
        let workers = Setting("WORKERS").parse("a number from 1")?;
        Ok(Self {
            ranks: Setting("RANKS").parse("a number from 1")?,
            ranks_per_process: None,
            job: JobOptions::default().backend(backend.unwrap_or_default()).timeout(timeout.unwrap_or_default()),
            program: SessionOptions::default().workers(workers).projected_workers(projected_workers),
            profile,
        })
    }

    pub(crate) fn rank_count(&self, processes: usize) -> usize {
        self.ranks.map_or(processes * self.ranks_per_process.map_or(1, usize::from), usize::from)
    }
}

impl CompileSettings {
    pub const CACHE: Setting = Setting("CACHE");

    pub fn from_environment() -> Result<Self> {
        let users = env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
        let default = || Some(users.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("iree-collectives"));
        let mebibytes = Setting("CACHE_MIB").parse::<u64>("a whole number")?.unwrap_or(1024);
        Ok(Self {
            cache_folder: Self::CACHE.text().map(PathBuf::from).or_else(default).filter(|it| it.as_os_str() != "off"),
            cache_bytes: mebibytes.saturating_mul(1 << 20),
            leaves_eager_ops: Setting("EAGER").choose(&["xla", "iree"])? == "xla" && hal::common_cpu()?.is_none(),
        })
    }
}
