//! Makes one op, which rounds once, of a sum and a product that nothing else uses.
//!
//! Programs count on equal terms cancelling, as in `sqrt(r**2 - x**2)` at `x = r`, and they do only if both are rounded.
//! So this leaves every difference alone, and every sum whose other term may be a product too.

use super::liveness::Liveness;
use crate::{
    build::Builder,
    element::Element,
    graph::{BlockId, Graph, Node, Op, Value},
    scalar_op::ScalarOp::*,
    target::Target,
};
use rustc_hash::FxHashSet;

pub fn contract(builder: &mut Builder, function: BlockId, target: &Target) -> BlockId {
    if !target.has_fma() {
        return function;
    }
    let graph = &mut builder.graph;
    let (liveness, mut products) = (Liveness::of(graph, function), FxHashSet::<Value>::default());
    for id in graph.walk(function) {
        let node = &graph[id];
        if node.op == Op::Elementwise(Multiply)
            || (passes_on(node) && node.operands.iter().any(|it| products.contains(it)))
        {
            products.extend(&node.results);
        } else if let (Op::Elementwise(Add), &[left, right]) = (&node.op, &node.operands[..]) {
            let (product, addend) = if products.contains(&left) { (left, right) } else { (right, left) };
            let is_free = liveness.is_used_once(product) && !products.contains(&addend);
            if let Some([x, y]) = factors(graph, product, node.results[0]).filter(|_| is_free) {
                let node = &mut graph.nodes[id.0 as usize];
                (node.op, node.operands) = (Op::Elementwise(MultiplyAdd), vec![x, y, addend]);
            }
        }
    }
    function
}

/// Whether its elements are its operands', but for their signs.
fn passes_on(node: &Node) -> bool {
    match node.op {
        Op::Elementwise(op) => matches!(op, Abs | Convert | Maximum | Minimum | Negate | Select),
        Op::View(_) | Op::Reshape | Op::Concatenate(_) | Op::Take(_) | Op::Update { .. } => true,
        Op::Barrier | Op::Private => true,
        _ => false,
    }
}

/// Those of an f32 or f64 product, unless that has been taken out of the loop that `sum` is in.
fn factors(graph: &Graph, product: Value, sum: Value) -> Option<[Value; 2]> {
    let node = graph.definition(product).filter(|node| node.op == Op::Elementwise(Multiply))?;
    let can_fuse =
        matches!(graph[sum].element, Element::F32 | Element::F64) && graph.depth(product) == graph.depth(sum);
    node.operands[..].try_into().ok().filter(|_| can_fuse)
}
