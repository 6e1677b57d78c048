//! Pooling. IREE gets a `reduce_window` only without padding, which it mistakes for a scan's, without
//! elements that no window reaches, and with a sum, a maximum or a minimum: its product of a window is 0.
//! It refuses a padded window of one element. Sums of narrow floats accumulate in f32, as in XLA.

use crate::{
    ir::{Op, Rewrite, Tensor},
    legalize::windows::Window,
};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.reduce_window"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (body, mut inputs) = (op.blocks()[0], op.tensors());
    (op.is_static() && op.declared(0).count() > 0).then_some(())?;
    let (window, starts, result) = (Window::of(op), inputs.split_off(op.results().len()), op.declared(0));
    let is_narrow_sum =
        result.element().is_narrow_float() && body.binary_op().is_some_and(|name| name == "stablehlo.add");
    let is_pooling = ["add", "maximum", "minimum"].iter().any(|it| body.binary_op() == Some(format!("stablehlo.{it}")));
    let is_lifted = body.can_lift()
        && (!is_pooling || window.lengths.iter().all(|length| *length == 1) || inputs[0].element() != result.element());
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
