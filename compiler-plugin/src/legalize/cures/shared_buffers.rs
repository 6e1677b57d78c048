//! Keeps an update in place from reaching a second name for the same buffer.
//!
//! A branch, a loop, a `select` or a barrier may give back the very buffer that it took. IREE does not see that
//! the two are one, and overwrites either while the other is still needed.

use crate::{
    ir::{Op, Value},
    legalize::{
        aliasing::{is_updated, is_view},
        kernel,
    },
};

const RENAMERS: [&str; 5] = ["scf.for", "scf.while", "scf.yield", "arith.select", "util.optimization_barrier"];

pub fn separate(module: Op) {
    for op in module.walk().filter(|op| RENAMERS.iter().any(|name| op.is(name))).collect::<Vec<_>>() {
        for position in 0..op.operands().len() {
            let mut operands = op.operands();
            let value = operands[position];
            if is_updated(module, value) && kernel::can_carry(value) && !is_given_up(op, value) {
                operands[position] = kernel::copy(op, value);
                op.set_operands(&operands);
            }
        }
    }
}

/// Whether `op` leaves no other way to `value`.
fn is_given_up<'c>(op: Op<'c>, value: Value<'c>) -> bool {
    let is_made_beside = |op: Op<'c>| match op.definition_of(value) {
        Some(definition) => definition.block() == op.block(),
        None => op.block().arguments().contains(&value),
    };
    let users: Vec<Op> = op.users_of(value).into_iter().filter(|user| !user.name().ends_with(".dim")).collect();
    let is_passed_once = users.iter().filter(|user| **user == op).count() == 1;
    // What a `select` takes is separated in its own turn.
    let has_no_other_name = match op.definition_of(value).filter(|it| !it.is("arith.select")) {
        Some(source) if is_view(source) || source.is("hal.tensor.import") => is_given_up(source, source.operand(0)),
        _ => true,
    };
    is_passed_once
        && has_no_other_name
        && match op.parent().filter(|_| op.is("scf.yield")) {
            Some(_) if is_made_beside(op) => true,
            Some(parent) => {
                let is_inside = |user: &Op<'c>| user.ancestors().any(|it| it == parent);
                parent.is("scf.if") && is_made_beside(parent) && users.iter().all(is_inside)
            }
            None => is_made_beside(op) && users.len() == 1,
        }
}
