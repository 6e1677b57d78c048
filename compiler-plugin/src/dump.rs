//! Writes each stage of a compile to a numbered file, if the user asks for that.

use crate::{
    environment,
    ir::{Op, Result},
};
use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Mutex,
};

/// The folder of this process's compile, and how many files it has.
static WRITTEN: Mutex<Option<(PathBuf, usize)>> = Mutex::new(None);

/// `name` ends the file's name.
pub fn stage(module: Op, name: &str, text: impl FnOnce() -> String) -> Result {
    let Some(parent) = environment::dump_folder() else { return Ok(()) };
    write(&parent, module.string("sym_name").unwrap_or("module"), name, &text())
        .map_err(|error| module.error(format!("cannot be dumped to {}: {error}", parent.display())))
}

fn write(parent: &Path, module: &str, name: &str, text: &str) -> io::Result<()> {
    let mut written = WRITTEN.lock().expect("writing does not panic");
    let (folder, count) = match &mut *written {
        Some(written) => written,
        none => {
            fs::create_dir_all(parent)?;
            let folder = tempfile::Builder::new().prefix(&format!("{}-", file_name(module))).tempdir_in(parent)?;
            none.insert((folder.keep(), 0))
        }
    };
    *count += 1;
    fs::write(folder.join(format!("{count:02}-{}", file_name(name))), text)
}

/// The names of modules and functions are any text.
fn file_name(text: &str) -> String {
    const LONGEST: usize = 100;
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    text.chars().map(|it| if is_plain(it) { it } else { '_' }).take(LONGEST).collect()
}
