//! Output files that the processes write together, and that get their names only once every rank has succeeded.

use anyhow::{Context, Result, bail, ensure};
use files::{StagedFile, cannot_write, is_special, resolve};
use hal::{Job, Patience};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    fs::File,
    hash::{BuildHasher, RandomState},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

pub const SHARED_FILESYSTEM: &str = "across hosts, whole-array files need a shared filesystem; shard files do not";

/// How other processes find a file that they all write.
#[derive(Serialize, Deserialize)]
struct Invitation {
    path: PathBuf,
    /// What the file starts with, until its header is written.
    password: [u8; 8],
}

/// Fails if two outputs are one file. Each comes with what it is for.
pub fn check_distinct<'a>(outputs: impl Iterator<Item = (String, &'a Path)>) -> Result<()> {
    let mut seen = HashMap::new();
    for (purpose, path) in outputs.filter(|(_, path)| !is_special(path)) {
        if let Some(other) = seen.insert(resolve(path), purpose.clone()) {
            bail!("{other} and {purpose} are given the same output, {}", path.display());
        }
    }
    Ok(())
}

/// One file that every process writes a part of. Process 0 owns it.
pub fn create_shared(job: &Job, spans_hosts: bool, path: &Path) -> Result<StagedFile> {
    if job.processes() == 1 {
        return StagedFile::create(path);
    }
    if !spans_hosts {
        // A container or a security policy may keep processes out of each other's `/proc`.
        let unnamed = share(job, path, false)?;
        if job.all_gather("open its outputs", Patience::UntilTimeout, &unnamed.is_ok())?.iter().all(|it| *it) {
            return unnamed;
        }
    }
    share(job, path, true)?
        .with_context(|| format!("{} on process {}: {SHARED_FILESYSTEM}", cannot_write(path), job.process()))
}

/// The inner error is that of a process that cannot open what process 0 has made.
fn share(job: &Job, path: &Path, needs_name: bool) -> Result<Result<StagedFile>> {
    let invite = || -> Result<(StagedFile, Invitation)> {
        let (staged, password) =
            (StagedFile::create_as(path, needs_name)?, RandomState::new().hash_one(0).to_le_bytes());
        staged.file.write_all_at(&password, 0)?;
        let path = staged.shared_path(needs_name)?;
        Ok((staged, Invitation { path, password }))
    };
    let (owned, invitation) =
        (job.process() == 0).then(invite).transpose().with_context(|| cannot_write(path))?.unzip();
    let invitation = job.all_gather("create its outputs", Patience::UntilTimeout, &invitation)?.swap_remove(0);
    Ok(owned.map_or_else(|| accept(path, &invitation.context("process 0 made no file")?, needs_name), Ok))
}

fn accept(path: &Path, invitation: &Invitation, is_named: bool) -> Result<StagedFile> {
    let (file, mut password) = (File::options().read(true).write(true).open(&invitation.path)?, [0; 8]);
    file.read_exact_at(&mut password, 0)?;
    ensure!(password == invitation.password, "it is another file here");
    Ok(StagedFile::borrowed(path, file, is_named.then(|| invitation.path.clone())))
}

/// Gives the files their names, if every process gets this far.
pub fn commit(job: &Job, files: &[&StagedFile]) -> Result<()> {
    let vote = |purpose| job.all_gather(purpose, Patience::WhileAlive, &());
    files.iter().try_for_each(|staged| staged.flush())?;
    vote("write its outputs")?;
    // What has been poured cannot be taken back, and pouring can still fail, so it has a vote of its own.
    files.iter().try_for_each(|staged| staged.pour())?;
    vote("deliver its outputs")?;
    files::name_all(files)
}
