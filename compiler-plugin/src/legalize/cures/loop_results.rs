//! Keeps a `while` loop's results in step with its arguments. IREE crashes where it has folded a result away
//! and kept the argument: because it is unused, repeats another, or is the same on every trip.

use crate::{
    ir::{Builder, Op, Shaped, Value, ValueExt},
    legalize::kernel,
};
use std::collections::HashSet;

pub fn keep_all(module: Op) {
    for op in module.find_all("scf.while") {
        let after = Builder::before(op.following().next().expect("a block ends with a terminator"));
        op.results().into_iter().filter(|result| !result.is_used()).for_each(|result| _ = after.opaque(result));

        let body = op.blocks()[1];
        let mut varying: HashSet<usize> = body.arguments().into_iter().map(Value::id).collect();
        for inner in body.ops() {
            let operands = [inner].into_iter().chain(inner.walk()).flat_map(Op::operands);
            if operands.into_iter().any(|operand| varying.contains(&operand.id())) {
                varying.extend(inner.results().into_iter().map(Value::id));
            }
        }
        let end = body.terminator();
        let distinct = |value: Value<'_>| {
            varying.remove(&value.id()) || Shaped::try_of(value).is_none() || !kernel::can_carry(value)
        };
        let is_distinct: Vec<bool> = end.operands().into_iter().map(distinct).collect();
        let kept = |(value, is_distinct)| if is_distinct { value } else { kernel::copy(end, value) };
        end.set_operands(&end.operands().into_iter().zip(is_distinct).map(kept).collect::<Vec<_>>());
    }
}
