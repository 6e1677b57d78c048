//! Hands large scatters of single elements to the runtime.

use super::{liveness::sweep, rebuild::rebuild};
use crate::{
    analysis::as_scatter_sum,
    build::Builder,
    edit::Editor,
    element::Element,
    graph::{BlockId, Graph, Op, Type, Update},
    scalar_op::ScalarOp,
    target::Target,
};

pub fn call_the_runtime(builder: &mut Builder, function: BlockId, target: &Target) -> BlockId {
    if builder.walk(function).into_iter().all(|id| as_scatter_sum(builder, &builder[id]).is_none()) {
        return function;
    }
    in_block(&mut builder.graph, function, 0);
    // Offsets that do not change then leave their loops.
    let function = rebuild(builder, function, target);
    sweep(builder, function, target)
}

fn in_block(graph: &mut Graph, block: BlockId, depth: usize) {
    let mut editor = Editor::new(depth, 0);
    for id in graph[block].nodes.clone() {
        let node = graph[id].clone();
        node.op.blocks().iter().for_each(|inner| in_block(graph, *inner, depth + 1));
        if let Some((work, Update { arrays, updates, offsets, is_inside, .. })) =
            as_scatter_sum(graph, &node).zip(node.as_update())
        {
            editor.location = node.location;
            let of_offsets = Type::new(Element::I32, &graph[offsets].shape);
            let narrow = editor.add(graph, Op::Elementwise(ScalarOp::Convert), &[offsets], of_offsets.clone());
            let outside = editor.filled(graph, of_offsets.clone(), -1);
            let offsets =
                editor.add(graph, Op::Elementwise(ScalarOp::Select), &[is_inside, narrow, outside], of_offsets);
            graph.calls.push(work);
            let call = &mut graph.nodes[id.0 as usize];
            (call.op, call.operands) = (Op::Call(graph.calls.len() - 1), vec![arrays[0], offsets, updates[0]]);
        }
        editor.nodes.push(id);
    }
    graph.blocks[block.0 as usize].nodes = editor.nodes;
}
