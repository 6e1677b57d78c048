//! Adds an op that a pass has at hand, through the method that simplifies it.

use super::scopes::Builder;
use crate::{
    graph::{Node, Op, Type, Value},
    scalar_op::ScalarOp,
};

impl Builder {
    /// Any but a loop or a branch. Its constant, its call or its fold must be this builder's.
    pub(crate) fn add(&mut self, op: Op, operands: &[Value], results: &[Type]) -> Vec<Value> {
        vec![match op {
            Op::Reduce { .. } | Op::Update { .. } => {
                // Only the number of its results counts.
                let node =
                    Node { op, operands: operands.to_vec(), results: operands[..results.len()].to_vec(), location: 0 };
                return match node.as_reduction() {
                    Some(reduction) => self.reduction(reduction),
                    None => self.update(node.as_update().expect("it is one or the other")),
                };
            }
            Op::Elementwise(ScalarOp::Bitcast) => self.bitcast(operands[0], results[0].element),
            Op::Elementwise(op) => self.elementwise(op, operands, results[0].element),
            Op::View(view) => self.view(operands[0], view, &results[0].shape),
            Op::Reshape => self.reshape(operands[0], &results[0].shape),
            Op::Take(strides) => self.take(operands[0], operands[1], &strides),
            Op::Private => operands[0],
            Op::Call(call) => return self.call(self.calls[call].clone(), operands, results),
            Op::Undefined | Op::Barrier | Op::Exit => return self.pinned(op, operands, results),
            _ => return self.pure_results(op, operands, results),
        }]
    }
}
