//! Pooling. IREE gets a `reduce_window` only without padding, which it mistakes for a scan's, without
//! elements that no window reaches, and with a sum, a maximum or a minimum: its product of a window is 0.
//! Sums of narrow floats accumulate in f32, as in XLA.

use crate::ir::{Edges, Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.reduce_window"], apply };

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
    fn covered(&self, shape: &[usize]) -> Vec<usize> {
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

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (body, mut inputs) = (op.blocks()[0], op.tensors());
    (op.is_static() && op.declared(0).count() > 0).then_some(())?;
    let (window, starts, result) = (Window::of(op), inputs.split_off(op.results().len()), op.declared(0));
    let is_narrow_sum =
        result.element().is_narrow_float() && body.binary_op().is_some_and(|name| name == "stablehlo.add");
    let is_pooling = ["add", "maximum", "minimum"].iter().any(|it| body.binary_op() == Some(format!("stablehlo.{it}")));
    let is_lifted = body.can_lift() && (!is_pooling || inputs[0].element() != result.element());
    let (covered, is_padded) =
        (window.covered(&result.shape()), op.attribute("padding").or(op.attribute("base_dilations")).is_some());
    (is_narrow_sum || is_lifted || is_padded || covered != inputs[0].shape()).then_some(())?;

    let (origin, steps) = (vec![0; covered.len()], vec![1; covered.len()]);
    let pad = |index: usize| inputs[index].pad(starts[index], &window.edges).strided(&origin, &steps, &covered);
    let padded: Vec<Tensor> = (0..inputs.len()).map(pad).collect();
    let unpadded = |operands: Vec<_>| op.on(&operands, &["padding", "base_dilations"]);
    Some(if is_narrow_sum {
        let operands = [padded[0], starts[0]].map(Tensor::at_least_f32);
        let add = result.builder.function(&Tensor::types(&[operands[1]; 2]), |pair| vec![pair[0] + pair[1]]);
        vec![
            unpadded(operands.to_vec())
                .regions(vec![add])
                .tensor(result.type_with(operands[0].element()))
                .convert(result.element()),
        ]
    } else if is_lifted {
        let state =
            (0..starts.len()).map(|it| starts[it].convert(op.declared(it).element()).spread_like(result)).collect();
        window.fold(&padded, state, |state, elements| body.lift(&[state, elements].concat()))
    } else {
        unpadded([padded, starts].concat()).regions(op.clone_regions()).tensors(&op.result_types())
    })
}
