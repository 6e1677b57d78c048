//! The limits that a container or a scheduler has put on this process, in either version of control groups.

use serde::{Deserialize, Serialize};
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

const MOUNT: &str = "/sys/fs/cgroup";

/// What one group allows to all of its processes together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    /// Its folder's device and inode. Unlike its path, those are the same in every container.
    pub group: (u64, u64),
    pub amount: usize,
}

/// In thousandths of a core, for each of our groups that has one.
pub fn cpu_quotas() -> Vec<Limit> {
    limits(&groups(MOUNT.as_ref(), &membership(), "cpu"), cpu_quota)
}

/// The lowest, in bytes of memory and swap, if it is below what the host has.
pub fn memory_limit() -> Option<Limit> {
    let (memory, swap) = host_memory();
    let limits = limits(&groups(MOUNT.as_ref(), &membership(), "memory"), |group| memory_and_swap(group, swap));
    // Among equals the outermost, which more processes share.
    limits.into_iter().rev().min_by_key(|limit| limit.amount).filter(|limit| limit.amount < memory + swap)
}

/// The bytes of memory, and of swap.
pub fn host_memory() -> (usize, usize) {
    let system = rustix::system::sysinfo();
    (system.totalram as usize * system.mem_unit as usize, system.totalswap as usize * system.mem_unit as usize)
}

/// The bytes that the host can still give without swapping.
pub fn available_memory() -> Option<usize> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    Some(table.split_once("MemAvailable:")?.1.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

fn membership() -> String {
    fs::read_to_string("/proc/self/cgroup").unwrap_or_default()
}

/// Our group and those around it. A container may see its own at the top, and then the others do not exist.
fn groups(mount: &Path, membership: &str, controller: &str) -> Vec<PathBuf> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let top = match controllers {
            "" => mount.into(),
            _ => mount.join(controllers.split(',').find(|name| *name == controller)?),
        };
        // Otherwise we are outside the groups that can be seen.
        (!path.starts_with("..")).then(|| Vec::from_iter(Path::new(path).ancestors().map(|group| top.join(group))))
    };
    membership.lines().filter_map(of_line).flatten().collect()
}

fn limits(groups: &[PathBuf], amount: impl Fn(&Path) -> Option<usize>) -> Vec<Limit> {
    let limit = |folder: &PathBuf| {
        let metadata = folder.metadata().ok()?;
        Some(Limit { group: (metadata.dev(), metadata.ino()), amount: amount(folder)? })
    };
    groups.iter().filter_map(limit).collect()
}

/// `None` for `max` and -1, which mean no limit.
fn number(group: &Path, file: &str, position: usize) -> Option<usize> {
    fs::read_to_string(group.join(file)).ok()?.split_whitespace().nth(position)?.parse().ok()
}

fn cpu_quota(group: &Path) -> Option<usize> {
    let (quota, period) = (number(group, "cpu.max", 0).zip(number(group, "cpu.max", 1)))
        .or_else(|| number(group, "cpu.cfs_quota_us", 0).zip(number(group, "cpu.cfs_period_us", 0)))?;
    quota.saturating_mul(1000).checked_div(period)
}

fn memory_and_swap(group: &Path, host_swap: usize) -> Option<usize> {
    let read = |file| number(group, file, 0);
    let memory = read("memory.max").or_else(|| read("memory.limit_in_bytes"))?;
    let swap = read("memory.swap.max").unwrap_or(host_swap).min(host_swap);
    Some(memory.saturating_add(swap).min(read("memory.memsw.limit_in_bytes").unwrap_or(usize::MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The CPU quotas and the memory limits, on a host with 50 bytes of swap.
    fn amounts(membership: &str, files: &[(&str, &str)]) -> [Vec<usize>; 2] {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in files.iter().map(|(name, text)| (mount.path().join(name), text)) {
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, format!("{text}\n"))).unwrap();
        }
        let of = |controller| groups(mount.path(), membership, controller);
        [limits(&of("cpu"), cpu_quota), limits(&of("memory"), |group| memory_and_swap(group, 50))]
            .map(|limits| limits.iter().map(|limit| limit.amount).collect())
    }

    #[test]
    fn every_group_around_ours_counts() {
        let files = [
            ("pod/box/task/cpu.max", "max 100000"),
            ("pod/box/task/memory.max", "max"),
            ("pod/box/cpu.max", "150000 100000"),
            ("pod/box/memory.max", "1000"),
            ("pod/box/memory.swap.max", "0"),
            ("pod/cpu.max", "200000 50000"),
            ("pod/memory.max", "3000"),
            ("pod/memory.swap.max", "max"),
            ("pod/other/cpu.max", "1000 100000"),
        ];
        assert_eq!(amounts("0::/pod/box/task\n", &files), [[1500, 4000], [1000, 3050]]);
        assert_eq!(amounts("0::/../elsewhere\n", &[("memory.max", "1000")]), [[0; 0]; 2]);
    }

    #[test]
    fn a_version_1_container_has_its_group_at_the_top() {
        let membership = "4:memory:/docker/1f\n3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n0::/\n";
        let files = [
            ("cpu/cpu.cfs_quota_us", "250000"),
            ("cpu/cpu.cfs_period_us", "100000"),
            ("memory/memory.limit_in_bytes", "1000"),
            ("memory/memory.memsw.limit_in_bytes", "1020"),
        ];
        assert_eq!(amounts(membership, &files), [[2500], [1020]]);
        assert_eq!(amounts(membership, &[("cpu/cpu.cfs_quota_us", "-1"), files[1]]), [[0; 0]; 2]);
    }
}
