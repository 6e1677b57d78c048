//! The user's command line, and the defaults that it leaves room for.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

/// A default, with the flags that replace it besides its own.
type Preset = (&'static str, &'static [&'static str]);

const DEFAULTS: &[Preset] = &[
    ("iree-hal-target-device=local", &["iree-hal-target-backends"]),
    ("iree-hal-local-target-device-backends=llvm-cpu", &["iree-hal-target-backends"]),
    ("iree-input-demote-f64-to-f32=false", &[]),
];

/// With any of these, the code is not taken to be for this host.
const TARGET_FLAGS: [&str; 3] =
    ["iree-llvmcpu-target-cpu", "iree-llvmcpu-target-triple", "iree-llvmcpu-target-cpu-features"];

pub struct Host {
    /// LLVM's list, unless it is to find them itself.
    pub features: Option<String>,
    pub has_fast_masks: bool,
}

impl Host {
    fn flags(&self) -> Vec<String> {
        let mut flags = match &self.features {
            Some(list) => {
                vec!["iree-llvmcpu-target-cpu=generic".into(), format!("iree-llvmcpu-target-cpu-features={list}")]
            }
            None => vec!["iree-llvmcpu-target-cpu=host".into()],
        };
        // IREE masks every access in a loop whose length is not a whole number of vectors. Slow masks can make that
        // take four times as long as a separate last step.
        if !self.has_fast_masks {
            flags.push("iree-llvmcpu-vector-pproc-strategy=peel".into());
        }
        flags
    }
}

pub struct Arguments(Vec<OsString>);

impl Arguments {
    pub fn new(words: Vec<OsString>) -> Self {
        Self(words)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each flag as (name, value after `=`). LLVM accepts one dash or two.
    fn flags(&self) -> impl Iterator<Item = (&str, &str)> {
        let flags = self.0.iter().filter_map(|word| word.to_str()?.strip_prefix('-'));
        flags.map(|flag| flag.trim_start_matches('-')).map(|flag| flag.split_once('=').unwrap_or((flag, "")))
    }

    pub fn has(&self, name: &str) -> bool {
        self.flags().any(|(flag, _)| flag == name)
    }

    /// Whether the user already loads this plugin, which IREE would refuse to load twice.
    pub fn loads(&self, plugin: &Path) -> bool {
        let from_environment = env::var("IREE_LOAD_PLUGINS").unwrap_or_default();
        let from_flags = self.flags().filter(|(flag, _)| *flag == "iree-load-plugin").map(|(_, path)| path);
        from_flags
            .chain(from_environment.split([',', ';', ':']))
            .any(|path| PathBuf::from(path).file_name() == plugin.file_name())
    }

    fn input_position(&self) -> Option<usize> {
        let follows_output_flag =
            |index: usize| index > 0 && ["-o", "--o"].iter().any(|flag| self.0[index - 1] == *flag);
        (0..self.0.len()).find(|&index| !follows_output_flag(index) && Path::new(&self.0[index]).is_file())
    }

    pub fn input(&self) -> Option<&Path> {
        Some(Path::new(&self.0[self.input_position()?]))
    }

    pub fn read_standard_input(&mut self) {
        if let Some(index) = self.input_position() {
            self.0[index] = "-".into();
        }
    }

    /// Sends the output to standard output, and returns the regular file that it was meant for.
    pub fn take_output(&mut self) -> Option<PathBuf> {
        let index = self.0.iter().rposition(|word| {
            word.to_str().is_some_and(|it| ["-o", "--o"].contains(&it.split('=').next().unwrap_or(it)))
        })?;
        let (path, words) = match self.0[index].to_str()?.split_once('=') {
            Some((_, path)) => (PathBuf::from(path), 1),
            None => (PathBuf::from(self.0.get(index + 1)?), 2),
        };
        let is_regular = path != Path::new("-") && (path.is_file() || !path.exists());
        is_regular.then(|| drop(self.0.splice(index..index + words, ["-o=-".into()]))).map(|()| path)
    }

    pub fn only_want_a_vmfb_on_standard_output(&self) -> bool {
        let is_standard_output = |(index, word): (usize, &OsString)| {
            word == "-o=-" || (word == "-o" && self.0.get(index + 1).is_some_and(|it| it == "-"))
        };
        let only_chooses_target = |flag: &str| ["", "o"].contains(&flag) || flag.starts_with("iree-llvmcpu-target-");
        self.0.iter().enumerate().any(is_standard_output)
            && self.flags().all(|(flag, _)| only_chooses_target(flag))
            && !self.0.iter().any(|word| word.as_encoded_bytes().starts_with(b"@"))
    }

    pub fn with_defaults(&self, host: &Host) -> Vec<OsString> {
        let is_open = |default: &str, replaced_by: &[&str]| {
            !default.split('=').take(1).chain(replaced_by.iter().copied()).any(|flag| self.has(flag))
        };
        let for_host = host.flags();
        let presets = DEFAULTS.iter().copied().chain(for_host.iter().map(|flag| (flag.as_str(), &TARGET_FLAGS[..])));
        let open = presets.filter(|(default, replaced_by)| is_open(default, replaced_by));
        let defaults = open.map(|(default, _)| format!("--{default}").into());
        defaults.chain(self.0.iter().cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_flag_replaces_the_default() {
        let given = ["-iree-input-demote-f64-to-f32", "--iree-hal-target-backends=vmvx"];
        let words = Arguments::new(given.map(OsString::from).to_vec())
            .with_defaults(&Host { features: None, has_fast_masks: true });
        assert_eq!(words, ["--iree-llvmcpu-target-cpu=host", given[0], given[1]]);
    }

    #[test]
    fn a_hosts_own_features_go_only_with_a_generic_cpu() {
        let host = Host { features: Some("+neon".into()), has_fast_masks: true };
        let words = |flag: &str| Arguments::new(vec![flag.into()]).with_defaults(&host).split_off(DEFAULTS.len());
        assert_eq!(
            words("in"),
            ["--iree-llvmcpu-target-cpu=generic", "--iree-llvmcpu-target-cpu-features=+neon", "in"]
        );
        assert_eq!(words("--iree-llvmcpu-target-cpu=a64fx"), ["--iree-llvmcpu-target-cpu=a64fx"]);
    }

    #[test]
    fn loops_are_peeled_only_for_a_host_without_fast_masks() {
        let peels = |flag: &str, has_fast_masks| {
            let words = Arguments::new(vec![flag.into()]).with_defaults(&Host { features: None, has_fast_masks });
            words.contains(&"--iree-llvmcpu-vector-pproc-strategy=peel".into())
        };
        assert!(peels("in.mlir", false));
        assert!(!peels("in.mlir", true));
        assert!(!peels("--iree-llvmcpu-target-cpu=znver4", false));
    }
}
