//! The main job, through every way of compiling and running it.

use crate::common::*;
use iree_collectives_tests::sandbox::{installed, repository};
use std::{env, process::Command};

const LISTS: &str = "--function main --inputs in0.npy in1.npy --outputs out0.npy out1.npy";

fn plugin_path(sandbox: &Sandbox) -> String {
    sandbox
        .run(sandbox.command(installed("iree-collectives-compile")).arg("--print-plugin-path"))
        .assert_success()
        .stdout
        .trim()
        .into()
}

/// Also checks whether the plugin ran, which a right answer alone does not show.
fn check_one_and_two_ranks(has_manifest: bool, compile: impl Fn(&Sandbox, &str)) {
    let sandbox = Sandbox::default();
    sandbox.save_shards(2, vector_of);
    for (ranks, files) in [(1, "--inputs in0.npy --outputs out0.npy"), (2, LISTS)] {
        compile(&sandbox, &sum_program(ranks));
        assert_eq!(sandbox.run_rank(0, "--describe").stdout.starts_with(&format!("ranks: {ranks} ")), has_manifest);
        for (driver, backend) in
            ["local-sync", "local-task"].into_iter().flat_map(|driver| [(driver, "shm"), (driver, "mpi")])
        {
            sandbox.run_rank(ranks, &format!("--driver={driver} --backend {backend} {files}")).assert_success();
            let expected = if ranks == 1 { [1, 2, 3, 4] } else { [6, 8, 10, 12] };
            sandbox.assert_shards(ranks, |_| vec![Array::f32(&[4], |offset| expected[offset])]);
        }
    }
}

#[test]
fn compiled_by_the_launcher() {
    check_one_and_two_ranks(true, Sandbox::compile);
}

#[test]
fn compiled_by_iree_compile_with_the_plugin() {
    check_one_and_two_ranks(true, |sandbox, program| {
        sandbox.compile_stock(program, &format!("--iree-load-plugin={}", plugin_path(sandbox)))
    });
}

#[test]
fn iree_compile_with_the_plugin_and_no_target_names_the_flags() {
    let sandbox = prepared(2, &sum_program(2));
    for flags in [&[][..], &["--iree-hal-target-device=local"]] {
        let mut command = sandbox.command(installed("iree-compile"));
        command
            .arg(format!("--iree-load-plugin={}", plugin_path(&sandbox)))
            .args(["m.mlir", "-o", "m.vmfb"])
            .args(flags);
        let outcome = sandbox.run(&mut command);
        assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("target-device-backends"), "{outcome:?}");
    }
}

#[test]
fn compiled_by_compile_str() {
    const SCRIPT: &str = "import sys, iree.compiler.tools as tools
open('m.vmfb', 'wb').write(tools.compile_str(sys.argv[1], target_backends=['llvm-cpu'], input_type='stablehlo'))";
    check_one_and_two_ranks(true, |sandbox, program| {
        let mut python = sandbox.command(installed("python"));
        sandbox
            .run(python.args(["-c", SCRIPT, program]).env("IREE_LOAD_PLUGINS", plugin_path(sandbox)))
            .assert_success();
    });
}

#[test]
fn compiled_by_the_stock_compiler_alone() {
    check_one_and_two_ranks(false, |sandbox, program| sandbox.compile_stock(program, ""));
}

pub fn strided_program() -> String {
    let groups: Vec<Vec<usize>> = (0..4).map(|first| (first..16).step_by(4).collect()).collect();
    program::one_op(16, VECTOR, VECTOR, &program::all_reduce("%arg0", VECTOR, &groups))
}

#[test]
fn sixteen_ranks_get_their_strided_groups_sums() {
    let sandbox = prepared(16, &strided_program());
    sandbox.run_shards(16, "").assert_success();
    sandbox.assert_shards(16, |rank| sum_over((rank % 4..16).step_by(4)));

    // A stock module splits its channel on every call.
    sandbox.compile_stock(&strided_program(), "");
    sandbox.run_shards(2, "--steps 3 --workers 2").assert_success();
    sandbox.assert_shards(16, |rank| sum_over((rank % 4..16).step_by(4)));
}

#[test]
fn a_module_with_empty_groups_runs_on_any_rank_count() {
    let body = format!("%y = {}\nreturn %y : {VECTOR}", program::all_reduce("%arg0", VECTOR, &[]));
    let sandbox = prepared(5, &program::module_with("", &[VECTOR], &[VECTOR], &body));
    for (flags, ranks) in [("--ranks 3", 3), ("", 5)] {
        sandbox.run_shards(0, flags).assert_success();
        sandbox.assert_shards(ranks, |_| sum_over(0..ranks));
    }
}

/// Creating a device must not disturb the ranks that are already running.
#[test]
fn many_ranks_start_side_by_side() {
    let sandbox = prepared(64, &sum_program(64));
    for _ in 0..40 {
        sandbox.run_rank(0, "--inputs in{rank}.npy --result broadcast=y.npy").assert_success();
        assert_eq!(sandbox.load("y.npy"), sum_over(0..64));
    }
}

#[test]
fn a_wrong_rank_count_names_both_counts() {
    let sandbox = prepared(4, &sum_program(4));
    sandbox.run_rank(2, LISTS).assert_error(&["m.vmfb needs 4 ranks, but the job has 2"]);
    sandbox.run_shards(3, "").assert_error(&["4 ranks cannot be dealt evenly to 3 processes"]);
    sandbox
        .run_rank(0, &format!("{LISTS} --ranks 4"))
        .assert_error(&["--ranks is for 4 ranks, but --inputs lists 2 files"]);
}

#[test]
fn without_a_launcher_mpi_is_not_even_loaded() {
    let sandbox = prepared(2, &sum_program(2));
    let outcome = sandbox.run(sandbox.run_rank_command(0, LISTS).env("LD_DEBUG", "libs")).assert_success();
    assert!(outcome.stderr.contains("libc.so") && !outcome.stderr.contains("libmpi"));
}

#[test]
fn another_mpis_launcher_is_explained() {
    let sandbox = prepared(2, &sum_program(2));
    let outcome = sandbox.run(sandbox.run_rank_command(0, LISTS).envs([("PMI_RANK", "0"), ("PMI_SIZE", "2")]));
    outcome.assert_error(&["started 2 processes", "MPI sees 1", "different MPI"]);
}

#[test]
fn the_examples_run() {
    let path =
        env::join_paths([installed("")].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    for (name, expected) in [
        ("all_reduce", "rank 3: [13.0, 14.0, 15.0, 16.0] -> [28.0, 32.0, 36.0, 40.0]"),
        ("grouped_variable", "[ 0.  4.  8. 12.]\n [16. 20. 24. 28.]]"),
        ("resident_weights", "(16, 2, 4, 4) equal to NumPy: True"),
        ("device_loop", "(10, 2, 4) equal to NumPy: True"),
    ] {
        let sandbox = Sandbox::default();
        let mut script: Command = sandbox.command(repository().join(format!("examples/{name}/run.sh")));
        assert!(sandbox.run(script.env("PATH", &path)).assert_success().stdout.contains(expected), "{name}");
    }
}
