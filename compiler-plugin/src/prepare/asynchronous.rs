//! Runs `async_start` bodies in place, as the spec allows. Each pipeline decides for itself what overlaps.

use super::tokens;
use crate::ir::{Op, Result, ValueExt};
use melior::ir::ValueLike;

const FUTURE: &str = "!stablehlo.future<";

pub fn make_synchronous(module: Op) -> Result {
    let starts = module.find_all("stablehlo.async_start");
    for &start in &starts {
        let body = start.blocks()[0];
        let returned = body.terminator();
        body.arguments().iter().zip(start.operands()).for_each(|(argument, operand)| argument.replace_uses(operand));
        body.ops().into_iter().filter(|op| *op != returned).for_each(|op| op.move_before(start));
        let (future, values) = (start.result(0), returned.operands());
        for done in module.users_of(future).into_iter().filter(|user| user.is("stablehlo.async_done")) {
            done.replace_with(&values);
        }
        match values[..] {
            [value] => future.replace_uses(value),
            _ if future.is_used() => {
                return Err(start.error(format!("gives a {}, which must go straight to async_done", future.r#type())));
            }
            _ => {}
        }
        start.erase();
    }
    // What is left are futures that pass through loops, branches or calls.
    for done in module.find_all("stablehlo.async_done") {
        if done.results().len() != 1 {
            return Err(done.error("of several tensors must take its future straight from async_start"));
        }
        done.replace_with(&[done.operand(0)]);
    }
    if !starts.is_empty() {
        tokens::rewrite_types(module, unwrap_futures);
    }
    Ok(())
}

/// Replaces each `!stablehlo.future<T>` in a printed type by `T`.
fn unwrap_futures(text: &str) -> String {
    let Some((before, rest)) = text.split_once(FUTURE) else { return text.into() };
    let mut depth = 1;
    let closes = |c: char| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        depth == 0
    };
    let (inner, after) = rest.split_once(closes).unwrap_or((rest, ""));
    format!("{before}{inner}{}", unwrap_futures(after))
}
