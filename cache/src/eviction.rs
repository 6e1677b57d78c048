//! Keeps the folder within its limit. Only files that are named as ours are ever counted or removed.

use crate::key::Key;
use std::{fs, io, path::Path, time::Duration};

pub const ENTRY: &str = "compiled";
/// Follows the key in the name of a claim, and of an entry that is being written.
pub const UNFINISHED: &str = "part";
/// Nothing tells whether another host's process is alive, so its unfinished file stays until it cannot be in use.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// What a file counts for. Small ones count for more, which bounds their number and so the time to list them.
pub fn charge(bytes: u64) -> u64 {
    bytes.max(256 << 10)
}

/// Removes what killed processes left, and then the entries that were used longest ago.
pub fn shrink(folder: &Path, most_bytes: u64) -> io::Result<()> {
    let mut entries = Vec::new();
    for file in fs::read_dir(folder)?.flatten() {
        let (name, path) = (file.file_name(), file.path());
        match name.to_str().and_then(|name| name.split_once('.')).filter(|(key, _)| Key::is_spelled(key)) {
            Some((_, ENTRY)) => {
                entries.extend(file.metadata().and_then(|it| Ok((it.modified()?, charge(it.len()), path))));
            }
            Some((_, rest)) if rest.split('.').next() == Some(UNFINISHED) => {
                let age = file.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
                if age > Some(ABANDONED_AFTER) {
                    let _ = fs::remove_file(path);
                }
            }
            _ => {}
        }
    }
    entries.sort();
    let mut total = 0;
    for (_, bytes, path) in entries.into_iter().rev() {
        total += bytes;
        if total > most_bytes {
            // Another process may be doing the same.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
