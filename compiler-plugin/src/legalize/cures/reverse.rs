//! A `reverse` becomes a gather. IREE refuses one of unsigned elements, and computes wrong addresses
//! when it fuses a slice into one.

use crate::{
    ir::{Kind, Op, Rewrite, Tensor},
    legalize::kernel,
};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.reverse"], apply };

fn apply<'c>(op: Op<'c>) -> Option<Vec<Tensor<'c>>> {
    let axes = op.list("dimensions").filter(|_| op.is_static() && kernel::can_replace(op))?;
    let reverse = |tensor: Tensor<'c>, axis: usize| {
        let length = tensor.shape()[axis];
        let places = tensor.builder.iota(&[length], 0, tensor.builder.element(Kind::Signed, 64));
        if length > 1 { tensor.take(axis, places.filled(length as i128 - 1) - places) } else { tensor }
    };
    Some(vec![axes.into_iter().fold(op.tensor(0), reverse)])
}
