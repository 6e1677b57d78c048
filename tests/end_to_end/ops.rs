//! Forms of the ops that the property test does not draw.

use crate::common::*;
use iree_collectives_tests::program::{all_reduce, everyone, matrix, module, module_with, one_op, region};
use manifest::ElementType::*;

const TOKEN: &str = "!stablehlo.token";

fn transfer(pairs: &[Vec<usize>], handle: usize) -> String {
    format!(
        "{{source_target_pairs = {}, channel_handle = #stablehlo.channel_handle<handle = {handle}, type = 1>}}",
        matrix(pairs)
    )
}

fn on_both_backends(sandbox: &Sandbox, ranks: usize, results: impl Fn(usize) -> Vec<Array>) {
    for flags in ["--backend shm --driver local-task --workers 3", "--backend mpi --driver local-sync"] {
        sandbox.run_shards(0, flags).assert_success();
        sandbox.assert_shards(ranks, &results);
    }
}

#[test]
fn ids_follow_the_grid() {
    let body = "%r = stablehlo.replica_id : tensor<ui32>\n%p = stablehlo.partition_id : tensor<ui32>\nreturn %r, %p : tensor<ui32>, tensor<ui32>";
    let sandbox = prepared(
        0,
        &module_with("mhlo.num_replicas = 3 : i32, mhlo.num_partitions = 2 : i32", &[], &["tensor<ui32>"; 2], body),
    );
    sandbox.save_shards(6, |_| Vec::new());
    on_both_backends(&sandbox, 6, |rank| [rank / 2, rank % 2].map(|id| Array::of(U32, &[], &[id as f64])).to_vec());
}

#[test]
fn a_variadic_all_reduce_reduces_each_operand() {
    let (region, groups) = (region("add", "f32"), matrix(&everyone(3)));
    let types = format!("{VECTOR}, tensor<f32>");
    let body = format!(
        "%y:2 = \"stablehlo.all_reduce\"(%arg0, %arg1) {region} {{replica_groups = {groups}}} : ({types}) -> ({types})\nreturn %y#0, %y#1 : {types}"
    );
    let sandbox = prepared(0, &module(3, &[VECTOR, "tensor<f32>"], &[&types], &body));
    sandbox.save_shards(3, |rank| [vector_of(rank), vec![Array::f32(&[], |_| 10 * rank)]].concat());
    on_both_backends(&sandbox, 3, |_| [sum_over(0..3), vec![Array::f32(&[], |_| 30)]].concat());
}

#[test]
fn groups_can_be_mesh_axes_and_sub_axes() {
    let gather = |name: &str, axes: &str| {
        format!(
            "{name} = \"stablehlo.all_gather\"(%arg0) {{all_gather_dim = 0 : i64, replica_groups = #stablehlo.replica_group_mesh_axes<
               mesh = #stablehlo.mesh<axes = [#stablehlo.mesh_axis<name = \"a\", size = 2>, #stablehlo.mesh_axis<name = \"b\", size = 4>]>,
               axes = [{axes}]>}} : (tensor<1xf32>) -> tensor<2xf32>\n"
        )
    };
    let body = gather("%y", "#stablehlo.axis_ref<name = \"a\">")
        + &gather("%z", "#stablehlo.axis_ref<name = \"b\", sub_axis_info = (1)2>");
    let sandbox = prepared(
        0,
        &module(8, &["tensor<1xf32>"], &["tensor<2xf32>"; 2], &(body + "return %y, %z : tensor<2xf32>, tensor<2xf32>")),
    );
    sandbox.save_shards(8, |rank| vec![Array::f32(&[1], |_| rank)]);
    on_both_backends(&sandbox, 8, |rank| {
        [4, 2].map(|bit| Array::f32(&[2], |position| (rank & !bit) + position * bit)).to_vec()
    });
}

