//! Whole-array files, steps and carries.

use crate::common::*;
use iree_collectives_tests::program::{all_reduce, everyone, module, module_with};

fn identity(tensor: &str) -> String {
    module_with("", &[tensor], &[tensor], &format!("return %arg0 : {tensor}"))
}

#[test]
fn a_grouped_variable_is_summed_however_the_ranks_are_dealt() {
    let sandbox = prepared(0, &example("grouped_variable"));
    sandbox.save("data.npy", &[Array::f32(&[2, 4], |offset| offset + 1)]);
    for processes in [2, 8, 0] {
        sandbox
            .run_rank(processes, &format!("--arg groups:2:4=data.npy --result each=each{processes}.npy"))
            .assert_success();
        assert_eq!(sandbox.load(&format!("each{processes}.npy")), [Array::f32(&[8, 4], |offset| 4 * (offset % 8 + 1))]);
    }
    sandbox.run_rank(2, "--arg groups:2:4=data.npy --result groups:2:4=data.npy").assert_success();
    assert_eq!(sandbox.load("data.npy"), [Array::f32(&[2, 4], |offset| 4 * (offset + 1))]);
    sandbox
        .run_rank(0, "--arg groups:3:2=data.npy --result each=y.npy")
        .assert_error(&["data.npy", "stride 3 times size 2"]);
}

#[test]
fn each_step_is_multiplied_by_resident_weights() {
    for size in [4, 8] {
        let sandbox = prepared(0, &example("resident_weights").replace("4x4", &format!("{size}x{size}")));
        let (x, weights, area) = (|offset: usize| offset * 7 % 11, |offset: usize| offset * 5 % 13, size * size);
        sandbox.save("x.npy", &[Array::f32(&[16, size, size], x)]);
        for (ranks, processes) in [(2, 0), (4, 2)] {
            sandbox.save("w.npy", &[Array::f32(&[ranks, size, size], weights)]);
            sandbox
                .run_rank(
                    processes,
                    &format!(
                        "--ranks {ranks} --steps 16 --step-arg broadcast=x.npy --arg each=w.npy --result each=y.npy"
                    ),
                )
                .assert_success();
            let product = |offset: usize| {
                let (step, rank, row, column) =
                    (offset / area / ranks, offset / area % ranks, offset % area / size, offset % size);
                (0..size)
                    .map(|inner| x(step * area + row * size + inner) * weights(rank * area + inner * size + column))
                    .sum()
            };
            assert_eq!(sandbox.load("y.npy"), [Array::f32(&[16, ranks, size, size], product)]);
        }
    }
}

#[test]
fn axes_of_length_one_may_be_left_out_of_inputs() {
    let sandbox = prepared(0, &identity(VECTOR));
    let run = |flags: &str, shape: &[usize]| {
        sandbox.save("x.npy", &[Array::f32(shape, |offset| offset)]);
        sandbox.run_rank(0, &format!("{flags}=x.npy --result each=y.npy"))
    };
    for (flags, shape, result) in [
        ("--ranks 1 --arg each", &[4][..], &[1, 4][..]),
        ("--ranks 2 --steps 1 --step-arg each", &[2, 4], &[1, 2, 4]),
        ("--ranks 1 --steps 3 --step-arg each", &[3, 4], &[3, 1, 4]),
        ("--ranks 2 --steps 3 --step-arg each", &[5, 2, 4], &[3, 2, 4]),
        ("--ranks 1 --steps 1 --step-arg broadcast", &[4], &[1, 1, 4]),
    ] {
        run(flags, shape).assert_success();
        assert_eq!(sandbox.load("y.npy"), [Array::f32(result, |offset| offset)], "{flags}");
    }
    run("--ranks 2 --steps 3 --step-arg each", &[2, 2, 4])
        .assert_error(&["x.npy", "found shape (2, 2, 4), expected (3, 2, 4): steps, then ranks"]);
    run("--ranks 2 --arg each", &[1, 2, 4]).assert_error(&["argument 0", "expected (2, 4)"]);
    run("--ranks 2 --arg broadcast", &[2, 4]).assert_error(&["expected (4,)"]);
    run("--ranks 2 --arg sharded", &[8]).assert_error(&["no sharding", "iree-collectives-import"]);
}

