//! Puts a check that cannot fail after each branch.
//!
//! If a branch passes a value on, and the very next op is that value's last use, IREE's VM gives the branch's
//! result the same register. That op then reads what the other branch computed.

use crate::{
    ir::{Builder, Op},
    legalize::unknown,
};

pub fn pad(module: Op) {
    for branch in module.find_all("scf.if").into_iter().filter(|op| !op.results().is_empty()) {
        if !branch.ancestors().any(|it| it.name().starts_with("linalg.") || it.name().starts_with("iree_linalg_ext.")) {
            let status = unknown::zero(Builder::before(branch));
            let next = branch.following().next().expect("a block ends with a terminator");
            Builder::before(next).op("util.status.check_ok", &[status]).insert(&[]);
        }
    }
}
