//! Under a container's limits and walls, and on NUMA nodes.
//!
//! The limits and the nodes are files in the kernel's format, which a private mount lays over the kernel's own.

use crate::{common::*, faults};
use iree_collectives_tests::{
    program::{all_reduce, everyone, module},
    sandbox::{SHARDS, Started, installed, wait_for},
    this_process::allowed_cores,
};
use rustix::process::{Pid, Signal, kill_process};
use std::{fs, io::Write, os::unix::fs::PermissionsExt, process::Command};

const SHOW: &str = "IREE_COLLECTIVES_SHOW_PLACEMENT";
const CGROUPS: &str = "/sys/fs/cgroup";
const NODES: &str = "/sys/devices/system/node";

/// Two of the cores that the tests may use. `None`, with a note, without those or without private mounts.
fn two_cores() -> Option<[usize; 2]> {
    let mut cores = allowed_cores();
    let can_mount = Command::new("unshare").args(["-rm", "true"]).output().is_ok_and(|it| it.status.success());
    let found = cores.next().zip(cores.next()).filter(|_| can_mount).map(Into::into);
    if found.is_none() {
        // Written directly, because the test harness hides what a passing test prints.
        let _ = std::io::stderr().write_all(b"skipped: this needs two cores, and user namespaces\n");
    }
    found
}

/// The words that run a command with the sandbox's `folder` in the place of `place`.
fn laying(folder: &str, place: &str) -> [String; 6] {
    ["unshare", "-rm", "sh", "-c", &format!("mount --bind {folder} {place} && exec \"$@\""), "sh"].map(Into::into)
}

/// `run_rank` on `cores`, with `outer` words before its launcher and `inner` ones after.
fn wrapped(
    sandbox: &Sandbox,
    cores: &[usize],
    [outer, inner]: [&[String]; 2],
    processes: usize,
    flags: &str,
) -> Command {
    let mut command = sandbox.command("taskset");
    command.args(["-c", &Vec::from_iter(cores.iter().map(usize::to_string)).join(",")]).args(outer).env(SHOW, "1");
    if processes > 0 {
        command.args(format!("mpirun --timeout 100 --oversubscribe --bind-to none -n {processes}").split(' '));
        // It copies through /proc's own permissions.
        command.env("OMPI_MCA_btl_vader_single_copy_mechanism", "none");
    }
    command.args(inner).arg(installed("run_rank")).arg("--module=m.vmfb").args(flags.split(' '));
    command
}

#[test]
fn ranks_that_pass_the_memory_limit_between_them_are_told_so() {
    let Some(cores) = two_cores() else { return };
    // Each rank holds two tensors of 32 MB.
    let large = "tensor<2000000x4xf32>";
    let body = format!(
        "%x = stablehlo.broadcast_in_dim %arg0, dims = [1] : ({VECTOR}) -> {large}\n%sum = {}
         %row = stablehlo.slice %sum [0:1, 0:4] : ({large}) -> tensor<1x4xf32>
         %out = stablehlo.reshape %row : (tensor<1x4xf32>) -> {VECTOR}\nreturn %out : {VECTOR}",
        all_reduce("%x", large, &everyone(2))
    );
    let (sandbox, container) = (prepared(2, &module(2, &[VECTOR], &[VECTOR], &body)), laying("limits", CGROUPS));
    sandbox.write("limits/memory.swap.max", "0\n");
    for processes in [0, 2] {
        let run = |limit: usize| {
            sandbox.write("limits/memory.max", format!("{limit}\n"));
            sandbox.run(&mut wrapped(&sandbox, &cores, [&container, &[]], processes, &format!("{SHARDS} --steps 20")))
        };
        run(100 << 20).assert_error(&["out of memory", "under its cgroup's limit of 104857600"]);
        assert!(run(300 << 20).assert_success().stderr.contains("limited to 300 MiB"));
        sandbox.assert_shards(2, |_| sum_over(0..2));
    }
}

#[test]
fn a_cpu_quota_is_shared_only_within_its_container() {
    let Some(cores) = two_cores() else { return };
    let sandbox = prepared(2, &sum_program(2));
    ["box0", "box1"].iter().for_each(|name| sandbox.write(&format!("{name}/cpu.max"), "100000 100000\n"));
    let (one_for_both, one_each) = (laying("box0", CGROUPS), laying("box$OMPI_COMM_WORLD_RANK", CGROUPS));
    for (words, share) in [([&one_for_both[..], &[]], ": less than 1 of cores"), ([&[], &one_each], ": 1 of cores")] {
        let stderr = sandbox.run(&mut wrapped(&sandbox, &cores, words, 2, SHARDS)).assert_success().stderr;
        assert_eq!(stderr.matches(share).count(), 2, "{stderr}");
        sandbox.assert_shards(2, |_| sum_over(0..2));
    }
}

