//! Gives a kernel a small tensor of one value from a global.
//!
//! IREE would fill a buffer for it, and loses track of a fill that kernels inside and outside a loop share.

use crate::{
    ir::{Builder, Op, Shaped, Value},
    legalize::kernel::PLACEHOLDER,
};
use melior::ir::{Attribute, ValueLike};
use std::collections::HashMap;

const MOST_ELEMENTS: usize = 4096;

pub fn store_in_globals(module: Op) {
    let mut symbols = HashMap::new();
    for call in module.find_all(PLACEHOLDER) {
        let mut operands = call.operands();
        for operand in &mut operands {
            let Some(value) = small_splat(call, *operand) else { continue };
            let number = symbols.len();
            let symbol = symbols.entry(value.to_string()).or_insert_with(|| {
                let (symbol, builder) = (format!("_splat{number}"), Builder::before(module.blocks()[0].ops()[0]));
                let global =
                    builder.op("util.global", &[]).string("sym_name", &symbol).string("sym_visibility", "private");
                let global = global.attr("type", operand.r#type()).attr_value("initial_value", value);
                global.attr("inlining_policy", "#util.inline.never").insert(&[]);
                symbol
            });
            *operand =
                Builder::before(call).op("util.global.load", &[]).symbol("global", symbol).value(operand.r#type());
        }
        call.set_operands(&operands);
    }
}

fn small_splat<'c>(user: Op<'c>, tensor: Value<'c>) -> Option<Attribute<'c>> {
    Shaped::try_of(tensor)?.element_count().filter(|count| (1..=MOST_ELEMENTS).contains(count))?;
    user.definition_of(tensor).filter(|op| op.is("arith.constant") && op.splat().is_some())?.attribute("value")
}
