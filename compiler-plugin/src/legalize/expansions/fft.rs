//! FFTs go to a kernel. IREE has only the real forward one, of f32, along one axis.

use crate::{
    ir::{Op, Rewrite, Tensor},
    legalize::kernel::{self, Call},
};
use manifest::Kernel;

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.fft"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let result = kernel::can_replace(op).then(|| op.declared(0).shaped())?;
    let batch_axes = result.shape.len() - op.list("fft_length")?.len();
    result.shape[batch_axes..].iter().all(Option::is_some).then_some(())?;
    let kernel = Kernel::Fourier { inverse: op.case("fft_type")?.starts_with('I') };
    Some(Call::new(kernel, &op.tensors()).batched(batch_axes).results(&op.result_types()))
}
