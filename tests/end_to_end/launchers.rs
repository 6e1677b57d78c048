//! One installation runs under every MPI, and alone where it is not launched.
//!
//! `make test-mpis` runs the conformance suite and the faults under each.

use crate::common::*;
use iree_collectives_tests::sandbox::{Launcher, SHARDS, installed};
use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

const LIBRARY: &str = "IREE_COLLECTIVES_MPI";
const LAUNCHER: &str = "IREE_COLLECTIVES_LAUNCHER";

pub fn library_of(launcher: Launcher) -> PathBuf {
    let name = if launcher == Launcher::OpenMpi5 { "libmpi.so.40" } else { "libmpi.so.12" };
    launcher.prefix().unwrap().join("lib").join(name)
}

/// The MPI that a successful `command` loaded.
fn loaded_by(sandbox: &Sandbox, command: &mut Command) -> PathBuf {
    let stderr = sandbox.run(command.env("LD_DEBUG", "libs")).assert_success().stderr;
    sandbox.assert_shards(2, |_| sum_over(0..2));
    let started = stderr.lines().filter_map(|line| line.split_once("calling init: ")).map(|(_, path)| path);
    let mut libraries: Vec<_> = started.filter(|path| path.contains("/libmpi.so")).collect();
    libraries.dedup();
    assert_eq!(libraries.len(), 1, "{libraries:?}");
    libraries[0].into()
}

#[test]
fn each_launcher_gets_its_own_library_even_through_a_script() {
    let mut sandbox = prepared(2, &sum_program(2));
    for launcher in Launcher::all() {
        sandbox.launcher = launcher;
        let mut command = sandbox.launch(2, "sh");
        command.args(["-c", "\"$@\" && true", "sh"]).arg(installed("run_rank"));
        command.args(["--module=m.vmfb", "--backend=mpi"]).args(SHARDS.split(' '));
        let library = loaded_by(&sandbox, &mut command);
        match launcher {
            Launcher::OpenMpi4 => assert!(!library.starts_with(Launcher::OpenMpi5.prefix().unwrap())),
            _ => assert_eq!(library, library_of(launcher)),
        }
    }
}

#[test]
fn a_library_is_found_in_a_module_beside_us_on_the_path_or_by_name() {
    let sandbox = prepared(2, &sum_program(2));
    let (prefix, library) = (Launcher::Mpich.prefix().unwrap(), library_of(Launcher::Mpich));
    // What srun --mpi=pmi2 says of a single task.
    let run_rank = |program: PathBuf| {
        let mut command = sandbox.command(program);
        command.envs([("PMI_RANK", "0"), ("PMI_SIZE", "1")]);
        command.args(["--module=m.vmfb", "--backend=mpi"]).args(SHARDS.split(' '));
        command
    };
    for (variable, value) in
        [("LD_LIBRARY_PATH", &prefix.join("lib")), ("PATH", &prefix.join("bin")), (LIBRARY, &library)]
    {
        assert_eq!(loaded_by(&sandbox, run_rank(installed("run_rank")).env(variable, value)), library, "{variable}");
    }

    // As pip and conda install both.
    fs::create_dir(sandbox.path("bin")).unwrap();
    symlink(prefix.join("lib"), sandbox.path("lib")).unwrap();
    assert!(sandbox.command("cp").arg(installed("run_rank")).arg("bin").status().unwrap().success());
    assert_eq!(loaded_by(&sandbox, &mut run_rank(sandbox.path("bin/run_rank"))), sandbox.path("lib/libmpi.so.12"));
}

#[test]
fn a_library_that_does_not_fit_is_explained() {
    let mut sandbox = prepared(2, &sum_program(2));
    sandbox.launcher = Launcher::Mpich;
    let run = |variable, value: PathBuf| sandbox.run(sandbox.run_rank_command(2, SHARDS).env(variable, value));
    run(LIBRARY, "absent.so".into()).assert_error(&["IREE_COLLECTIVES_MPI names absent.so", "No such file"]);
    run(LIBRARY, "libm.so.6".into()).assert_error(&["neither Open MPI's binary interface nor MPICH's"]);
    run(LAUNCHER, "no".into()).assert_error(&["IREE_COLLECTIVES_LAUNCHER is 'no'; choose auto or none"]);
}

#[test]
fn a_later_host_that_cannot_start_says_why_once() {
    let sandbox = prepared(2, &sum_program(2));
    let run = |place| {
        let mut command = sandbox.run_rank_command(0, SHARDS);
        command.envs([("PMI_RANK", "2"), ("PMI_SIZE", "4"), ("MPI_LOCALRANKID", place), (LIBRARY, "absent.so")]);
        sandbox.run(&mut command)
    };
    run("0").assert_error(&["this needs MPI"]);
    let second = run("1");
    assert_eq!((second.status.code(), &second.stderr[..]), (Some(1), ""));
}

