//! `--benchmark` and `--profile` report, and change no result. No test here judges a speed.

use crate::{common::*, faults};
use serde_json::Value;

#[test]
fn a_benchmark_prints_one_line_and_writes_the_outputs() {
    let sandbox = prepared(4, &sum_program(4));
    let stdout = sandbox.run_shards(2, "--benchmark 9").assert_success().stdout;
    let median: f64 = stdout.split("median_us=").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!(median > 0.0 && stdout.lines().count() == 1, "{stdout}");
    sandbox.assert_shards(4, |_| sum_over(0..4));
}

#[test]
fn a_profile_has_every_ranks_collectives_and_names_the_slowest() {
    let sum = program::all_reduce("%arg0", VECTOR, &program::everyone(2));
    let delay = program::repeat(100_000, VECTOR, &format!("%next = stablehlo.sine %value : {VECTOR}"));
    let sandbox = prepared(
        2,
        &faults::diverging(
            2,
            &format!("{delay}\n%out = {}", sum.replace("%arg0", "%loop#1")),
            &format!("%out = {sum}"),
        ),
    );
    let table = sandbox.run_shards(2, "--profile trace.json").assert_success().stdout;
    assert!(table.ends_with("slowest: rank 1\n"), "{table}");

    let trace: Value = serde_json::from_slice(&std::fs::read(sandbox.path("trace.json")).unwrap()).unwrap();
    let slices: Vec<&Value> =
        trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
    assert_eq!(slices.iter().map(|slice| slice["pid"].as_u64().unwrap()).collect::<Vec<_>>(), [0, 0, 1, 1]);
    let (name, arguments) = (&slices[1]["name"], &slices[1]["args"]);
    assert_eq!((name.as_str(), arguments["bytes"].as_u64()), (Some("all_reduce (sum) of 4 x f32"), Some(16)));
    assert!(arguments["location"].as_str().unwrap().starts_with("m.mlir:"));
    assert!(arguments["waiting_us"].as_f64() > arguments["moving_us"].as_f64());
}

#[test]
fn a_profile_has_each_computation_with_its_source_line() {
    let square = "tensor<512x512xf32>";
    let body = format!(
        "%product = stablehlo.dot %value, %value : ({square}, {square}) -> {square}\n%next = stablehlo.abs %product : {square}"
    );
    let text = program::module(
        1,
        &[square],
        &[square],
        &format!("{}\nreturn %loop#1 : {square}", program::repeat(5, square, &body)),
    );
    let sandbox = prepared(0, &text);
    sandbox.save_shards(1, |_| vec![Array::f32(&[512, 512], |offset| usize::from(offset % 513 == 0))]);
    for driver in ["local-sync", "local-task"] {
        let flags = format!("--profile trace.json --benchmark 2 --driver {driver} --workers 2");
        let table = sandbox.run_shards(0, &flags).assert_success().stdout;
        let trace = std::fs::read_to_string(sandbox.path("trace.json")).unwrap();
        let trace: Value = serde_json::from_str(&trace).unwrap();
        for op in ["stablehlo.dot", "stablehlo.abs"] {
            let place = format!("m.mlir:{}", 1 + text.lines().position(|line| line.contains(op)).unwrap());
            assert!(table.lines().any(|row| row.ends_with(&place) && row.contains(" 10  ")), "{table}");
            let events = trace["traceEvents"].as_array().unwrap().iter();
            assert_eq!(events.filter(|it| it["ph"] == "b" && it["args"]["location"] == *place).count(), 10);
        }
        sandbox.assert_shards(1, |_| sandbox.load("in0.npy"));
    }
}
