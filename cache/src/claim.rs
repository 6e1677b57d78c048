//! Says that someone is making an entry, without file locks: many clusters' filesystems have none, or only on one node.
//!
//! A claim is a file that its holder rewrites at every [`BEAT`]. Whoever sees it unchanged for long enough, by their own
//! clock, removes it. At worst two then make the same entry, which harms neither.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    process,
    sync::mpsc::{self, RecvTimeoutError::Timeout, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const BEAT: Duration = Duration::from_millis(250);
/// A claim that was last written this long ago is not worth watching. It allows for hosts' clocks to differ.
const LONG_DEAD: Duration = Duration::from_secs(300);

/// The right to make an entry. Dropping it passes that on.
pub struct Claim {
    path: PathBuf,
    heart: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Claim {
    /// `None` if someone has it.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        match File::create_new(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            outcome => outcome?,
        };
        let mut claim = Self { path: path.into(), heart: None };
        let ((stop, stopped), path) = (mpsc::channel(), path.to_owned());
        let beat = move || {
            for count in (0u64..).take_while(|_| stopped.recv_timeout(BEAT) == Err(Timeout)) {
                // NFS shows other hosts a write only once the file is closed.
                let _ =
                    File::options().write(true).open(&path).and_then(|mut it| write!(it, "{} {count}", process::id()));
            }
        };
        claim.heart = Some((stop, thread::Builder::new().spawn(beat)?));
        Ok(Some(claim))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heart.take() {
            drop(stop);
            let _ = thread.join();
        }
        let _ = fs::remove_file(&self.path);
    }
}

/// What has been seen of someone else's claim, and since when.
#[derive(Default)]
pub struct Watch(Option<(Option<Vec<u8>>, Instant)>);

impl Watch {
    /// Removes the claim if its holder has shown no life for `patience`: it has been killed, or stopped.
    pub fn remove_if_dead(&mut self, path: &Path, patience: Duration) -> io::Result<()> {
        let beat = fs::read(path).ok();
        let since = self.0.take().filter(|(last, _)| *last == beat).map_or_else(Instant::now, |(_, since)| since);
        let age = fs::metadata(path).and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        if since.elapsed() < patience && age < Some(LONG_DEAD) {
            self.0 = Some((beat, since));
            return Ok(());
        }
        match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}
