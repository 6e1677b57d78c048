//! Passes a function's results through one barrier, if they are many, as an optimizer's are. IREE would otherwise
//! merge its waits for them one by one, in a time that grows as the cube of their number.

use crate::ir::{Builder, Op, Shaped, Value};
use melior::ir::ValueLike;

const MANY: usize = 64;

pub fn join(module: Op) {
    for function in module.find_all("util.func").into_iter().filter(|function| function.is_public()) {
        let exports = Vec::from_iter(function.find_all("hal.tensor.export").into_iter().filter(is_worth_joining));
        let Some(&last) = exports.last().filter(|_| exports.len() >= MANY) else { continue };
        let is_only_returned =
            |export: &Op| export.users_of(export.result(0)).iter().all(|user| user.is("util.return"));
        if !exports.iter().all(|export| export.block() == last.block() && is_only_returned(export)) {
            continue;
        }
        let tensors: Vec<Value> = exports.iter().map(|export| export.operand(0)).collect();
        let (end, types) = (last.block().terminator(), Vec::from_iter(tensors.iter().map(|it| it.r#type())));
        let barrier = Builder::before(end).op("util.optimization_barrier", &tensors).insert(&types);
        for (export, tensor) in exports.into_iter().zip(barrier.results()) {
            export.move_before(end);
            export.set_operands(&[tensor]);
        }
    }
}

/// A barrier would hide a dynamic length, and that two results share a buffer.
fn is_worth_joining(export: &Op) -> bool {
    let tensor = export.operand(0);
    let exports = export.users_of(tensor).into_iter().filter(|user| user.is("hal.tensor.export"));
    Shaped::of(tensor).shape.iter().all(Option::is_some) && exports.count() == 1
}
