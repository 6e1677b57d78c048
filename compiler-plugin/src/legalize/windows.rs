//! The windows of pooling ops, gathers and scatters, from their attributes.

use crate::ir::{Edges, Kind, Op, Tensor};
use manifest::Windows;

/// A window with more elements is folded in a loop.
const MAX_UNROLLED: usize = 27;

/// By axis.
pub struct Window {
    pub lengths: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub edges: Vec<Edges>,
}

impl Window {
    /// Of a `reduce_window` or a `select_and_scatter`.
    pub fn of(op: Op) -> Self {
        let rank = op.tensor(0).rank();
        let list = |name| op.list(name).unwrap_or(vec![1; rank]);
        let padding = op.pairs("padding").unwrap_or(vec![[0; 2]; rank]);
        let edges = |([low, high], dilation): ([i64; 2], usize)| Edges { low, high, interior: dilation - 1 };
        Self {
            lengths: list("window_dimensions"),
            strides: list("window_strides"),
            dilations: list("window_dilations"),
            edges: padding.into_iter().zip(list("base_dilations")).map(edges).collect(),
        }
    }

    /// The lengths that the windows of a result of this shape reach over.
    pub fn covered(&self, shape: &[usize]) -> Vec<usize> {
        let span = |axis: usize| (self.lengths[axis] - 1) * self.dilations[axis] + 1;
        (0..shape.len()).map(|axis| (shape[axis] - 1) * self.strides[axis] + span(axis)).collect()
    }

    /// Folds each position of the window into `state`, in row-major order. `step` gets the state, and the
    /// elements of each of `padded` at that position, all in the shape of the state.
    pub fn fold<'c>(
        &self,
        padded: &[Tensor<'c>],
        state: Vec<Tensor<'c>>,
        step: impl Fn(&[Tensor<'c>], &[Tensor<'c>]) -> Vec<Tensor<'c>>,
    ) -> Vec<Tensor<'c>> {
        let (count, shape) = (self.lengths.iter().product::<usize>(), state[0].shape());
        let period = |axis: usize| self.lengths[axis + 1..].iter().product::<usize>();
        let axes = || 0..shape.len();
        if count <= MAX_UNROLLED {
            return (0..count).fold(state, |state, position| {
                let starts: Vec<usize> =
                    axes().map(|it| position / period(it) % self.lengths[it] * self.dilations[it]).collect();
                step(&state, &padded.iter().map(|it| it.strided(&starts, &self.strides, &shape)).collect::<Vec<_>>())
            });
        }
        let builder = Tensor::innermost(&state);
        let number = |number: usize| builder.scalar(number as i128, builder.element(Kind::Signed, 32));
        let spans: Vec<usize> = axes().map(|axis| (shape[axis] - 1) * self.strides[axis] + 1).collect();
        number(count).times(&state, |position, state| {
            let start =
                |axis| position / number(period(axis)) % number(self.lengths[axis]) * number(self.dilations[axis]);
            let starts: Vec<Tensor> = axes().map(start).collect();
            let at_position = |tensor: &Tensor<'c>| {
                let span = Tensor::op("dynamic_slice", &[&[*tensor], &starts[..]].concat()).list("slice_sizes", &spans);
                span.tensor(tensor.type_shaped(&spans)).strided(&vec![0; shape.len()], &self.strides, &shape)
            };
            step(state, &padded.iter().map(at_position).collect::<Vec<_>>())
        })
    }
}

/// Of a gather or a scatter.
pub fn windows_of(op: Op) -> Windows {
    let (numbers, fields) = match op.is("stablehlo.gather") {
        true => (
            "dimension_numbers",
            "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map",
        ),
        false => (
            "scatter_dimension_numbers",
            "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims scatter_dims_to_operand_dims",
        ),
    };
    let mut lists = fields.split(' ').map(|field| op.field(numbers, field));
    let [window_axes, collapsed_axes, array_batch_axes, index_batch_axes, indexed_axes] =
        [(); 5].map(|()| lists.next().unwrap_or_default());
    let vector_axis = op.field(numbers, "index_vector_dim").pop().unwrap_or(0);
    Windows { window_axes, collapsed_axes, array_batch_axes, index_batch_axes, indexed_axes, vector_axis }
}
