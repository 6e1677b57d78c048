//! Keeps IREE from reading unsigned and boolean operands of a matrix product as signed.
//!
//! It drops a widening `convert` before a dot or a convolution, and then extends the operand's sign: a
//! one-hot lookup comes out negated, and a `ui8` of 200 counts as -56. An identity after the `convert`
//! prevents that, and costs nothing once they are fused. Any `convert` may end up next to a product,
//! once IREE has folded what is between them.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.convert"], apply };

const IS_HIDDEN: &str = "collectives.hidden";

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (from, to) = op.is_plain().then(|| (op.tensor(0).element(), op.declared(0).element()))?;
    let is_zero_extension =
        matches!(from.kind, Kind::Bool | Kind::Unsigned) && to.kind != Kind::Complex && from.bits < to.bits;
    let is_left_alone = op.flag(IS_HIDDEN) || op.is_in_scalar_region();
    (is_zero_extension && !is_left_alone).then_some(())?;
    let wide = op.on(&op.tensors(), &[]).attr(IS_HIDDEN, "unit").tensors(&op.result_types())[0];
    Some(vec![if to.kind == Kind::Unsigned { wide.unary("not").unary("not") } else { wide.unary("abs") }])
}
