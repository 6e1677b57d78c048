//! Files that appear whole or not at all.
//!
//! A file is written without a name where the filesystem allows, so that even SIGKILL leaves nothing behind.

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use std::{
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::{self, BufWriter, Seek, Write},
    os::fd::AsRawFd,
    path::{self, Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

/// The temporary names that exist. Held while names change, so that a signal cannot come between.
static TEMPORARY_NAMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn temporary_names() -> MutexGuard<'static, Vec<PathBuf>> {
    TEMPORARY_NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every temporary name, and keeps any more from being made. For a process about to exit.
pub fn abandon_all() {
    let names = temporary_names();
    names.iter().for_each(|name| drop(fs::remove_file(name)));
    std::mem::forget(names);
}

pub struct StagedFile {
    /// As the user gave it.
    pub path: PathBuf,
    pub file: File,
    fate: Fate,
}

enum Fate {
    /// Takes the place of `target`. It has a temporary name from the start only if it must.
    Replace { target: PathBuf, name: Option<PathBuf> },
    /// Is copied to a device or a pipe, which cannot be replaced.
    Pour,
    /// Belongs to another process.
    Borrowed,
}

/// Whether it is a device or a pipe.
pub fn is_special(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Follows symbolic links, dangling ones too, so that the link stays and its target is written.
pub fn resolve(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let mut path = path::absolute(path).unwrap_or_else(|_| path.into());
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path = path.with_file_name(target);
    }
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    in_real_folder().unwrap_or(path)
}

fn temporary_name(target: &Path) -> PathBuf {
    target.with_file_name(format!(".iree-collectives-{:016x}.tmp", RandomState::new().hash_one(0)))
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Replaces `path` with what `write` gives, unless anything fails.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let staged = StagedFile::create(path)?;
    let mut writer = BufWriter::new(&staged.file);
    write(&mut writer).and_then(|()| writer.flush()).with_context(|| staged.context())?;
    staged.flush()?;
    staged.pour()?;
    name_all(&[&staged])
}

impl StagedFile {
    pub fn create(path: &Path) -> Result<Self> {
        Self::create_as(path, false).with_context(|| cannot_write(path))
    }

    /// One that `needs_name` has a temporary one from the start, by which other hosts can open it.
    pub fn create_as(path: &Path, needs_name: bool) -> Result<Self> {
        ensure!(!path.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/"), "it is a folder");
        let existing = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            metadata => Some(metadata?),
        };
        if existing.is_some() {
            rustix::fs::access(path, Access::WRITE_OK)?;
        }
        if is_special(path) {
            return Ok(Self { path: path.into(), file: tempfile::tempfile()?, fate: Fate::Pour });
        }
        let (target, flags) = (resolve(path), OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC);
        let folder = target.parent().filter(|_| !needs_name);
        let unnamed = folder.and_then(|folder| rustix::fs::open(folder, flags, Mode::from(0o666)).ok()).map(File::from);
        // Without `/proc`, an unnamed file could never be given a name.
        let (file, name) = match unnamed.filter(|file| descriptor_path(file).is_ok_and(|path| path.exists())) {
            Some(file) => (file, None),
            None => {
                let (name, mut names) = (temporary_name(&target), temporary_names());
                let file = File::options().read(true).write(true).create_new(true).open(&name)?;
                names.push(name.clone());
                (file, Some(name))
            }
        };
        if let Some(existing) = existing {
            // Some filesystems have no permissions to keep.
            let _ = file.set_permissions(existing.permissions());
        }
        Ok(Self { path: path.into(), file, fate: Fate::Replace { target, name } })
    }

    /// How another process opens it, if it was created with the same `needs_name`.
    pub fn shared_path(&self, needs_name: bool) -> Result<PathBuf> {
        if let Fate::Replace { name: Some(name), .. } = &self.fate {
            return Ok(self.file.sync_data().map(|()| name.clone())?);
        }
        ensure!(!needs_name, "across hosts or containers, a whole-array output must be a regular file");
        Ok(descriptor_path(&self.file)?)
    }

    /// One that another process has made. If that is killed, it cannot remove its `temporary_name` itself.
    pub fn borrowed(path: &Path, file: File, temporary_name: Option<PathBuf>) -> Self {
        temporary_names().extend(temporary_name);
        Self { path: path.into(), file, fate: Fate::Borrowed }
    }

    pub fn context(&self) -> String {
        cannot_write(&self.path)
    }

    /// Brings out any error that the filesystem has put off.
    pub fn flush(&self) -> Result<()> {
        self.file.sync_data().with_context(|| self.context())
    }

    /// Delivers it if it is for a device or a pipe, which cannot be taken back.
    pub fn pour(&self) -> Result<()> {
        let pour = || (&self.file).rewind().and_then(|()| io::copy(&mut &self.file, &mut File::create(&self.path)?));
        matches!(self.fate, Fate::Pour).then(pour).transpose().map(drop).with_context(|| self.context())
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Fate::Replace { name: Some(name), .. } = &self.fate {
            // It is gone already if the file has its own name.
            let _ = fs::remove_file(name);
        }
    }
}

/// A path to an open file, which other processes on this host can use too.
fn descriptor_path(file: &File) -> io::Result<PathBuf> {
    Ok(Path::new("/proc").join(fs::read_link("/proc/self")?).join("fd").join(file.as_raw_fd().to_string()))
}

/// Gives their names to those that replace a file.
pub fn name_all(files: &[&StagedFile]) -> Result<()> {
    // A link cannot replace a file, so an unnamed one first gets a temporary name.
    let (_names, mut renames, mut links) = (temporary_names(), Vec::new(), Vec::new());
    for staged in files {
        let Fate::Replace { target, name } = &staged.fate else { continue };
        let mut link = || -> Result<PathBuf> {
            let name = temporary_name(target);
            rustix::fs::linkat(CWD, descriptor_path(&staged.file)?, CWD, &name, AtFlags::SYMLINK_FOLLOW)?;
            links.push(tempfile::TempPath::try_from_path(&name)?);
            Ok(name)
        };
        renames.push((name.clone().map_or_else(&mut link, Ok).with_context(|| staged.context())?, target, staged));
    }
    renames
        .into_iter()
        .try_for_each(|(name, target, staged)| fs::rename(name, target).with_context(|| staged.context()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kept");
        write_whole(&path, |out| out.write_all(b"old")).unwrap();
        let failed = write_whole(&path, |out| out.write_all(b"new").and(Err(io::Error::other("full"))));
        assert_eq!(format!("{:#}", failed.unwrap_err()), format!("cannot write {}: full", path.display()));
        drop(StagedFile::create_as(&path, true).unwrap());
        assert_eq!((fs::read(&path).unwrap(), folder.path().read_dir().unwrap().count()), (b"old".into(), 1));
    }
}
