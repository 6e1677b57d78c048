//! Keeps the difference of equal products 0. IREE rounds one of them, and fuses the other into the subtraction.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.add", "stablehlo.subtract"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let element = op.is_plain().then(|| op.declared(0).element())?;
    (element.kind == Kind::Float && element.bits >= 32 && op.tensors().into_iter().all(is_product)).then_some(())?;
    let nan =
        op.tensor(0).builder.dense(if element.bits == 32 { "0x7FC00000" } else { "0x7FF8000000000000" }, &[], element);
    // No sum is fused through a `select`, and LLVM cannot drop this one, which may change a NaN's bits.
    let rounded = |product| Tensor::compare(product, "EQ", product).select(product, nan.spread_like(product));
    let terms = Vec::from_iter(op.tensors().into_iter().map(rounded));
    Some(op.on(&terms, &[]).tensors(&op.result_types()))
}

fn is_product(term: Tensor) -> bool {
    term.definition().is_some_and(|op| match op.is("stablehlo.negate") || op.is_reshape() {
        true => is_product(op.tensor(0)),
        false => op.is("stablehlo.multiply"),
    })
}
