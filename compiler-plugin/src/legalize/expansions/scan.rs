//! Cumulative sums and their like, which JAX writes as a `reduce_window` as long as the axis.
//!
//! As windows they would take quadratic time.

use crate::{
    ir::{Block, Op, Rewrite, Tensor},
    legalize::{
        kernel::{self, Call},
        regions,
        windows::Window,
    },
};
use manifest::{Combiner, Kernel};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.reduce_window"], apply };

const LONGEST_IN_ORDER: usize = 16;

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (body, mut inputs) = (op.blocks()[0], op.tensors());
    (op.is_static() && kernel::can_replace(op) && body.can_lift()).then_some(())?;
    let (axis, reverse) = cumulative_axis(&Window::of(op), &inputs[0].shape())?;
    let starts = inputs.split_off(op.results().len());
    let inputs: Vec<Tensor> =
        inputs.iter().enumerate().map(|(index, it)| it.convert(op.declared(index).element())).collect();

    let combiner =
        regions::combiner(body, inputs[0].element()).filter(|it| !matches!(it, Combiner::Replace | Combiner::Subtract));
    let scanned = match combiner {
        Some(combiner) => {
            Call::new(Kernel::Scan { combiner, reverse }, &inputs).batched(axis).results(&Tensor::types(&inputs))
        }
        // XLA folds a short window in order, which matters to a function that is not associative.
        None if inputs[0].shape()[axis] <= LONGEST_IN_ORDER => return None,
        None => by_doubling(body, inputs, axis, reverse),
    };
    let identity = match combiner {
        Some(Combiner::Add) => 0.0,
        Some(Combiner::Multiply) => 1.0,
        Some(Combiner::Minimum) => f64::INFINITY,
        Some(Combiner::Maximum) => f64::NEG_INFINITY,
        _ => f64::NAN,
    };
    if starts[0].splat() == Some(identity) {
        return Some(scanned);
    }
    Some(body.lift(&[starts.iter().map(|start| start.spread_like(scanned[0])).collect(), scanned].concat()))
}

/// The axis along which each window reaches from an element to the start or, if `true`, to the end.
fn cumulative_axis(window: &Window, shape: &[usize]) -> Option<(usize, bool)> {
    let axis = window.lengths.iter().position(|length| *length > 1)?;
    let is_plain =
        |other: usize| other == axis || (window.lengths[other] == 1 && window.edges[other] == Default::default());
    let is_dense =
        window.strides.iter().chain(&window.dilations).all(|step| *step == 1) && window.edges[axis].interior == 0;
    (is_dense && (0..shape.len()).all(is_plain) && window.lengths[axis] == shape[axis]).then_some(())?;
    let (edges, rest) = (window.edges[axis], shape[axis] as i64 - 1);
    [(rest, 0), (0, rest)].iter().position(|it| *it == (edges.low, edges.high)).map(|side| (axis, side == 1))
}

/// After each step, an element has the fold of twice as many as before.
fn by_doubling<'c>(body: Block<'c>, mut tensors: Vec<Tensor<'c>>, axis: usize, reverse: bool) -> Vec<Tensor<'c>> {
    let length = tensors[0].shape()[axis];
    for reach in (0..).map(|step| 1 << step).take_while(|reach| *reach < length) {
        let sides = [0..length - reach, reach..length]
            .map(|range| tensors.iter().map(move |it| it.slice(axis, range.clone(), 1)));
        let folded = body.lift(&sides.into_iter().flatten().collect::<Vec<_>>());
        let join = |(all, folded): (&Tensor<'c>, Tensor<'c>)| match reverse {
            false => Tensor::concatenate(&[all.slice(axis, 0..reach, 1), folded], axis),
            true => Tensor::concatenate(&[folded, all.slice(axis, length - reach..length, 1)], axis),
        };
        tensors = tensors.iter().zip(folded).map(join).collect();
    }
    tensors
}
