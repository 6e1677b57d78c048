//! Keeps long float sums accurate. IREE adds term after term in the operand's type, so a bf16 sum stops
//! growing at 256, and a wider one loses a digit for each tenfold of its length.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.reduce"], apply };

/// The most terms that are added in a row.
const LONGEST_RUN: usize = 512;
const PIECE: usize = 256;

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (name, axes) = (op.blocks()[0].binary_op().filter(|_| op.is_plain())?, op.list("dimensions")?);
    let (name, input, start, element) =
        (&name["stablehlo.".len()..], op.tensor(0), op.tensor(1), op.declared(0).element());
    if element.is_narrow_float() && matches!(name, "add" | "multiply") {
        return Some(vec![input.at_least_f32().reduce(name, start.at_least_f32(), &axes).convert(element)]);
    }
    // IREE does not promote an operand to its region's type.
    if input.element() != element {
        return Some(vec![input.convert(element).reduce(name, start.convert(element), &axes)]);
    }
    (name == "add" && element.kind == Kind::Float && element.bits >= 32 && op.is_static()).then_some(())?;
    let (shape, outer) = (input.shape(), *axes.iter().min()?);
    let terms: usize = axes.iter().map(|axis| shape[*axis]).product();
    (terms > LONGEST_RUN && input.count() > 0).then_some(())?;

    let zero = start.filled(0);
    if axes.len() > 1 {
        let inner: Vec<usize> = axes.into_iter().filter(|axis| *axis != outer).collect();
        return Some(vec![input.reduce(name, zero, &inner).reduce(name, start, &[outer])]);
    }
    let (pieces, whole) = (terms / PIECE, terms / PIECE * PIECE);
    let split =
        input.slice(outer, 0..whole, 1).reshape(&[&shape[..outer], &[pieces, PIECE], &shape[outer + 1..]].concat());
    let total = split.reduce(name, zero, &[outer + 1]).reduce(name, start, &[outer]);
    Some(vec![if whole == terms {
        total
    } else {
        total + input.slice(outer, whole..terms, 1).reduce(name, zero, &[outer])
    }])
}