#[test]
fn processes_that_cannot_open_each_others_descriptors_still_write_one_result() {
    let Some(cores) = two_cores() else { return };
    let sandbox = prepared(2, &sum_program(2));
    // The kernel hides a process from those that lack its capabilities.
    sandbox.write("second", "#!/bin/sh\n[ $OMPI_COMM_WORLD_RANK = 0 ] || set -- setpriv --bounding-set=-all --inh-caps=-all \"$@\"\nexec \"$@\"\n");
    fs::set_permissions(sandbox.path("second"), fs::Permissions::from_mode(0o755)).unwrap();
    let (as_root, second) = (["unshare".into(), "-r".into()], ["./second".into()]);
    let run = |backend| {
        let flags = format!("--inputs in{{rank}}.npy --result each=y.npy --backend={backend}");
        sandbox.run(&mut wrapped(&sandbox, &cores, [&as_root, &second], 2, &flags))
    };
    let files = sandbox.files();
    run("shm").assert_error(&["processes that can open each other's files in /proc"]);
    for backend in ["auto", "mpi"] {
        run(backend).assert_success();
        assert_eq!(sandbox.load("y.npy"), [Array::f32(&[2, 4], |offset| 6 + 2 * (offset % 4))]);
        fs::remove_file(sandbox.path("y.npy")).unwrap();
        assert_eq!(sandbox.files(), files);
    }
}

/// The name and the cores of each of a process's ranks and workers, in order, once there are `count`.
fn pinned_threads(sandbox: &Sandbox, process: Pid, count: usize) -> Vec<String> {
    let describe = |thread: fs::DirEntry| {
        let status = fs::read_to_string(thread.path().join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let name = field("Name:").map(|name| if name.starts_with("iree-worker") { "worker" } else { name })?;
        (name == "worker" || name.starts_with("rank")).then_some(format!("{name} on {}", field("Cpus_allowed_list:")?))
    };
    let list = || {
        let threads = fs::read_dir(format!("/proc/{}/task", process.as_raw_pid())).unwrap().flatten();
        Some(Vec::from_iter(threads.filter_map(describe))).filter(|found| found.len() == count)
    };
    let mut threads = wait_for(sandbox.limit / 4, list).expect("the workers start");
    threads.sort();
    threads
}

fn stop(mut job: Started) -> String {
    kill_process(job.process_of(0), Signal::TERM).unwrap();
    job.finish().assert_error(&["SIGTERM"]).stderr
}

#[test]
fn each_ranks_threads_and_pool_are_on_one_node_within_the_launchers_cores() {
    let Some(cores @ [first, second]) = two_cores() else { return };
    let program = faults::endless(&faults::kinds(2)[0]);
    let (mut sandbox, machine) = (prepared(2, &program), laying("nodes", NODES));
    // IREE's workers start at once. Native code's start when needed, and inherit their rank's cores.
    sandbox.pipeline = Pipeline::Iree;
    sandbox.compile(&program);
    // The kernel has memory only on the first of these.
    sandbox.write("nodes/node0/cpulist", format!("{first}\n"));
    sandbox.write("nodes/node999/cpulist", format!("{second}\n"));
    let command =
        |cores, processes| wrapped(&sandbox, cores, [&[], &machine], processes, &format!("{SHARDS} --workers=2"));
    let threads_of =
        |rank, core| [format!("rank {rank} on {core}"), format!("worker on {core}"), format!("worker on {core}")];
    let of_both = |cores: [usize; 2]| {
        let mut threads = [threads_of(0, cores[0]), threads_of(1, cores[1])].concat();
        threads.sort();
        threads
    };

    let mut job = sandbox.start(&mut command(&cores, 0));
    let process = job.process_of(1);
    assert_eq!(pinned_threads(&sandbox, process, 6), of_both(cores));
    let maps = fs::read_to_string(format!("/proc/{}/numa_maps", process.as_raw_pid())).unwrap();
    assert!(maps.lines().any(|line| line.contains(" prefer:0 ") && line.contains(" N0=")), "{maps}");
    let shown = stop(job);
    assert!(shown.contains(&format!("rank 0: 1 of cores {first} on node 0, with its pool\n")), "{shown}");
    assert!(shown.contains(&format!("rank 1: 1 of cores {second} on node 999, without its pool")), "{shown}");

    let mut job = sandbox.start(&mut command(&cores, 2));
    (0..2)
        .for_each(|rank| assert_eq!(pinned_threads(&sandbox, job.process_of(rank), 3), threads_of(rank, cores[rank])));
    stop(job);

    let mut job = sandbox.start(&mut command(&cores[1..], 0));
    assert_eq!(pinned_threads(&sandbox, job.process_of(1), 6), of_both([second; 2]));
    stop(job);

    let shown = stop(sandbox.start(command(&cores, 0).env("IREE_COLLECTIVES_NUMA", "none")));
    assert!(shown.contains("rank 1: 1 of cores") && !shown.contains(" on node "), "{shown}");
}
