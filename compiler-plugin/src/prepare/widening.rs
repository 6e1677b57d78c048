//! Keeps IREE from reading unsigned and boolean operands of a matrix product as signed.
//!
//! Where a dot or a convolution has a wider result than an operand, IREE extends the operand's sign:
//! a one-hot lookup comes out negated, and a `ui8` of 200 counts as -56. It even drops a `convert`
//! to get there. An identity after the `convert` prevents that, and costs nothing once they are fused.

use super::elements::{bits, convert};
use crate::ir::{Builder, Op, Shaped, Value};
use melior::ir::ValueLike;

const PRODUCTS: [&str; 3] = ["stablehlo.dot", "stablehlo.dot_general", "stablehlo.convolution"];

pub fn protect(module: Op) {
    let products: Vec<Op> = module.walk().into_iter().filter(|op| PRODUCTS.contains(&op.name().as_str())).collect();
    if products.is_empty() {
        return;
    }
    for product in products {
        let (operands, result) = (product.operands(), product.result(0));
        if operands.iter().any(|operand| is_zero_extension(*operand, result)) {
            // Both, since they must keep one type.
            let widen = |operand| convert(Builder::before(product), operand, Shaped::of(result).element);
            product.set_operands(&operands.into_iter().map(widen).collect::<Vec<_>>());
        }
    }
    // Any of them may end up next to a product, once IREE has inlined and folded.
    for op in module.find_all("stablehlo.convert") {
        if is_zero_extension(op.operand(0), op.result(0)) {
            let (builder, result) = (Builder::before(op), Shaped::of(op.result(0)));
            let identity: &[&str] =
                if result.element_name().starts_with("ui") { &["stablehlo.not"; 2] } else { &["stablehlo.abs"] };
            let apply = |value, name: &&str| builder.op(name, &[value]).value(op.result(0).r#type());
            op.replace_with(&[identity.iter().fold(apply(op.operand(0), &"stablehlo.convert"), apply)]);
        }
    }
}

fn is_zero_extension(from: Value, to: Value) -> bool {
    let (Some(from), Some(to)) = (Shaped::try_of(from), Shaped::try_of(to)) else { return false };
    let (from, to) = (from.element_name(), to.element_name());
    let is_plain_number = !to.contains('<');
    (from == "i1" || from.starts_with("ui")) && is_plain_number && bits(&from) < bits(&to)
}
