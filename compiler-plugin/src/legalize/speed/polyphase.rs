//! A convolution of a dilated input, as in a transposed one or the gradient of a strided one, without the zeros.
//!
//! With a dilation of `d`, the outputs at `q d + r` meet only every `d`th weight. So each phase `r` is a plain convolution
//! with a short kernel, and the phases are further output features. One axis is done at a time.

use crate::{
    ir::{Edges, Op, Rewrite, Tensor},
    legalize::expansions::convolution::{self, Axes},
};
use std::ops::Range;

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.convolution"], apply };

struct Phases<'c> {
    op: Op<'c>,
    dimension: usize,
    dilation: usize,
    kernel: Axes,
    result: Axes,
    /// The values of `q` that are wanted, where position 0 is the first that any input reaches.
    steps: Range<i64>,
}

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let is_plain = op.is_static() && convolution::reversed_dimensions(op).is_empty();
    let ([_, kernel, result], dilations) = (convolution::axes(op).filter(|_| is_plain)?, op.list("lhs_dilation")?);
    [op.tensor(0), op.tensor(1), op.declared(0)].iter().all(|it| it.count() > 0).then_some(())?;
    let step = |name, dimension: usize| op.list(name).map_or(1, |steps| steps[dimension]);
    let is_dense = |it: usize| step("window_strides", it) == 1 && step("rhs_dilation", it) == 1;
    let dimension = (0..dilations.len()).find(|it| dilations[*it] > 1 && is_dense(*it))?;

    let (dilation, axis, shape) = (dilations[dimension], result.spatial[dimension], op.declared(0).shape());
    let width = op.tensor(1).shape()[kernel.spatial[dimension]];
    let first = width as i64 - 1 - op.pairs("padding").map_or(0, |padding| padding[dimension][0]);
    let steps = first.div_euclid(dilation as i64)..(first + shape[axis] as i64 - 1).div_euclid(dilation as i64) + 1;
    let phases = Phases { op, dimension, dilation, kernel, result, steps };

    // The first phases have one more weight. A zero in its place would turn an infinite input into NaN.
    let (taps, longer) = (width / dilation, width % dilation);
    let classes = [(0..longer, taps + 1), (longer..dilation, taps)].into_iter().filter(|(range, _)| !range.is_empty());
    let all = Tensor::concatenate(&Vec::from_iter(classes.map(|(range, taps)| phases.outputs(range, taps))), axis + 1);
    let skipped = first.rem_euclid(dilation as i64) as usize;
    Some(vec![join(all, axis).slice(axis, skipped..skipped + shape[axis], 1)])
}

impl<'c> Phases<'c> {
    /// As the op's result, with an axis of the phases after one of the steps.
    fn outputs(&self, phases: Range<usize>, taps: usize) -> Tensor<'c> {
        let (op, axis, feature) = (self.op, self.result.spatial[self.dimension], self.result.feature);
        let mut shape = op.declared(0).shape();
        shape[axis] = self.steps.clone().count();
        shape[feature] *= phases.len();
        let sums = if taps == 0 {
            op.declared(0).builder.scalar(0, op.declared(0).element()).broadcast(&shape, &[])
        } else {
            let mut dilations = op.list("lhs_dilation").unwrap_or_default();
            let mut padding = op.pairs("padding").unwrap_or(vec![[0; 2]; dilations.len()]);
            let length = op.tensor(0).shape()[convolution::axes(op).expect("it has them")[0].spatial[self.dimension]];
            dilations[self.dimension] = 1;
            padding[self.dimension] = [taps as i64 - 1 - self.steps.start, self.steps.end - length as i64];
            op.on(&[op.tensor(0), self.weights(phases.clone(), taps)], &["padding", "lhs_dilation"])
                .attr("padding", format!("dense<{padding:?}> : tensor<{}x2xi64>", padding.len()))
                .list("lhs_dilation", &dilations)
                .tensor(op.declared(0).type_shaped(&shape))
        };
        move_inner(split(sums, feature, phases.len()), feature, axis)
    }

    /// With the phases as the inner part of the output features.
    fn weights(&self, phases: Range<usize>, taps: usize) -> Tensor<'c> {
        let (whole, axis) = (self.op.tensor(1), self.kernel.spatial[self.dimension]);
        let (width, mut edges) = (whole.shape()[axis], vec![Edges::default(); whole.rank()]);
        edges[axis].high = (taps * self.dilation) as i64 - width as i64;
        let spread = whole.reverse(&[axis]).pad(whole.builder.scalar(0, whole.element()), &edges);
        let own = split(spread, axis, self.dilation).slice(axis + 1, phases, 1).reverse(&[axis]);
        join(move_inner(own, axis, self.kernel.batch), self.kernel.batch)
    }
}

/// Cuts an axis in two, of which the inner has this length.
fn split(tensor: Tensor, axis: usize, inner: usize) -> Tensor {
    let mut shape = tensor.shape();
    shape[axis] /= inner;
    shape.insert(axis + 1, inner);
    tensor.reshape(&shape)
}

/// Makes one of an axis and the next.
fn join(tensor: Tensor, axis: usize) -> Tensor {
    let mut shape = tensor.shape();
    let inner = shape.remove(axis + 1);
    shape[axis] *= inner;
    tensor.reshape(&shape)
}

/// Moves the axis that follows one of the others, to follow another.
fn move_inner(tensor: Tensor, from: usize, to: usize) -> Tensor {
    let mut order = Vec::from_iter(0..tensor.rank());
    let inner = order.remove(from + 1);
    order.insert(to + 1, inner);
    tensor.transpose(&order)
}