#[test]
fn a_shell_inside_slurm_runs_threads() {
    let sandbox = prepared(2, &sum_program(2));
    for backend in ["auto", "shm"] {
        let mut command = sandbox.run_rank_command(0, &format!("{SHARDS} --backend {backend}"));
        sandbox.run(command.envs([("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "4")])).assert_success();
        sandbox.assert_shards(2, |_| sum_over(0..2));
    }
}

#[test]
fn with_no_launcher_each_process_runs_a_job_of_its_own() {
    let sandbox = prepared(2, &sum_program(2));
    let flags = |name: &str| format!("--inputs in{{rank}}.npy --result broadcast={name}");
    let mut command = sandbox.run_rank_command(1, &flags("a.npy"));
    command.args([":", "-n", "1"]).arg(installed("run_rank")).arg("--module=m.vmfb").args(flags("b.npy").split(' '));
    sandbox.run(command.env(LAUNCHER, "none")).assert_success();
    assert_eq!([sandbox.load("a.npy"), sandbox.load("b.npy")], [sum_over(0..2), sum_over(0..2)]);

    let mut command = sandbox.run_rank_command(1, "--backend=mpi");
    command.args([":", "-n", "1", "true"]);
    sandbox.run(command.env(LAUNCHER, "none")).assert_error(&["the mpi backend would join the launcher's job"]);
}

#[test]
fn a_launcher_that_gives_only_a_port_still_makes_one_job() {
    let mut sandbox = prepared(2, &sum_program(2));
    sandbox.launcher = Launcher::Mpich;
    let mut command = sandbox.command(Launcher::Mpich.prefix().unwrap().join("bin/mpiexec"));
    command.env("MPIEXEC_TIMEOUT", "60").args(["-iface", "lo", "-pmi-port", "-n", "2"]).arg(installed("run_rank"));
    command.arg("--module=m.vmfb").args(SHARDS.split(' ')).env("IREE_COLLECTIVES_SHOW_PLACEMENT", "1");
    assert!(sandbox.run(&mut command).assert_success().stderr.contains("process 1 on"));
    sandbox.assert_shards(2, |_| sum_over(0..2));
}

#[test]
fn a_library_that_is_already_loaded_is_used_under_any_name() {
    let mut sandbox = prepared(2, &sum_program(2));
    sandbox.launcher = Launcher::Mpich;
    let standard = Launcher::Mpich.prefix().unwrap().join("lib/libmpi_abi.so.1");
    let mut command = sandbox.launch(2, "env");
    command.arg(format!("LD_PRELOAD={}", standard.display())).arg(installed("run_rank"));
    command.args(["--module=m.vmfb", "--backend=mpi"]).args(SHARDS.split(' '));
    let stderr = sandbox.run(command.env("IREE_COLLECTIVES_SHOW_PLACEMENT", "1")).assert_success().stderr;
    assert_eq!(stderr.matches(&format!("using {}", standard.display())).count(), 2, "{stderr}");
    sandbox.assert_shards(2, |_| sum_over(0..2));
}

#[test]
fn a_script_that_has_only_loaded_the_library_leaves_us_its_place() {
    let mut sandbox = prepared(2, &sum_program(2));
    for launcher in [Launcher::OpenMpi5, Launcher::Mpich] {
        sandbox.launcher = launcher;
        let mut command = sandbox.launch(2, "env");
        command.arg(format!("LD_PRELOAD={}", library_of(launcher).display()));
        command.args(["sh", "-c", "\"$@\" && true", "sh"]).arg(installed("run_rank"));
        command.arg("--module=m.vmfb").args(SHARDS.split(' ')).env("IREE_COLLECTIVES_SHOW_PLACEMENT", "1");
        assert!(sandbox.run(&mut command).assert_success().stderr.contains("process 1 on"));
        sandbox.assert_shards(2, |_| sum_over(0..2));
    }
}

#[test]
fn another_familys_standard_library_and_variables_are_passed_over() {
    let sandbox = prepared(2, &sum_program(2));
    // The copy hides the launcher's installation, as srun or a container does.
    assert!(sandbox.command("sh").args(["-c", "cp -L $(command -v mpirun) launch"]).status().unwrap().success());
    let mut command = sandbox.command(sandbox.path("launch"));
    command.args(["--oversubscribe", "--timeout", "60", "-n", "2"]).arg(installed("run_rank"));
    command.arg("--module=m.vmfb").args(SHARDS.split(' '));
    command.env("LD_LIBRARY_PATH", Launcher::Mpich.prefix().unwrap().join("lib"));
    command.envs([("PMI_FD", "99"), ("PMI_RANK", "0"), ("PMI_SIZE", "1")]);
    assert!(loaded_by(&sandbox, &mut command).ends_with("libmpi.so.40"));
}
