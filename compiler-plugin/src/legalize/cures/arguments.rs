//! Keeps a call from changing its arguments, which IREE updates in place as if it owned them.
//!
//! Where the program does update an argument, that is worth keeping: the manifest says so, and the runtime
//! passes a copy unless the caller gives the argument up. Every other argument that is computed with gets a
//! use at the very end, so that IREE has to preserve it.

use crate::{
    ir::{Builder, Op, Value},
    legalize::aliasing::is_updated,
};
use manifest::Stored;

pub fn protect(module: Op, stored: &mut Stored) {
    for function in module.find_all("util.func").into_iter().filter(|function| function.is_public()) {
        let (Some(&body), returns) = (function.blocks().first(), function.find_all("util.return")) else { continue };
        let ownership = stored.ownership.entry(function.string("sym_name").unwrap_or_default().into()).or_default();
        for (index, argument) in body.arguments().into_iter().enumerate() {
            // Where an argument is a result too, IREE returns the caller's view, and forgets that use.
            let users = function.users_of(argument);
            let is_returned = users.iter().any(|user| user.is("util.return"));
            for import in users.into_iter().filter(|user| user.is("hal.tensor.import")) {
                let tensor = import.result(0);
                if !is_returned && is_updated(function, tensor) {
                    ownership.overwritten.insert(index);
                    hand_over(import);
                } else if !is_only_sent(function, tensor) {
                    for end in &returns {
                        Builder::before(*end).opaque(tensor);
                    }
                }
            }
        }
    }
}

/// A collective writes only to its own result.
fn is_only_sent<'c>(function: Op<'c>, tensor: Value<'c>) -> bool {
    function.users_of(tensor).into_iter().all(|user| match user.is("flow.tensor.reshape") {
        true => is_only_sent(function, user.result(0)),
        false => user.name().starts_with("flow.collective.") && user.operand(0) != tensor,
    })
}

/// Lets IREE do what it likes with an imported buffer.
fn hand_over(import: Op) {
    import.set_flag("consume");
    // Later folding must not find that it is a result after all.
    let (tensor, next) = (import.result(0), import.following().next().expect("a block ends with a terminator"));
    import.intercept(tensor, || Builder::before(next).opaque(tensor));
}
