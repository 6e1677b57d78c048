//! IREE fills a buffer with a pattern of at most 64 bits, so it refuses a `complex<f64>` tensor wherever it
//! can tell that all the elements are equal. These rewrites keep it from telling. It also crashes on any other
//! constant of that type, and on a `pad` with a constant of either complex type.

use crate::ir::{Builder, Element, Kind, Op, Rewrite, Shaped, Tensor, Value};
use melior::ir::ValueLike;

/// On StableHLO: leaves no such fill but in an elementwise op.
pub const FROM_PARTS: Rewrite =
    Rewrite { home: module_path!(), roots: &["stablehlo.constant", "stablehlo.pad"], apply: from_parts };
/// After conversion: makes each such op depend on a value that IREE does not know.
pub const OBSCURE: Rewrite = Rewrite { home: module_path!(), roots: &["linalg.generic"], apply: obscure };

const IS_OBSCURED: &str = "collectives.obscured";

fn is_too_wide(tensor: Value) -> bool {
    Shaped::try_of(tensor).map(|it| Element::of(it.element)).is_some_and(|it| it.kind == Kind::Complex && it.bits == 64)
}

fn from_parts(op: Op) -> Option<Vec<Tensor>> {
    let result = (op.is_plain() && !op.is_in_scalar_region()).then(|| op.declared(0))?;
    let is_pad = op.is("stablehlo.pad");
    (is_too_wide(result.value) || (is_pad && result.element().kind == Kind::Complex)).then_some(())?;
    let part = result.builder.element(Kind::Float, result.element().bits);
    let parts = if is_pad {
        let (operand, fill) = (op.tensor(0).parts(), op.tensor(1).parts());
        [0, 1].map(|it| op.on(&[operand[it], fill[it]], &[]).tensor(result.type_with(part)))
    } else {
        let text = op.attribute("value")?.to_string();
        let (literal, shape) = (text.strip_prefix("dense<")?.split_once('>')?.0, result.shape());
        match literal.strip_prefix('(').and_then(|splat| splat.trim_end_matches(')').split_once(',')) {
            Some((real, imaginary)) => [real, imaginary].map(|it| result.builder.dense(it, &shape, part)),
            None => {
                let listed = literal.replace('(', "[").replace(')', "]");
                let pairs = result.builder.dense(listed, &[&shape[..], &[2]].concat(), part);
                [0, 1].map(|it| pairs.slice(shape.len(), it..it + 1, 1).reshape(&shape))
            }
        }
    };
    Some(vec![Tensor::from_parts(parts)])
}

fn obscure(op: Op) -> Option<Vec<Tensor>> {
    (op.results().into_iter().any(is_too_wide) && !op.flag(IS_OBSCURED)).then_some(())?;
    let builder = Builder::before(op);
    let always = builder.opaque(builder.constant(1, "i1"));
    let copy = builder
        .op_like(op, &op.operands(), &[])
        .attr(IS_OBSCURED, "unit")
        .regions(op.clone_regions())
        .insert(&op.result_types());
    let end = copy.blocks()[0].terminator();
    let (inner, part, mut yielded) = (Builder::before(end), builder.parse_type("f64"), end.operands());
    for (value, _) in yielded.iter_mut().zip(op.results()).filter(|(_, result)| is_too_wide(*result)) {
        let [real, imaginary] = ["complex.re", "complex.im"].map(|name| inner.op(name, &[*value]).value(part));
        let zero = inner.constant("0.0", "f64");
        let [real, imaginary] = [real, imaginary].map(|part| inner.select(always, part, zero));
        *value = inner.op("complex.create", &[real, imaginary]).value(value.r#type());
    }
    end.set_operands(&yielded);
    Some(builder.tensors(copy.results()))
}