#[test]
fn a_dynamic_result_takes_the_shape_that_the_program_gives() {
    let sandbox = Sandbox::on(Pipeline::Fallback);
    sandbox.compile(&identity("tensor<?xf32>"));
    sandbox.save("x.npy", &[Array::f32(&[2, 4, 5], |offset| offset)]);
    sandbox.run_rank(2, "--ranks 4 --steps 2 --step-arg each=x.npy --result each=y.npy").assert_success();
    assert_eq!(sandbox.load("y.npy"), sandbox.load("x.npy"));

    sandbox.save_shards(2, |rank| vec![Array::f32(&[rank + 1], |_| 0)]);
    sandbox
        .run_rank(2, "--inputs in0.npy in1.npy --result each=z.npy")
        .assert_error(&["z.npy", "do not make one array"]);
}

/// Returns the state plus the ranks' sum of the step's input, and that sum.
fn accumulator(tensor: &str) -> String {
    let body = format!(
        "%sum = {}\n%state = stablehlo.add %arg0, %sum : {tensor}\nreturn %state, %sum : {tensor}, {tensor}",
        all_reduce("%arg1", tensor, &everyone(2))
    );
    module(2, &[tensor; 2], &[tensor; 2], &body)
}

const ACCUMULATE: &str =
    "--arg broadcast=state.npy --step-arg each=x.npy --result broadcast=final.npy --result each=sums.npy";

#[test]
fn a_carried_result_is_fed_back_and_written_once() {
    let sandbox = prepared(0, &accumulator(VECTOR));
    sandbox.save("state.npy", &[Array::f32(&[4], |offset| offset)]);
    sandbox.save("x.npy", &[Array::f32(&[10, 2, 4], |offset| offset / 8)]);
    sandbox.run_rank(2, &format!("{ACCUMULATE} --steps 10 --carry 0:0")).assert_success();
    assert_eq!(sandbox.load("final.npy"), [Array::f32(&[4], |offset| offset + 90)]);
    assert_eq!(sandbox.load("sums.npy"), [Array::f32(&[10, 2, 4], |offset| 2 * (offset / 8))]);
    sandbox.run_rank(0, &format!("{ACCUMULATE} --carry 0:1")).assert_error(&["--carry 0:1", "--step-arg"]);
    sandbox.run_rank(0, &format!("{ACCUMULATE} --carry 2:0")).assert_error(&["has 2 results"]);
}

#[test]
fn memory_and_page_faults_do_not_grow_with_the_steps() {
    let sandbox = prepared(0, &accumulator("tensor<512xf32>"));
    sandbox.save("state.npy", &[Array::f32(&[512], |_| 0)]);
    sandbox.save("x.npy", &[Array::f32(&[10_000, 2, 512], |_| 1)]);
    for driver in ["local-sync", "local-task"] {
        let [few, many] = [1_000, 10_000].map(|steps| {
            sandbox.usage_of_run_rank(&format!("{ACCUMULATE} --carry 0:0 --steps {steps} --driver {driver}"))
        });
        assert!(
            many.peak_kib * 10 <= few.peak_kib * 11 && many.page_faults < few.page_faults + 300,
            "{driver}: {few:?}, then {many:?}"
        );
        assert_eq!(sandbox.load("final.npy"), [Array::f32(&[512], |_| 20_000)]);
    }
}

#[test]
fn memory_and_page_faults_do_not_grow_with_a_loops_iterations() {
    let (sandbox, tensor) = (Sandbox::default(), "tensor<65536xf32>");
    sandbox.save_shards(2, |rank| vec![Array::f32(&[65536], |_| rank)]);
    let body = format!("%next = {}", program::all_reduce_with("maximum", "%value", tensor, &everyone(2)));
    let usages = [100, 5_000].map(|count| {
        sandbox.compile(&module(
            2,
            &[tensor],
            &[tensor],
            &format!("{}\nreturn %loop#1 : {tensor}", program::repeat(count, tensor, &body)),
        ));
        ["local-sync", "local-task"].map(|driver| {
            sandbox.usage_of_run_rank(&format!("--inputs in{{rank}}.npy --result each=y.npy --driver {driver}"))
        })
    });
    for (few, many) in usages[0].iter().zip(&usages[1]) {
        // A pool grows by a huge page at a time.
        assert!(
            many.peak_kib <= few.peak_kib + 5000 && many.page_faults < few.page_faults + 1000,
            "{few:?}, then {many:?}"
        );
    }
}
