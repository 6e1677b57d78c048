//! Each fault ends the job in time, with one message, and leaves nothing behind.

use crate::common::*;
use iree_collectives_tests::{
    program::{all_reduce, all_reduce_with, branch_on_rank_1, everyone, matrix, module, region, repeat},
    sandbox::{Outcome, SHARDS, installed, wait_for},
};
use rustix::process::{Pid, Signal, kill_process};
use std::{fs, os::unix::fs::PermissionsExt, thread, time::Duration};

const TIMEOUT: u64 = 1;
/// As (processes, backend): shared memory, MPI, and threads.
const SETTINGS: [(usize, &str); 3] = [(2, "shm"), (2, "mpi"), (0, "shm")];

/// A kind's name in messages, and ops that make `%out` from `%arg0` with it.
pub struct Kind(&'static str, pub String);

pub fn kinds(ranks: usize) -> Vec<Kind> {
    let (groups, add, wide) = (
        format!("replica_groups = {}", matrix(&everyone(ranks))),
        region("add", "f32"),
        format!("tensor<{}xf32>", 4 * ranks),
    );
    let ring: Vec<_> = (0..ranks).map(|rank| vec![rank, (rank + 1) % ranks]).collect();
    let op = |name: &str, rest: String| format!("%out = \"stablehlo.{name}\"(%arg0) {rest} : ({VECTOR}) -> {VECTOR}");
    let copies = format!("{} dim = 0 : ({}) -> {wide}", "%arg0, ".repeat(ranks), vec![VECTOR; ranks].join(", "));
    vec![
        Kind("all_reduce", op("all_reduce", format!("{add} {{{groups}}}"))),
        Kind("broadcast", op("collective_broadcast", format!("{{{groups}}}"))),
        Kind("reduce", op("collective_reduce", format!("{add} {{{groups}}}"))),
        Kind("send_recv", op("collective_permute", format!("{{source_target_pairs = {}}}", matrix(&ring)))),
        Kind("all_to_all", op("all_to_all", format!("{{{groups}, split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = {ranks} : i64}}"))),
        Kind(
            "all_gather",
            format!(
                "%all = \"stablehlo.all_gather\"(%arg0) {{{groups}, all_gather_dim = 0 : i64}} : ({VECTOR}) -> {wide}
                 %out = stablehlo.slice %all [2:6] : ({wide}) -> {VECTOR}"
            ),
        ),
        Kind(
            "reduce_scatter",
            format!(
                "%all = stablehlo.concatenate {copies}
                 %out = \"stablehlo.reduce_scatter\"(%all) {add} {{{groups}, scatter_dimension = 0 : i64}} : ({wide}) -> {VECTOR}"
            ),
        ),
    ]
}

const NOTHING: &str = "%out = stablehlo.abs %arg0 : tensor<4xf32>";

/// After one all-reduce that succeeds, rank 1 goes its own way.
pub fn diverging(ranks: usize, on_rank_1: &str, elsewhere: &str) -> String {
    let first = all_reduce_with("maximum", "%arg0", VECTOR, &everyone(ranks));
    let branch = branch_on_rank_1(VECTOR, on_rank_1, elsewhere);
    module(
        ranks,
        &[VECTOR],
        &[VECTOR],
        &format!("%first = {first}\n{branch}\n%y = stablehlo.add %first, %branch : {VECTOR}\nreturn %y : {VECTOR}"),
    )
}

pub fn endless(Kind(_, ops): &Kind) -> String {
    let body = ops.replace("%arg0", "%value").replace("%out", "%next");
    module(2, &[VECTOR], &[VECTOR], &format!("{}\nreturn %loop#1 : {VECTOR}", repeat(1 << 60, VECTOR, &body)))
}

fn flags(backend: &str) -> String {
    format!("{SHARDS} --backend {backend} --timeout {TIMEOUT}")
}

/// Runs a job that must fail, and checks all but its message.
pub fn failing(sandbox: &Sandbox, job: impl FnOnce() -> Outcome) -> Outcome {
    sandbox.write("out0.npy", "earlier");
    let files = sandbox.files();
    let outcome = job();
    assert!(!outcome.status.success() && outcome.elapsed < Duration::from_secs(TIMEOUT + 5), "{outcome:?}");
    let is_ours = |(pid, _): &(Pid, _)| {
        fs::read_to_string(format!("/proc/{}/comm", pid.as_raw_pid())).is_ok_and(|name| name != "sleep\n")
    };
    assert!(
        wait_for(Duration::from_secs(2), || (!sandbox.processes().iter().any(is_ours)).then_some(())).is_some(),
        "a process is left"
    );
    assert_eq!((sandbox.files(), fs::read(sandbox.path("out0.npy")).unwrap()), (files, b"earlier".to_vec()));
    outcome
}

/// Side by side, since these jobs mostly wait.
fn for_each_kind(check: impl Fn(usize, &[Kind]) + Sync) {
    let kinds = &kinds(2);
    thread::scope(|scope| {
        for first in 0..2 {
            let check = &check;
            scope.spawn(move || (first..kinds.len()).step_by(2).for_each(|index| check(index, kinds)));
        }
    });
}

fn fails_everywhere(program: &str, phrases: &[&str]) {
    let sandbox = prepared(2, program);
    for (processes, backend) in SETTINGS {
        failing(&sandbox, || sandbox.run_rank(processes, &flags(backend))).assert_error(phrases);
    }
}

#[test]
fn different_kinds_are_a_mismatch() {
    for_each_kind(|index, kinds| {
        let (Kind(ours, elsewhere), Kind(theirs, on_rank_1)) = (&kinds[index], &kinds[(index + 1) % kinds.len()]);
        let sides = [format!("rank 0 called {ours}"), format!("rank 1 called {theirs}")];
        fails_everywhere(
            &diverging(2, on_rank_1, elsewhere),
            &["mismatched collectives", &sides[0], &sides[1], "at m.mlir:"],
        );
    });
}

#[test]
fn different_reducers_types_and_counts_are_a_mismatch() {
    let sum = format!("%out = {}", all_reduce("%arg0", VECTOR, &everyone(2)));
    let through = |tensor: &str, there: &str, back: &str| {
        let sum = all_reduce("%x", tensor, &everyone(2));
        format!(
            "%x = stablehlo.{there} : ({VECTOR}) -> {tensor}\n%sum = {sum}\n%out = stablehlo.{back} : ({tensor}) -> {VECTOR}"
        )
    };
    let broadcast = "broadcast_in_dim %arg0, dims = [1]";
    for (on_rank_1, phrase) in [
        (sum.replace("add", "multiply"), "rank 1 called all_reduce (product) of 4 x f32"),
        (through("tensor<4xi32>", "convert %arg0", "convert %sum"), "rank 1 called all_reduce (sum) of 4 x i32"),
        (
            through(
                "tensor<99999x4xf32>",
                broadcast,
                "reduce(%sum init: %zero) applies stablehlo.add across dimensions = [0]",
            )
            .replace("(tensor<99999x4xf32>) -> tensor<4xf32>", "(tensor<99999x4xf32>, tensor<f32>) -> tensor<4xf32>"),
            "rank 1 called all_reduce (sum) of 399996 x f32",
        ),
    ] {
        let on_rank_1 = format!("%zero = stablehlo.constant dense<0.0> : tensor<f32>\n{on_rank_1}");
        fails_everywhere(&diverging(2, &on_rank_1, &sum), &["rank 0 called all_reduce (sum) of 4 x f32", phrase]);
    }
}

#[test]
fn a_different_group_is_a_mismatch_or_a_deadlock() {
    let sum = |groups: &[Vec<usize>]| format!("%out = {}", all_reduce("%arg0", VECTOR, groups));
    fails_everywhere(
        &diverging(2, &sum(&[vec![1, 0]]), &sum(&everyone(2))),
        &["mismatched", "group [0, 1]", "group [1, 0]"],
    );

    // Rank 0 waits for 1, which waits for 2, which waits for 0.
    let (pairs, crossing) = (sum(&[vec![0, 1], vec![2, 3]]), sum(&[vec![0, 3], vec![1, 2]]));
    let in_turn =
        |first: &str, second: &str| format!("{}\n{}", first.replace("%out", "%half"), second.replace("%arg0", "%half"));
    let shifted = sum(&[vec![0, 2], vec![1, 3]]);
    let sandbox = prepared(
        4,
        &diverging(
            4,
            &in_turn(&crossing, &pairs),
            &in_turn(&pairs, &in_turn(&shifted, &crossing).replace("%half", "%rest")),
        ),
    );
    for (processes, backend) in SETTINGS {
        let outcome = failing(&sandbox, || sandbox.run_shards(processes, &format!("--backend {backend} --timeout 0")));
        outcome.assert_error(&[
            "deadlock",
            "rank 0 waits for rank 1",
            "rank 1 waits for rank 2",
            "rank 2 waits for rank 0",
        ]);
    }
}

#[test]
fn a_rank_that_returns_early_is_named() {
    for_each_kind(|index, kinds| {
        let Kind(name, ops) = &kinds[index];
        let waits = format!("rank 0 waits for rank 1 in {name}");
        fails_everywhere(
            &diverging(2, NOTHING, ops),
            &["rank 1 returned", &waits, "at m.mlir:", "after all_reduce (maximum)"],
        );
    });
}

#[test]
fn a_rank_that_goes_on_to_its_next_step_is_named() {
    let sandbox = prepared(2, &diverging(2, NOTHING, &kinds(2)[0].1.replace("add", "maximum")));
    failing(&sandbox, || sandbox.run_shards(0, "--steps 2"))
        .assert_error(&["rank 1 has returned from the call that rank 0 is still in"]);
}

#[test]
fn a_rank_that_computes_for_ever_times_out() {
    let for_ever = repeat(1 << 60, VECTOR, &format!("%next = stablehlo.sine %value : {VECTOR}"))
        + "\n"
        + &NOTHING.replace("%arg0", "%loop#1");
    for_each_kind(|index, kinds| {
        let (Kind(name, ops), (processes, backend)) = (&kinds[index], SETTINGS[index % 3]);
        let sandbox = prepared(2, &diverging(2, &for_ever, ops));
        let outcome = failing(&sandbox, || sandbox.run_rank(processes, &flags(backend)));
        outcome.assert_error(&[
            "timed out after 1 s waiting for rank 1",
            name,
            "at m.mlir:",
            "after all_reduce (maximum)",
        ]);
    });
}

/// Signals the process of `rank` in the middle of an endless loop of one kind of collective.
fn signalled(kind: usize, (processes, backend): (usize, &str), rank: usize, signal: Signal) -> Outcome {
    let sandbox = prepared(2, &endless(&kinds(2)[kind]));
    failing(&sandbox, || {
        let mut job = sandbox.start(&mut sandbox.run_rank_command(processes, &flags(backend)));
        kill_process(job.process_of(rank), signal).unwrap();
        job.finish()
    })
}

#[test]
fn a_frozen_rank_is_named() {
    for_each_kind(|index, kinds| {
        let rank = index / 2 % 2;
        let outcome = signalled(index, SETTINGS[index % 2], rank, Signal::STOP);
        outcome.assert_error(&[&format!("timed out after 1 s waiting for rank {rank}"), kinds[index].0]);
    });
}

#[test]
fn a_killed_rank_ends_the_job() {
    for_each_kind(|index, _| {
        let outcome = signalled(index, SETTINGS[index % 2], index / 2 % 2, Signal::KILL);
        // Each launcher has its own words for it, and its own stream.
        let said = format!("{}{}", outcome.stdout, outcome.stderr);
        assert!(said.contains("signal 9") || said.contains("SIGNAL: 9"), "{said}");
    });
}

#[test]
fn sigint_and_sigterm_end_the_job() {
    for (index, setting) in SETTINGS.into_iter().enumerate() {
        signalled(index, setting, 1, Signal::INT).assert_error(&["stopped by SIGINT"]);
        signalled(index + 3, setting, 0, Signal::TERM).assert_error(&["stopped by SIGTERM"]);
    }
}

#[test]
fn a_rank_out_of_memory_ends_the_job() {
    let (huge, sum) = ("tensor<1000000000000x4xf32>", &kinds(2)[0].1);
    let on_rank_1 = format!(
        "%x = stablehlo.broadcast_in_dim %arg0, dims = [1] : ({VECTOR}) -> {huge}
         %sum = {}
         %row = stablehlo.slice %sum [0:1, 0:4] : ({huge}) -> tensor<1x4xf32>
         %out = stablehlo.reshape %row : (tensor<1x4xf32>) -> {VECTOR}",
        all_reduce("%x", huge, &everyone(2))
    );
    let program = diverging(2, &on_rank_1, sum);
    // Native code asks for all its buffers first, on every rank.
    let phrases: &[&str] =
        if Pipeline::chosen() == Pipeline::Native { &["out of memory"] } else { &["rank 1", "out of memory"] };
    fails_everywhere(&program, phrases);
}

#[test]
fn a_panicking_rank_ends_the_job() {
    let sandbox = prepared(2, &sum_program(2));
    for (processes, backend) in SETTINGS {
        let outcome = failing(&sandbox, || {
            sandbox.run(sandbox.launch(processes, env!("CARGO_BIN_EXE_panicking_rank")).arg(backend))
        });
        outcome.assert_error(&["rank 1 panicked: on purpose"]);
    }
}

#[test]
fn different_modules_are_found_at_start() {
    let sandbox = prepared(2, &sum_program(2).replace("add", "multiply"));
    fs::rename(sandbox.path("m.vmfb"), sandbox.path("other.vmfb")).unwrap();
    sandbox.compile(&sum_program(2));
    let mut command = sandbox.run_rank_command(1, SHARDS);
    command.args([":", "-n", "1"]).arg(installed("run_rank")).arg("--module=other.vmfb").args(SHARDS.split(' '));
    failing(&sandbox, || sandbox.run(&mut command)).assert_error(&["different modules", "rank 1's other.vmfb"]);
}

fn make_pipe(sandbox: &Sandbox, name: &str) {
    let _ = fs::remove_file(sandbox.path(name));
    rustix::fs::mkfifoat(rustix::fs::CWD, sandbox.path(name), 0o600.into()).unwrap();
}

#[test]
fn start_up_has_a_deadline_too() {
    let sandbox = prepared(2, &sum_program(2));
    let mut command = sandbox.run_rank_command(1, &flags("auto"));
    failing(&sandbox, || sandbox.run(command.args([":", "-n", "1", "sleep", "30"])))
        .assert_error(&["timed out", "rank 1 to start"]);

    make_pipe(&sandbox, "in1.npy");
    failing(&sandbox, || sandbox.run_rank(2, &flags("auto")))
        .assert_error(&["timed out after 1 s waiting for rank 1 to open its files"]);
}

#[test]
fn a_pause_within_the_limit_is_no_error() {
    let sandbox = prepared(2, &sum_program(2));
    let mut job = sandbox.start(&mut sandbox.run_rank_command(2, &format!("{SHARDS} --timeout 20 --steps 600000")));
    let process = job.process_of(1);
    kill_process(process, Signal::STOP).unwrap();
    thread::sleep(Duration::from_secs(2));
    kill_process(process, Signal::CONT).unwrap();
    job.finish().assert_success();
    sandbox.assert_shards(2, |_| sum_over(0..2));
}

#[test]
fn a_finished_rank_waits_past_the_timeout_for_one_that_is_alive() {
    let sandbox = prepared(2, &sum_program(2));
    make_pipe(&sandbox, "out1.npy");
    let job = sandbox.start(&mut sandbox.run_rank_command(2, &flags("auto")));
    thread::sleep(Duration::from_secs(TIMEOUT + 3));
    let path = sandbox.path("out1.npy");
    let reader = thread::spawn(|| Array::from_records(&fs::read(path).unwrap()));
    job.finish().assert_success();
    assert_eq!([sandbox.load("out0.npy"), reader.join().unwrap()], [sum_over(0..2), sum_over(0..2)]);
}

#[test]
fn the_segment_has_no_name_and_is_private() {
    let sandbox = prepared(2, &endless(&kinds(2)[0]));
    let mut job = sandbox.start(&mut sandbox.run_rank_command(2, SHARDS));
    let process = job.process_of(1);
    let descriptors =
        fs::read_dir(format!("/proc/{}/fd", process.as_raw_pid())).unwrap().flatten().map(|entry| entry.path());
    let is_segment =
        |path: &_| fs::read_link(path).is_ok_and(|it| it.as_os_str() == "/memfd:iree-collectives (deleted)");
    let modes: Vec<u32> =
        descriptors.filter(is_segment).map(|path| fs::metadata(path).unwrap().permissions().mode() & 0o777).collect();
    assert_eq!(modes, [0o600]);
    kill_process(process, Signal::TERM).unwrap();
    job.finish().assert_error(&["SIGTERM"]);
}
