//! Views, gathers and updates stay inside their arrays. A computed offset is bounded by the ops that clamp it.

use super::fault::{Result, require};
use crate::{
    graph::{Graph, Node, Op, Value},
    scalar_op::ScalarOp::*,
};
use rustc_hash::FxHashMap;

/// The least and the greatest element of each integer tensor that is known not to fill its type.
#[derive(Default)]
pub struct Bounds(FxHashMap<Value, (i128, i128)>);

impl Bounds {
    /// Call this for each node in turn.
    pub fn check(&mut self, graph: &Graph, node: &Node) -> Result {
        if let Some(range) = self.range_of_result(graph, node) {
            self.0.insert(node.results[0], range);
        }
        match (&node.op, &node.operands[..], node.as_update()) {
            (Op::View(view), &[operand], _) => {
                let is_inside = |(axis, length): (usize, &usize)| {
                    let (least, greatest) = view.reach(axis, &graph[node.results[0]].shape);
                    least >= 0 && greatest < *length as i64
                };
                require(graph[operand].shape.iter().enumerate().all(is_inside), "a view leaves its operand")
            }
            (Op::Take(strides), &[array, offsets], _) => self.stay_inside(graph, array, offsets, strides),
            // The others test each offset as they run.
            (.., Some(it)) if graph.integer(it.is_inside) == Some(1) => {
                self.stay_inside(graph, it.arrays[0], it.offsets, it.strides)
            }
            _ => Ok(()),
        }
    }

    fn stay_inside(&self, graph: &Graph, array: Value, offsets: Value, strides: &[i64]) -> Result {
        let ends = strides
            .iter()
            .zip(&*graph[offsets].shape)
            .map(|(stride, length)| i128::from(*stride) * (*length as i128 - 1));
        let (least, greatest) =
            ends.fold(self.range(graph, offsets), |(low, high), end| (low + end.min(0), high + end.max(0)));
        require(least >= 0 && greatest < graph[array].count() as i128, "an offset may leave its array")
    }

    fn range(&self, graph: &Graph, value: Value) -> (i128, i128) {
        self.0.get(&value).copied().unwrap_or_else(|| graph[value].element.range())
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
