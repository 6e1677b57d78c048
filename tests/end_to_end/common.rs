//! What most of the tests start from.

pub use iree_collectives_tests::{
    array::Array,
    program,
    sandbox::{Pipeline, Sandbox},
};

pub const VECTOR: &str = "tensor<4xf32>";

/// [1, 2, 3, 4] on rank 0, [5, 6, 7, 8] on rank 1, and so on.
pub fn vector_of(rank: usize) -> Vec<Array> {
    vec![Array::f32(&[4], |offset| 4 * rank + offset + 1)]
}

pub fn sum_over(ranks: impl Iterator<Item = usize> + Clone) -> Vec<Array> {
    vec![Array::f32(&[4], |offset| ranks.clone().map(|rank| 4 * rank + offset + 1).sum())]
}

pub fn sum_program(ranks: usize) -> String {
    program::one_op(ranks, VECTOR, VECTOR, &program::all_reduce("%arg0", VECTOR, &program::everyone(ranks)))
}

/// A sandbox with `program` compiled, and [`vector_of`] each rank as its input.
pub fn prepared(ranks: usize, program: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.compile(program);
    sandbox.save_shards(ranks, vector_of);
    sandbox
}

pub fn example(name: &str) -> String {
    std::fs::read_to_string(iree_collectives_tests::sandbox::repository().join(format!("examples/{name}/program.mlir")))
        .unwrap()
}
