//! Gathers go to a kernel. IREE does not clamp the indices of one that takes whole rows, and so reads
//! outside the array, and it computes wrong addresses when it fuses a slice into one.

use crate::{
    ir::{Op, Rewrite, Tensor},
    legalize::{
        kernel::{self, Call},
        windows::windows_of,
    },
};
use manifest::Kernel;

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.gather"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    kernel::can_replace(op).then_some(())?;
    let windows = windows_of(op);
    let result = op.declared(0).shaped();
    windows.window_axes.iter().all(|axis| result.shape[*axis].is_some()).then_some(())?;
    let axis_of_indices = |axis: usize| {
        let listed = axis - windows.window_axes.iter().filter(|other| **other < axis).count();
        listed + usize::from(listed >= windows.vector_axis)
    };

    // Workers can share out the first axis, if the indices and the result have it in common.
    let call = Call::new(Kernel::Gather(windows.clone()), &op.tensors());
    let is_common = !result.shape.is_empty() && !windows.window_axes.contains(&0) && axis_of_indices(0) == 0;
    let call = match windows.index_batch_axes.iter().position(|axis| *axis == 0) {
        None if is_common => call.batched(1).sharing(0),
        Some(batch) if is_common && windows.array_batch_axes[batch] == 0 => call.batched(1),
        _ => call,
    };
    Some(call.results_sized(&op.result_types(), axis_of_indices))
}
