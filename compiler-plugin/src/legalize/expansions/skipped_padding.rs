//! Keeps the padding of a `reduce_window` from JAX out of its folds, as XLA does.

use crate::{
    ir::{Kind, Op, Rewrite, Tensor},
    legalize::{origin::SKIPS_PADDING, windows::Window},
};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.reduce_window"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    (op.flag(SKIPS_PADDING) && op.is_static()).then_some(())?;
    let edges = Window::of(op).edges;
    edges.iter().any(|it| it.low > 0 || it.high > 0 || it.interior > 0).then_some(())?;
    let mut inputs = op.tensors();
    let starts = inputs.split_off(op.results().len());

    let identity = match op.blocks()[0].binary_op().as_deref() {
        // The initial value changes nothing when it is folded in again.
        Some("stablehlo.minimum" | "stablehlo.maximum" | "stablehlo.and" | "stablehlo.or") => return None,
        Some("stablehlo.add" | "stablehlo.xor") => 0,
        Some("stablehlo.multiply") => 1,
        _ => return Some(with_mask(op, &inputs, &starts)),
    };
    (starts[0].splat() != Some(identity as f64)).then_some(())?;
    let padded = inputs[0].pad(starts[0].filled(identity), &edges);
    let unpadded = op.on(&[padded, starts[0]], &["padding", "base_dilations"]);
    Some(unpadded.regions(op.clone_regions()).tensors(&op.result_types()))
}

/// One more input says which elements are real. Its initial value, which its padding gets, is false.
fn with_mask<'c>(op: Op<'c>, inputs: &[Tensor<'c>], starts: &[Tensor<'c>]) -> Vec<Tensor<'c>> {
    let (builder, count) = (inputs[0].builder, inputs.len());
    let boolean = builder.element(Kind::Bool, 1);
    let (mask, is_padding) = (builder.scalar(1, boolean).spread_like(inputs[0]), builder.scalar(0, boolean));
    let scalars = Tensor::types(&[&builder.tensors(op.blocks()[0].arguments())[..count], &[is_padding]].concat());
    let body = builder.function(&scalars.repeat(2), |parameters| {
        let (old, new) = parameters.split_at(scalars.len());
        let (old, new, is_real) = (&old[..count], &new[..count], new[count]);
        let folded = op.inline_region(&[old, new].concat());
        folded.into_iter().zip(old).map(|(folded, old)| is_real.select(folded, *old)).chain([is_real]).collect()
    });
    let types = [op.result_types(), vec![op.declared(0).type_with(boolean)]].concat();
    let masked = op.on(&[inputs, &[mask], starts, &[is_padding]].concat(), &[SKIPS_PADDING]);
    masked.regions(vec![body]).tensors(&types)[..count].to_vec()
}
