//! Views, gathers and updates stay inside their arrays. A computed offset is bounded by the ops that clamp it.

use super::fault::{Result, require};
use crate::{
    analysis::Ranges,
    graph::{Graph, Node, Op, Value},
};

#[derive(Default)]
pub struct Bounds(Ranges);

impl Bounds {
    /// Call this for each node in turn.
    pub fn check(&mut self, graph: &Graph, node: &Node) -> Result {
        self.0.note(graph, node);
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
            ends.fold(self.0.range(graph, offsets), |(low, high), end| (low + end.min(0), high + end.max(0)));
        require(least >= 0 && greatest < graph[array].count() as i128, "an offset may leave its array")
    }
}
