//! Adds nodes to a block that has been built already. The function must be built anew afterwards.

use crate::{
    graph::{Graph, NodeId, Op, Type, Value},
    scalar_op::ScalarOp,
    view::View,
};
use manifest::native::Work;

/// A block's new nodes so far.
pub struct Editor {
    pub nodes: Vec<NodeId>,
    pub depth: usize,
    pub location: usize,
}

impl Editor {
    pub fn new(depth: usize, location: usize) -> Self {
        Self { nodes: Vec::new(), depth, location }
    }

    pub fn add_all(&mut self, graph: &mut Graph, op: Op, operands: &[Value], results: &[Type]) -> Vec<Value> {
        let node = graph.add_node(op, operands, results, self.depth, self.location);
        self.nodes.push(node);
        graph[node].results.clone()
    }

    pub fn add(&mut self, graph: &mut Graph, op: Op, operands: &[Value], result: Type) -> Value {
        self.add_all(graph, op, operands, &[result])[0]
    }

    pub fn call(&mut self, graph: &mut Graph, work: Work, operands: &[Value], results: &[Type]) -> Vec<Value> {
        graph.calls.push(work);
        self.add_all(graph, Op::Call(graph.calls.len() - 1), operands, results)
    }

    /// An integer or a boolean in every element.
    pub fn filled(&mut self, graph: &mut Graph, tensor: Type, number: i128) -> Value {
        let scalar = self.add(graph, Op::Scalar(tensor.element.encode(number)), &[], Type::new(tensor.element, &[]));
        self.add(graph, Op::View(View::along([], tensor.shape.len())), &[scalar], tensor)
    }

    /// For an op whose result has the type of its operands.
    pub fn apply_with(&mut self, graph: &mut Graph, op: ScalarOp, value: Value, number: i128) -> Value {
        let other = self.filled(graph, graph[value].clone(), number);
        self.add(graph, Op::Elementwise(op), &[value, other], graph[value].clone())
    }

    /// Defines `old` anew, as a `Private` of what stands for it. Its former node must leave the block.
    pub fn redefine(&mut self, graph: &mut Graph, old: Value, new: Value) {
        let node = graph.add_node(Op::Private, &[new], &[], self.depth, self.location);
        graph.nodes[node.0 as usize].results.push(old);
        graph.values[old.0 as usize].node = Some(node);
        self.nodes.push(node);
    }
}
