//! The least and the greatest element of integer tensors, as far as the ops that clamp and scale an offset show them.

use crate::{
    graph::{Graph, Node, Op, Value},
    scalar_op::ScalarOp::*,
};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Ranges(FxHashMap<Value, (i128, i128)>);

impl Ranges {
    /// Call this for each node in turn.
    pub fn note(&mut self, graph: &Graph, node: &Node) {
        if let Some(range) = self.range_of_result(graph, node) {
            self.0.insert(node.results[0], range);
        }
    }

    /// `None` if only its type is known.
    pub fn known(&self, value: Value) -> Option<(i128, i128)> {
        self.0.get(&value).copied()
    }

    pub fn range(&self, graph: &Graph, value: Value) -> (i128, i128) {
        self.known(value).unwrap_or_else(|| graph[value].element.range())
    }

    fn range_of_result(&self, graph: &Graph, node: &Node) -> Option<(i128, i128)> {
        let result = node.results.first().map(|result| &graph[*result]).filter(|it| !it.element.is_float())?;
        node.operands.iter().all(|operand| !graph[*operand].element.is_float()).then_some(())?;
        let operands = Vec::from_iter(node.operands.iter().map(|operand| self.range(graph, *operand)));
        let (least, greatest) = match (&node.op, &operands[..]) {
            (Op::Scalar(bits), _) => (result.element.decode(*bits), result.element.decode(*bits)),
            (Op::View(_) | Op::Reshape | Op::Elementwise(Convert), &[only]) => only,
            (Op::Elementwise(op @ (Add | Multiply | Maximum | Minimum)), &[(a, b), (c, d)]) => {
                let corners = [[a, c], [a, d], [b, c], [b, d]].map(|[x, y]| match op {
                    Multiply => x.checked_mul(y),
                    _ => op.on_integers(&[x, y]),
                });
                (corners.into_iter().min()??, corners.into_iter().max()??)
            }
            (Op::Elementwise(Divide), &[(a, b), (c, d)]) if a >= 0 && c > 0 => (a / d, b / c),
            _ => return None,
        };
        let (lowest, highest) = result.element.range();
        (lowest <= least && greatest <= highest).then_some((least, greatest))
    }
}
