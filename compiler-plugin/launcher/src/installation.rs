//! Finds the plugin and the stock compiler, relative to this executable.

use anyhow::{Context, Result};
use std::{
    env, fs,
    path::{Path, PathBuf},
};

const PLUGIN: &str = "libiree_collectives_plugin.so";

pub struct Installation {
    bin: PathBuf,
    pub plugin: PathBuf,
}

impl Installation {
    pub fn find() -> Result<Self> {
        let executable = env::current_exe().context("cannot find this executable")?;
        let bin = executable.parent().unwrap_or(Path::new("/")).to_owned();
        let plugin = [bin.join(PLUGIN), bin.with_file_name("lib").join("iree-collectives").join(PLUGIN)];
        let plugin = plugin.into_iter().find(|path| path.is_file());
        let plugin = plugin.with_context(|| format!("{PLUGIN} is not installed with {}", executable.display()))?;
        Ok(Self { bin, plugin })
    }

    /// The compiler in our own Python environment, else the one on PATH. The binary inside the
    /// package comes first, because the script in `bin` starts Python only to run it.
    pub fn compiler(&self) -> Result<PathBuf> {
        let pythons = fs::read_dir(self.bin.with_file_name("lib")).into_iter().flatten().flatten();
        let packaged = pythons.map(|python| python.path().join("site-packages/iree/compiler/_mlir_libs"));
        let path = env::var_os("PATH").unwrap_or_default();
        (packaged.chain([self.bin.clone()]).chain(env::split_paths(&path)))
            .map(|folder| folder.join("iree-compile"))
            .find(|compiler| compiler.is_file())
            .context("cannot find iree-compile; pip install iree-base-compiler")
    }
}
