//! The job that files are opened for. Every process opens the same ones, in the same order.

use crate::{
    records::Records,
    staging::{SHARED_FILESYSTEM, create_shared},
};
use anyhow::{Result, ensure};
use files::StagedFile;
use hal::{Job, Patience, Program, Sharding, TensorType};
use std::{cell::Cell, fs, os::unix::fs::MetadataExt, path::Path, sync::Arc};

pub struct Site<'a> {
    pub program: &'a Program,
    /// By process.
    hosts: Vec<String>,
    journal: Option<Arc<Records>>,
    writers: Cell<usize>,
}

/// What a file is for.
pub struct Purpose<'a> {
    /// Such as "argument 0".
    pub name: String,
    pub tensor: &'a TensorType,
    pub sharding: Option<&'a Sharding>,
}

impl<'a> Site<'a> {
    pub fn new(program: &'a Program, journal: Option<Arc<Records>>) -> Result<Self> {
        let job = program.job_ranks().job();
        let hosts = job.all_gather("open its files", Patience::UntilTimeout, &job.host())?;
        Ok(Self { program, hosts, journal, writers: Cell::new(0) })
    }

    pub fn job(&self) -> &Job {
        self.program.job_ranks().job()
    }

    pub fn ranks(&self) -> usize {
        self.program.members().len()
    }

    fn spans_hosts(&self) -> bool {
        self.hosts.iter().any(|host| *host != self.hosts[0])
    }

    pub fn create_shared(&self, path: &Path) -> Result<Arc<StagedFile>> {
        create_shared(self.job(), self.spans_hosts(), path).map(Arc::new)
    }

    /// The journal, if there are checkpoints, and the next output's slot in it.
    pub fn next_slot(&self) -> Option<(Arc<Records>, usize)> {
        self.journal.clone().zip(Some(self.writers.replace(self.writers.get() + 1)))
    }

    /// Whether every process is reading one and the same file.
    ///
    /// Hosts that each have their own file under one name would compute with different data, and are refused.
    pub fn is_common(&self, path: &Path) -> Result<bool> {
        let metadata = fs::metadata(path).ok();
        let ours = metadata.map(|it| ((it.len(), it.modified().ok()), it.is_file().then(|| (it.dev(), it.ino()))));
        let all = self.job().all_gather("open its inputs", Patience::UntilTimeout, &ours)?;
        let is_alike = all.iter().all(|theirs| theirs.map(|it| it.0) == ours.map(|it| it.0));
        ensure!(is_alike || !self.spans_hosts(), "the hosts do not see the same file: {SHARED_FILESYSTEM}");
        let identity = |process: usize| all[process].and_then(|it| it.1);
        let first_on_host = |process: usize| self.hosts.iter().position(|it| *it == self.hosts[process]).unwrap_or(0);
        Ok((0..all.len())
            .all(|process| identity(process).is_some() && identity(process) == identity(first_on_host(process))))
    }
}