#[test]
fn large_rings_that_send_first_and_receive_in_another_order_do_not_deadlock() {
    const TENSOR: &str = "tensor<300000xf32>";
    let [right, left] =
        [1, 2].map(|shift| transfer(&(0..3).map(|rank| vec![rank, (rank + shift) % 3]).collect::<Vec<_>>(), shift));
    let body = format!(
        "%t0 = stablehlo.create_token : {TOKEN}
         %t1 = \"stablehlo.send\"(%arg0, %t0) {right} : ({TENSOR}, {TOKEN}) -> {TOKEN}
         %t2 = \"stablehlo.send\"(%arg0, %t1) {left} : ({TENSOR}, {TOKEN}) -> {TOKEN}
         %z, %t3 = \"stablehlo.recv\"(%t2) {left} : ({TOKEN}) -> ({TENSOR}, {TOKEN})
         %y, %t4 = \"stablehlo.recv\"(%t3) {right} : ({TOKEN}) -> ({TENSOR}, {TOKEN})
         return %y, %z : {TENSOR}, {TENSOR}"
    );
    let (sandbox, of) = (prepared(0, &module(3, &[TENSOR], &[TENSOR; 2], &body)), |rank| {
        Array::f32(&[300_000], |offset| 3 * offset + rank % 3)
    });
    sandbox.save_shards(3, |rank| vec![of(rank)]);
    on_both_backends(&sandbox, 3, |rank| vec![of(rank + 2), of(rank + 1)]);
}

/// Too large to be combined, and alike, so that no fingerprint could tell if two changed places.
#[test]
fn independent_collectives_do_not_swap_data_among_workers() {
    const TENSOR: &str = "tensor<5000xf32>";
    let ops: String = (0..8)
        .map(|index| format!("%y{index} = {}\n", all_reduce(&format!("%arg{index}"), TENSOR, &everyone(2))))
        .collect();
    let program = module(
        2,
        &[TENSOR; 8],
        &[TENSOR; 8],
        &format!("{ops}return %y0, %y1, %y2, %y3, %y4, %y5, %y6, %y7 : {}", [TENSOR; 8].join(", ")),
    );
    let sandbox = prepared(0, &program.replace("stablehlo.add", "stablehlo.maximum"));
    let tensors = |rank| (0..8).map(|index| Array::f32(&[5000], |_| 10 * index + rank)).collect();
    sandbox.save_shards(2, tensors);
    // A maximum never forgets, so one swap in any step shows at the end.
    let carries: String = (0..8).map(|index| format!(" --carry {index}:{index}")).collect();
    sandbox.run_shards(0, &format!("--workers 4 --steps 500{carries}")).assert_success();
    sandbox.assert_shards(2, |_| tensors(1));
}

#[test]
fn a_pipeline_forwards_what_it_has_received() {
    let chain = transfer(&[vec![0, 1], vec![1, 2]], 1);
    let body = format!(
        "%t0 = stablehlo.create_token : {TOKEN}
         %got, %t1 = \"stablehlo.recv\"(%t0) {chain} : ({TOKEN}) -> ({VECTOR}, {TOKEN})
         %y = stablehlo.add %got, %arg0 : {VECTOR}
         %t2 = \"stablehlo.send\"(%y, %t1) {chain} : ({VECTOR}, {TOKEN}) -> {TOKEN}
         return %y : {VECTOR}"
    );
    on_both_backends(&prepared(3, &module(3, &[VECTOR], &[VECTOR], &body)), 3, |rank| sum_over(0..=rank));
}

#[test]
fn an_asynchronous_collective_gives_its_result_when_done() {
    let body = format!(
        "%future = \"stablehlo.async_start\"(%arg0) ({{ ^bb0(%x: {VECTOR}):
           %sum = {}
           stablehlo.return %sum : {VECTOR}
         }}) : ({VECTOR}) -> !stablehlo.future<{VECTOR}>
         %y = \"stablehlo.async_done\"(%future) : (!stablehlo.future<{VECTOR}>) -> {VECTOR}
         return %y : {VECTOR}",
        all_reduce("%x", VECTOR, &everyone(2))
    );
    on_both_backends(&prepared(2, &module(2, &[VECTOR], &[VECTOR], &body)), 2, |_| sum_over(0..2));
}

