//! Splits a `broadcast_in_dim` that also permutes. IREE turns one that only permutes into the inverse transpose.

use crate::ir::{Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.broadcast_in_dim"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let axes = op.list("broadcast_dimensions").filter(|axes| op.is_static() && !axes.is_sorted())?;
    let mut order: Vec<usize> = (0..axes.len()).collect();
    order.sort_by_key(|axis| axes[*axis]);
    let sorted: Vec<usize> = order.iter().map(|axis| axes[*axis]).collect();
    Some(vec![op.tensor(0).transpose(&order).broadcast(&op.declared(0).shape(), &sorted)])
}
