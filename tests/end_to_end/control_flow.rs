//! Collectives in loops, branches and called functions. IREE's pipeline takes them at every optimisation level.

use crate::common::*;
use iree_collectives_tests::program::{all_reduce, all_reduce_with, branch_on_rank_1, everyone, module, repeat};

fn at_every_level(ranks: usize, program: &str, results: impl Fn(usize) -> Vec<Array>) {
    let sandbox = Sandbox::default();
    sandbox.save_shards(ranks, vector_of);
    let highest = if sandbox.pipeline == Pipeline::Iree { 3 } else { 0 };
    for level in 0..=highest {
        sandbox.try_compile(program, &format!("--iree-opt-level=O{level}")).assert_success();
        for driver in ["local-sync", "local-task"] {
            sandbox.run_shards(0, &format!("--driver {driver} --workers 3")).assert_success();
            sandbox.assert_shards(ranks, &results);
        }
    }
}

fn returning(ranks: usize, body: &str, value: &str) -> String {
    module(ranks, &[VECTOR], &[VECTOR], &format!("{body}\nreturn {value} : {VECTOR}"))
}

fn scaled(arrays: Vec<Array>, factor: usize) -> Vec<Array> {
    vec![Array::f32(&[4], |offset| factor * arrays[0].values().nth(offset).unwrap().real() as usize)]
}

#[test]
fn a_loop_calls_a_function_with_a_collective() {
    let function = format!(
        "func.func private @total(%x: {VECTOR}) -> {VECTOR} {{\n%y = {}\nreturn %y : {VECTOR}\n}}\nfunc.func @main",
        all_reduce("%x", VECTOR, &everyone(2))
    );
    let body = repeat(5, VECTOR, &format!("%next = func.call @total(%value) : ({VECTOR}) -> {VECTOR}"));
    at_every_level(2, &returning(2, &body, "%loop#1").replace("func.func @main", &function), |_| {
        scaled(sum_over(0..2), 16)
    });
}

#[test]
fn a_collective_whose_result_is_unused_still_takes_part() {
    let sum = all_reduce("%arg0", VECTOR, &everyone(2));
    let body = branch_on_rank_1(
        VECTOR,
        &format!("%unused = {sum}\n%out = stablehlo.abs %arg0 : {VECTOR}"),
        &format!("%out = {sum}"),
    );
    at_every_level(2, &returning(2, &body, "%branch"), |rank| if rank == 1 { vector_of(1) } else { sum_over(0..2) });
}

#[test]
fn independent_collectives_keep_their_order_in_both_branches() {
    let both = format!(
        "%twice = stablehlo.add %arg0, %arg0 : {VECTOR}\n%first = {}\n%later = {}\n",
        all_reduce("%twice", VECTOR, &everyone(2)),
        all_reduce("%arg0", VECTOR, &everyone(2))
    );
    let on_rank_1 = format!(
        "{both}%negated = stablehlo.negate %later : {VECTOR}\n%out = stablehlo.add %negated, %first : {VECTOR}"
    );
    let body =
        branch_on_rank_1(VECTOR, &on_rank_1, &format!("{both}%out = stablehlo.subtract %first, %later : {VECTOR}"));
    at_every_level(2, &returning(2, &body, "%branch"), |_| sum_over(0..2));
}

/// The group of ranks 0 and 1 takes one trip, and that of ranks 2 and 3 two.
#[test]
fn groups_take_different_trip_counts() {
    let count = "%id = stablehlo.replica_id : tensor<ui32>
        %rank = stablehlo.convert %id : (tensor<ui32>) -> tensor<i64>
        %two = stablehlo.constant dense<2> : tensor<i64>
        %shifted = stablehlo.add %rank, %two : tensor<i64>
        %count = stablehlo.divide %shifted, %two : tensor<i64>";
    let body = repeat(0, VECTOR, &format!("%next = {}", all_reduce("%value", VECTOR, &[vec![0, 1], vec![2, 3]])));
    let body = body.replace("%count = stablehlo.constant dense<0> : tensor<i64>", count);
    at_every_level(4, &returning(4, &body, "%loop#1"), |rank| {
        if rank < 2 { sum_over(0..2) } else { scaled(sum_over(2..4), 2) }
    });
}

#[test]
fn groups_take_different_cases() {
    let arm = |op| {
        format!(
            "{{ %out = {}\nstablehlo.return %out : {VECTOR} }}",
            all_reduce_with(op, "%arg0", VECTOR, &[vec![0, 2], vec![1, 3]])
        )
    };
    let body = format!(
        "%id = stablehlo.replica_id : tensor<ui32>
         %rank = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
         %two = stablehlo.constant dense<2> : tensor<i32>
         %parity = stablehlo.remainder %rank, %two : tensor<i32>
         %y = \"stablehlo.case\"(%parity) ({}, {}) : (tensor<i32>) -> {VECTOR}",
        arm("add"),
        arm("maximum")
    );
    at_every_level(4, &returning(4, &body, "%y"), |rank| {
        if rank % 2 == 0 { sum_over([0, 2].into_iter()) } else { vector_of(3) }
    });
}
