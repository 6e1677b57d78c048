//! Undoes what the compiler would inherit, and could not work with.

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, getppid, set_parent_process_death_signal};
use std::{env, path::PathBuf};

/// Python sets this to its process id. A user's own compile may outlive its shell.
const PARENT_VARIABLE: &str = "IREE_COLLECTIVES_PARENT";

pub fn end_with_parent_if_asked() -> Result<()> {
    let Ok(parent) = env::var(PARENT_VARIABLE) else { return Ok(()) };
    set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(getppid().is_some_and(|it| it.as_raw_pid().to_string() == parent), "process {parent} has ended");
    Ok(())
}

/// While SIGCHLD is ignored, nobody can learn how a child has ended.
pub fn keep_exit_statuses() {
    // SAFETY: this installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// A batch job's `TMPDIR` often names a folder of the host that it was submitted from.
pub fn temporary_folder() -> Result<PathBuf> {
    let mut folders = [env::temp_dir()].into_iter().chain(["/tmp", "/var/tmp", "/dev/shm", "."].map(PathBuf::from));
    folders
        .find(|folder| tempfile::tempfile_in(folder).is_ok())
        .context("no folder for temporary files is writable; set TMPDIR")
}
