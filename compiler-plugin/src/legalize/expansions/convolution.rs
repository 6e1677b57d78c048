//! Pads, dilates and crops a convolution's input to just what its windows cover, and reverses its kernel.
//!
//! IREE refuses some convolutions whose input has rows to spare, and all that reverse their window.

use crate::ir::{Edges, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.convolution"], apply };

const MADE_EXPLICIT: [&str; 3] = ["padding", "lhs_dilation", "window_reversal"];

/// Where each dimension is in one of a convolution's tensors.
pub struct Axes {
    /// In the kernel, the output feature.
    pub batch: usize,
    /// In the kernel, the input feature.
    pub feature: usize,
    pub spatial: Vec<usize>,
}

/// Of the input, the kernel and the result, from `[b, 0, 1, f]x[…]->[…]`.
pub fn axes(op: Op) -> Option<[Axes; 3]> {
    let text = op.attribute("dimension_numbers")?.to_string();
    let axes = text.split('[').skip(1).map(|list| {
        let labels: Vec<&str> = list.split(']').next()?.split(", ").collect();
        let find = |label: &str| labels.iter().position(|it| *it == label);
        let spatial = (0..labels.len() - 2).map(|dimension| find(&dimension.to_string())).collect::<Option<_>>()?;
        Some(Axes { batch: find("b").or(find("o"))?, feature: find("f").or(find("i"))?, spatial })
    });
    axes.collect::<Option<Vec<_>>>()?.try_into().ok()
}

pub fn is_explicit(op: Op) -> bool {
    MADE_EXPLICIT.iter().all(|name| op.attribute(name).is_none())
}

pub fn reversed_dimensions(op: Op) -> Vec<usize> {
    let flags = op.attribute("window_reversal").map(|it| it.to_string()).unwrap_or_default();
    flags.split(',').enumerate().filter(|(_, flag)| flag.contains("true")).map(|it| it.0).collect()
}

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let ([in_input, in_kernel, in_result], input, kernel, result) =
        (axes(op)?.map(|it| it.spatial), op.tensor(0), op.tensor(1), op.declared(0));
    op.is_static().then_some(())?;
    if [input, kernel, result].iter().any(|tensor| tensor.count() == 0) {
        return Some(vec![result.filled(0)]);
    }
    let list = |name| op.list(name).unwrap_or(vec![1; in_input.len()]);
    let (strides, input_steps, kernel_steps) = (list("window_strides"), list("lhs_dilation"), list("rhs_dilation"));
    let mut edges = vec![Edges::default(); input.rank()];
    for (dimension, &axis) in in_input.iter().enumerate() {
        let span = |tensor: Tensor, axes: &[usize], steps: &[usize]| {
            ((tensor.shape()[axes[dimension]] - 1) * steps[dimension]) as i64
        };
        let low = op.pairs("padding").map_or(0, |padding| padding[dimension][0]);
        let covered = span(result, &in_result, &strides) + span(kernel, &in_kernel, &kernel_steps);
        edges[axis] = Edges {
            low,
            high: covered - span(input, &in_input, &input_steps) - low,
            interior: input_steps[dimension] - 1,
        };
    }
    (!is_explicit(op) || edges.iter().any(|it| *it != Edges::default())).then_some(())?;

    let reversed = Vec::from_iter(reversed_dimensions(op).into_iter().map(|it| in_kernel[it]));
    let kernel = if reversed.is_empty() { kernel } else { kernel.reverse(&reversed) };
    let padded = input.pad(input.builder.scalar(0, input.element()), &edges);
    Some(op.on(&[padded, kernel], &MADE_EXPLICIT).tensors(&op.result_types()))
}
