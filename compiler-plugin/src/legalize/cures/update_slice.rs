//! `dynamic_update_slice` goes to a kernel. IREE updates in place even where the update is a view of the
//! same array, and then refuses the overlap or reads what it has already written.

use crate::{
    ir::{Op, Rewrite, Tensor},
    legalize::kernel::{self, Call},
};
use manifest::Kernel;

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.dynamic_update_slice"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let mut operands = kernel::can_replace(op).then(|| op.tensors())?;
    if op.is_static() && operands[0].shape() == operands[1].shape() {
        return Some(vec![operands[1]]);
    }
    operands.rotate_left(1);
    Some(Call::new(Kernel::UpdateSlice, &operands).results(&op.result_types()))
}
