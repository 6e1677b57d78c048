//! Keeps IREE from reading unsigned and boolean operands of a matrix product as signed.
//!
//! IREE drops a widening `convert` that feeds a dot or a convolution, and extends the sign instead:
//! a one-hot lookup comes out negated, and a `ui8` of 200 counts as -56. An identity after the
//! `convert` hides it, and costs nothing once they are fused.

use super::elements::bits;
use crate::ir::{Builder, Op, Shaped};
use melior::ir::ValueLike;

pub fn protect(module: Op) {
    let products = ["stablehlo.dot", "stablehlo.dot_general", "stablehlo.convolution"];
    if !module.walk().into_iter().any(|op| products.iter().any(|name| op.is(name))) {
        return;
    }
    // Any of them may end up next to a product, once IREE has inlined and folded.
    for convert in module.find_all("stablehlo.convert") {
        let [Some(from), Some(to)] = [convert.operand(0), convert.result(0)].map(Shaped::try_of) else { continue };
        let (from, to) = (from.element_name(), to.element_name());
        let is_widening = bits(&from).zip(bits(&to)).is_some_and(|(from, to)| from < to);
        if !(is_widening && (from == "i1" || from.starts_with("ui"))) || to.contains('<') {
            continue;
        }
        let (builder, result) = (Builder::before(convert), convert.result(0).r#type());
        let identity: &[&str] = if to.starts_with("ui") { &["stablehlo.not"; 2] } else { &["stablehlo.abs"] };
        let widened = builder.op("stablehlo.convert", &convert.operands()).value(result);
        convert.replace_with(&[identity.iter().fold(widened, |value, op| builder.op(op, &[value]).value(result))]);
    }
}