#[test]
fn a_root_from_an_argument_is_used_and_checked() {
    let op = format!(
        "\"stablehlo.collective_broadcast\"(%arg0, %arg1) {{replica_groups = {}, has_dynamic_root}}",
        matrix(&[vec![2, 0, 1]])
    );
    let body = format!("%y = {op} : ({VECTOR}, tensor<1xi32>) -> {VECTOR}\nreturn %y : {VECTOR}");
    let sandbox = prepared(0, &module(3, &[VECTOR, "tensor<1xi32>"], &[VECTOR], &body));
    let with_root =
        |root| sandbox.save_shards(3, |rank| [vector_of(rank), vec![Array::of(I32, &[1], &[root])]].concat());
    with_root(2.0);
    on_both_backends(&sandbox, 3, |_| vector_of(1));
    with_root(3.0);
    sandbox.run_shards(0, "").assert_error(&["the root is not a position in the group at m.mlir:3:"]);
}

#[test]
fn a_constant_operand_is_still_reduced() {
    let body = format!(
        "%x = stablehlo.constant dense<2.0> : {VECTOR}\n%y = {}\nreturn %y : {VECTOR}",
        all_reduce("%x", VECTOR, &everyone(3))
    );
    let sandbox = Sandbox::default();
    sandbox.save_shards(3, |_| Vec::new());
    for level in ["O0", "O3"] {
        sandbox.try_compile(&module(3, &[], &[VECTOR], &body), &format!("--iree-opt-level={level}")).assert_success();
        on_both_backends(&sandbox, 3, |_| vec![Array::f32(&[4], |_| 6)]);
    }
}

#[test]
fn demoted_f64_is_right_with_the_plugin_and_refused_without() {
    let (sandbox, doubles) = (Sandbox::on(Pipeline::Fallback), "tensor<4xf64>");
    let program = one_op(2, doubles, doubles, &all_reduce("%arg0", doubles, &everyone(2)));
    sandbox.save_shards(2, vector_of);
    sandbox.try_compile(&program, "--iree-input-demote-f64-to-f32").assert_success();
    on_both_backends(&sandbox, 2, |_| sum_over(0..2));

    sandbox.compile_stock(&program, "--iree-input-demote-f64-to-f32");
    sandbox.run_shards(2, "").assert_error(&["needs 32 bytes", "holds 16", "--iree-input-demote-f64-to-f32=false"]);
    sandbox.save_shards(2, |_| vec![Array::of(F64, &[4], &[1.0; 4])]);
    sandbox
        .run_shards(2, "")
        .assert_error(&["found float64, expected float32", "--iree-input-demote-f64-to-f32=false"]);
}

#[test]
fn a_custom_reducer_takes_empty_and_dynamic_unsigned_tensors() {
    for (tensor, shape, sums) in [("tensor<2x0xui8>", [2, 0], &[][..]), ("tensor<?x1xui8>", [2, 1], &[3.0, 3.0])] {
        let sandbox = Sandbox::on(if tensor.contains('?') { Pipeline::Fallback } else { Pipeline::chosen() });
        sandbox.compile(&one_op(2, tensor, tensor, &program::all_reduce_with("xor", "%arg0", tensor, &everyone(2))));
        sandbox.save_shards(2, |rank| vec![Array::of(U8, &shape, &vec![rank as f64 + 1.0; sums.len()])]);
        on_both_backends(&sandbox, 2, |_| vec![Array::of(U8, &shape, sums)]);
    }
}

/// On Arm, IREE asks the CPU to flush them, and XLA does not.
#[test]
fn f16_keeps_its_subnormals() {
    let (sandbox, vector, least) = (Sandbox::default(), "tensor<2xf16>", 2f64.powi(-24));
    sandbox.compile(&one_op(1, vector, vector, &format!("stablehlo.add %arg0, %arg0 : {vector}")));
    sandbox.save_shards(1, |_| vec![Array::of(F16, &[2], &[least, -3.0 * least])]);
    sandbox.run_shards(0, "").assert_success();
    sandbox.assert_shards(1, |_| vec![Array::of(F16, &[2], &[2.0 * least, -6.0 * least])]);
}
