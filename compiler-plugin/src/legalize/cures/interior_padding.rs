//! Pads between elements by giving each a row of its own, and padding those. IREE joins two `pad`s into one
//! by adding their amounts, which is wrong if either has interior padding.

use crate::ir::{Edges, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.pad"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (operand, fill, gaps) = (op.tensor(0), op.tensor(1), op.list("interior_padding")?);
    (op.is_static() && operand.count() > 0 && gaps.iter().any(|gap| *gap > 0)).then_some(())?;
    let (mut rows, mut row_edges, mut spread, mut edges) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let [low, high] = ["edge_padding_low", "edge_padding_high"].map(|name| op.signed_list(name));
    for (((length, gap), low), high) in operand.shape().into_iter().zip(gaps).zip(low?).zip(high?) {
        rows.extend([length, 1]);
        row_edges.extend([Edges::default(), Edges { high: gap as i64, ..Edges::default() }]);
        spread.push(length * (1 + gap));
        edges.push(Edges { low, high: high - gap as i64, interior: 0 });
    }
    Some(vec![operand.reshape(&rows).pad(fill, &row_edges).reshape(&spread).pad(fill, &edges)])
}
