//! What tells this host's CPU from another.

use crate::architecture::CPUINFO_FIELDS;
use std::{
    fs::File,
    io::{BufRead, BufReader},
    sync::LazyLock,
};

/// Its model and features.
pub fn describe() -> &'static str {
    static CPU: LazyLock<String> = LazyLock::new(|| {
        let lines = File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
        let first_core = lines.map_while(Result::ok).take_while(|line| !line.is_empty());
        first_core.filter(|line| CPUINFO_FIELDS.iter().any(|field| line.starts_with(field))).collect()
    });
    &CPU
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_hosts_description_has_every_field() {
        assert!(CPUINFO_FIELDS.iter().all(|field| describe().contains(field)), "{}", describe());
    }
}
