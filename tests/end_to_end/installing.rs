//! Each way of installing gives commands that run the main job.

use crate::common::*;
use iree_collectives_tests::sandbox::{Launcher, SHARDS, installed, repository};
use std::{
    collections::BTreeSet,
    env::{self, consts::ARCH},
    path::Path,
    time::Duration,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn run_main_job(sandbox: &Sandbox, run_rank: &Path) -> String {
    let mut command = sandbox.launch(4, run_rank);
    command.arg("--module=m.vmfb").args(SHARDS.split(' ')).env("IREE_COLLECTIVES_SHOW_PLACEMENT", "1");
    let stderr = sandbox.run(&mut command).assert_success().stderr;
    sandbox.assert_shards(4, |_| sum_over(0..4));
    stderr
}

#[test]
fn everything_has_the_workspaces_version() {
    let sandbox = Sandbox::default();
    let printed =
        |command, words: &[&str]| sandbox.run(sandbox.command(installed(command)).args(words)).assert_success().stdout;
    for command in ["run_rank", "iree-collectives-compile", "iree-collectives-import"] {
        assert_eq!(printed(command, &["--version"]), format!("{command} {VERSION}\n"));
    }
    let script =
        "import importlib.metadata as m, iree_collectives as ic; print(ic.__version__, m.version('iree-collectives'))";
    assert_eq!(printed("python", &["-c", script]), format!("{VERSION} {VERSION}\n"));
}

#[test]
#[ignore = "make test-linked"]
fn linked_to_the_systems_mpi() {
    let shown = run_main_job(&prepared(4, &example("all_reduce")), &repository().join("target/linked/run_rank"));
    assert!(shown.contains("using the MPI that this was built with"), "{shown}");
}

/// A fresh environment with only `requirement`, whose own commands compile the main job and run it under every MPI.
fn install_and_run(requirement: &str) -> Sandbox {
    let mut sandbox = Sandbox::default();
    sandbox.limit = Duration::from_secs(5400);
    sandbox.run(sandbox.command("python3").args(["-m", "venv", "fresh"])).assert_success();
    sandbox.run(sandbox.command(sandbox.path("fresh/bin/pip")).args(["install", requirement])).assert_success();

    sandbox.limit = Duration::from_secs(120);
    sandbox.write("m.mlir", example("all_reduce"));
    sandbox.save_shards(4, vector_of);
    let mut compile = sandbox.command(sandbox.path("fresh/bin/iree-collectives-compile"));
    sandbox.run(compile.args(["m.mlir", "-o", "m.vmfb"])).assert_success();
    for launcher in Launcher::all() {
        sandbox.launcher = launcher;
        run_main_job(&sandbox, &sandbox.path("fresh/bin/run_rank"));
    }
    let script = "import iree_collectives; print(iree_collectives.load('m.vmfb').session().ranks)";
    let outcome = sandbox.run(sandbox.command(sandbox.path("fresh/bin/python")).args(["-c", script]));
    assert_eq!(outcome.assert_success().stdout, "4\n");
    sandbox
}

#[test]
#[ignore = "make test-wheel"]
fn pip_installs_the_wheel_and_it_runs_on_glibc_2_28() {
    let wheel = repository().join(format!("dist/iree_collectives-{VERSION}-cp311-abi3-manylinux_2_28_{ARCH}.whl"));
    let sandbox = install_and_run(wheel.to_str().unwrap());

    let prefix = repository().join("target/glibc-2.28");
    let glibc = prefix.join(format!("{ARCH}-conda-linux-gnu/sysroot/lib64"));
    let folders = env::join_paths([&glibc, &prefix.join("lib")]).unwrap();
    let loader = if ARCH == "x86_64" { "ld-linux-x86-64.so.2" } else { "ld-linux-aarch64.so.1" };
    let mut command = sandbox.command(glibc.join(loader));
    command.arg("--library-path").arg(folders).arg(sandbox.path("fresh/bin/run_rank"));
    sandbox.run(command.arg("--module=m.vmfb").args(SHARDS.split(' '))).assert_success();
    sandbox.assert_shards(4, |_| sum_over(0..4));
}

/// So it builds as the next test's checkout does.
#[test]
#[ignore = "make test-wheel"]
fn pip_gets_every_tracked_file_in_the_source_package() {
    let (sandbox, name) = (Sandbox::default(), format!("iree_collectives-{VERSION}"));
    let list = |program, words: &[&str]| {
        sandbox.run(sandbox.command(program).current_dir(repository()).args(words)).assert_success().stdout
    };
    let (tracked, packed) = (list("git", &["ls-files"]), list("tar", &["tf", &format!("dist/{name}.tar.gz")]));
    let packed = BTreeSet::from_iter(packed.lines().map(|path| &path[name.len() + 1..]));
    assert_eq!(packed, BTreeSet::from_iter(tracked.lines().chain(["PKG-INFO"])));
}

/// This builds the last commit from nothing.
#[test]
#[ignore = "make test-wheel"]
fn pip_installs_from_a_git_url() {
    let sandbox = Sandbox::default();
    let commit = sandbox.run(sandbox.command("git").current_dir(repository()).args(["rev-parse", "HEAD"])).stdout;
    install_and_run(&format!("iree-collectives @ git+file://localhost{}@{}", repository().display(), commit.trim()));
}
