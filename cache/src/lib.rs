//! Keeps compiled programs on disk, for any number of processes at once.
//!
//! An entry is a file named after its key: [`MAGIC`], a checksum of the key and the contents, and the contents. It is
//! written under a name of its writer's own and then renamed. Whoever has the claim on a key is making the entry, and
//! the others wait for as long as that one shows life. An entry that does not check out is made again, as is one in
//! another format.

#![forbid(unsafe_code)]

mod claim;
mod key;

mod eviction;

pub use key::Key;

use claim::{Claim, Watch};
use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    time::{Duration, SystemTime},
};
use tempfile::NamedTempFile;

const MAGIC: &[u8] = b"iree-collectives cache 1\n";

pub struct Cache {
    pub folder: PathBuf,
    /// The entries that were used longest ago make room for new ones.
    pub most_bytes: u64,
    /// How long someone who is making an entry may show no life, before another takes over.
    pub patience: Duration,
}

/// One caller's wait for an entry.
pub struct Search<'a> {
    cache: &'a Cache,
    key: Key,
    watch: Watch,
}

pub enum Lookup<'a> {
    Found(Vec<u8>),
    /// Another process or thread is making it. Ask again soon.
    Busy,
    Missing(Vacancy<'a>),
}

/// An entry that is ours to make. Dropping it passes that on.
pub struct Vacancy<'a> {
    cache: &'a Cache,
    key: Key,
    _claim: Claim,
}

impl<'a> Search<'a> {
    pub fn look(&mut self) -> io::Result<Lookup<'a>> {
        let Self { cache, key, .. } = *self;
        if let Some(contents) = cache.read(key) {
            return Ok(Lookup::Found(contents));
        }
        // Entries are native code, which nobody else may plant.
        DirBuilder::new().recursive(true).mode(0o700).create(&cache.folder)?;
        let Some(_claim) = Claim::take(&cache.claim(key))? else {
            return self.watch.remove_if_dead(&cache.claim(key), cache.patience).map(|()| Lookup::Busy);
        };
        // Its last holder may have finished since we looked.
        Ok(cache.read(key).map_or(Lookup::Missing(Vacancy { cache, key, _claim }), Lookup::Found))
    }
}

impl Cache {
    pub fn search(&self, key: Key) -> Search<'_> {
        Search { cache: self, key, watch: Watch::default() }
    }

    fn entry(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{key}.{}", eviction::ENTRY))
    }

    fn claim(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{key}.{}.claim", eviction::UNFINISHED))
    }

    fn read(&self, key: Key) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.entry(key)).ok()?;
        let (checksum, contents) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let header = (*checksum == key.checksum(contents)).then_some(bytes.len() - contents.len())?;
        // A cache that cannot be written to is still worth reading.
        let _ = File::open(self.entry(key)).and_then(|file| file.set_modified(SystemTime::now()));
        bytes.drain(..header);
        Some(bytes)
    }
}

impl Vacancy<'_> {
    /// Contents that are larger than the whole cache are not kept.
    pub fn fill(self, contents: &[u8]) -> io::Result<()> {
        let Self { cache, key, .. } = self;
        let header = [MAGIC, &key.checksum(contents)].concat();
        let room = cache.most_bytes.checked_sub(eviction::charge((header.len() + contents.len()) as u64));
        let Some(room) = room else { return Ok(()) };
        eviction::shrink(&cache.folder, room)?;
        let mut part = NamedTempFile::with_prefix_in(format!("{key}.{}.", eviction::UNFINISHED), &cache.folder)?;
        part.write_all(&header)?;
        part.write_all(contents)?;
        Ok(part.into_temp_path().persist(cache.entry(key))?)
    }
}

#[cfg(test)]
mod tests;
