//! Gives `dynamic_slice` wide, signed starts. IREE reads an unsigned one with its top bit set as negative,
//! and a narrow negative one as positive. It crashes on a slice of a scalar, which has none.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.dynamic_slice"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let mut operands = op.tensors();
    if operands.len() == 1 {
        return Some(operands);
    }
    let index = operands.get(1).filter(|_| op.is_plain())?.element();
    (index.kind == Kind::Unsigned || index.bits < 32).then_some(())?;
    for start in &mut operands[1..] {
        let wide = start.convert_to(index.kind, 64);
        let wide = wide.binary("maximum", wide.filled(0));
        *start = wide.binary("minimum", wide.filled(i64::MAX.into())).convert_to(Kind::Signed, 64);
    }
    Some(op.on(&operands, &[]).tensors(&op.result_types()))
}
