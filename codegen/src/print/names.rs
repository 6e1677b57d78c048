//! What values and ops are called.

use crate::{
    graph::{BlockId, Fold, Graph, Node, Op, Value},
    scalar_op::ScalarOp,
};
use heck::ToSnakeCase;
use manifest::native::Work;
use rustc_hash::FxHashMap;

/// Numbers the values in the order of their definitions, so that a graph and its plan agree.
pub struct Names(FxHashMap<Value, usize>);

impl Names {
    pub fn of(graph: &Graph, function: BlockId) -> Self {
        let mut names = Self(FxHashMap::default());
        names.add_block(graph, function);
        names
    }

    fn add_block(&mut self, graph: &Graph, block: BlockId) {
        self.add(&graph[block].parameters);
        for node in graph[block].nodes.iter().map(|node| &graph[*node]) {
            self.add(&node.results);
            let blocks = node.op.blocks().iter().copied().chain(node.fold().and_then(Fold::block));
            blocks.for_each(|inner| self.add_block(graph, inner));
        }
    }

    fn add(&mut self, values: &[Value]) {
        self.0.extend(values.iter().copied().zip(self.0.len()..));
    }

    /// One that nothing defines is `%?`.
    pub fn one(&self, value: Value) -> String {
        self.0.get(&value).map_or("%?".into(), |number| format!("%{number}"))
    }

    pub fn list(&self, values: &[Value]) -> String {
        listed(values.iter().map(|value| self.one(*value)))
    }
}

pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

pub fn scalar_op_name(op: ScalarOp) -> String {
    format!("{op:?}").to_snake_case()
}

pub fn op_name(graph: &Graph, node: &Node) -> String {
    match &node.op {
        Op::Scalar(_) => "scalar",
        Op::Constant(_) => "constant",
        Op::Undefined => "undefined",
        Op::Iota => "iota",
        Op::Elementwise(op) => return scalar_op_name(*op),
        Op::View(_) => "view",
        Op::Reshape => "reshape",
        Op::Concatenate(_) => "concatenate",
        Op::Take(_) => "take",
        Op::Reduce { .. } => "reduce",
        Op::Update { .. } => "update",
        Op::Reinterpret => "reinterpret",
        Op::Barrier => "barrier",
        Op::Private => "private",
        Op::Call(call) => return format!("call {}", work_name(&graph.calls[*call])),
        Op::While(_) => "while",
        Op::Exit => "exit_unless",
        Op::Case(_) => "case",
    }
    .into()
}

fn work_name(work: &Work) -> String {
    match work {
        Work::Kernel(call) => call.kernel.name(),
        Work::Foreign { name, .. } => name.clone(),
        Work::ScatterSum { .. } => "scatter_sum".into(),
        Work::Exchange(transfer) => transfer.kind.to_string(),
        Work::Tiles(it) => format!("{} for {} by {}", it.symbol, it.members, it.size),
        other => format!("{other:?}").to_snake_case(),
    }
}
