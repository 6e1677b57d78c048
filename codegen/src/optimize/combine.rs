//! Makes one collective of small, independent ones of the same kind, group and type.
//!
//! Reducers work element by element, so this changes no result's bits.

use super::liveness::Liveness;
use crate::{
    build::Builder,
    graph::{BlockId, Graph, NodeId, Op, Type, Value},
};
use manifest::{
    Kind, Manifest,
    native::{Transfer, Work},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Above this, copying a tensor in and out costs more than its own collective (docs/performance.md).
pub const MOST_BYTES: usize = 4096;
pub const MOST_MEMBERS: usize = 64;
/// Bounds the compile time in long blocks.
pub const MOST_NODES_SEARCHED: usize = 2000;

/// Each member of a set of collectives that can be one. The first has the list of all, and the others an empty one.
pub type Sets = FxHashMap<NodeId, Vec<NodeId>>;

/// Finds the sets, and puts the members of each side by side.
pub fn find_sets(graph: &mut Graph, block: BlockId, liveness: &Liveness, sets: &mut Sets) {
    let (mut nodes, mut at) = (Vec::from_iter(graph[block].nodes.iter().copied().filter(|it| liveness.runs(*it))), 0);
    let inner = Vec::from_iter(nodes.iter().flat_map(|node| graph[*node].op.blocks()).copied());
    inner.into_iter().for_each(|inner| find_sets(graph, inner, liveness, sets));
    while at < nodes.len() {
        let Some((members, dependents)) = gather(graph, &nodes[at..], sets) else {
            at += 1;
            continue;
        };
        let end = at + 1 + nodes[at..].iter().position(|it| Some(it) == members.last()).expect("it is among them");
        let others = nodes[at..end].iter().copied().filter(|it| !members.contains(it) && !dependents.contains(it));
        let reordered = [others.collect(), members.clone(), dependents].concat();
        nodes.splice(at..end, reordered);
        sets.extend(members.iter().map(|member| (*member, Vec::new())));
        sets.insert(members[0], members);
    }
    graph.blocks[block.0 as usize].nodes = nodes;
}

/// The node's transfer, if it is small, without its sizes.
fn candidate(graph: &Graph, node: NodeId) -> Option<Transfer> {
    let Op::Call(call) = graph[node].op else { return None };
    let Work::Exchange(transfer) = &graph.calls[call] else { return None };
    let is_small = transfer.counts.iter().all(|count| (1..=MOST_BYTES).contains(&(count * transfer.scalar.bytes())));
    is_small.then(|| Transfer { counts: [0; 2], operand: String::new(), ..transfer.clone() })
}

/// The first node with those that can join it, and the nodes among them that need one of their results.
fn gather(graph: &Graph, nodes: &[NodeId], sets: &Sets) -> Option<(Vec<NodeId>, Vec<NodeId>)> {
    let (model, first) = (candidate(graph, nodes[0]).filter(|_| !sets.contains_key(&nodes[0]))?, &graph[nodes[0]]);
    let can_join = |node: NodeId| {
        candidate(graph, node).as_ref() == Some(&model)
            && graph[node].operands[1..] == first.operands[1..]
            && graph[graph[node].operands[0]].element == graph[first.operands[0]].element
    };
    let (mut members, mut dependents, mut before_last) = (vec![nodes[0]], Vec::new(), 0);
    let mut pending = FxHashSet::from_iter(first.results.iter().copied());
    for &id in nodes[1..].iter().take(MOST_NODES_SEARCHED) {
        let node = &graph[id];
        let is_stream = graph.communicates(node)
            && matches!(node.op, Op::Call(it) if !matches!(graph.calls[it], Work::Exchange(_)));
        if node.op == Op::Exit
            || !node.op.blocks().is_empty()
            || is_stream
            || sets.contains_key(&id)
            || members.len() == MOST_MEMBERS
        {
            break;
        } else if node.operands.iter().any(|operand| pending.contains(operand)) {
            dependents.push(id);
        } else if can_join(id) {
            members.push(id);
            before_last = dependents.len();
        } else {
            continue;
        }
        pending.extend(&node.results);
    }
    dependents.truncate(before_last);
    (members.len() > 1).then_some((members, dependents))
}

/// Each member's result, given their `operands` and the `root` that they share, if any.
pub fn combine(
    builder: &mut Builder,
    members: &[NodeId],
    operands: &[Value],
    root: &[Value],
    manifest: &Manifest,
) -> Vec<Value> {
    let model = candidate(builder, members[0]).expect("it was gathered");
    let size = || manifest.groupings[model.grouping].group_size(manifest.grid).expect("the groups have one size");
    let rows = |cut: Kind| if [cut, Kind::AllToAll].contains(&model.kind) { size() } else { 1 };
    let (rows_sent, rows_received) = (rows(Kind::ReduceScatter), rows(Kind::AllGather));
    let widths = Vec::from_iter(operands.iter().map(|operand| builder[*operand].count() / rows_sent));
    let pieces =
        Vec::from_iter(operands.iter().zip(&widths).map(|(it, width)| builder.reshape(*it, &[rows_sent, *width])));
    let packed = builder.concatenate(&pieces, 1);
    let received = Type::new(builder[packed].element, &[rows_received, widths.iter().sum()]);
    let counts = [&builder[packed], &received].map(|it| it.bytes() / model.scalar.bytes());
    let operand = format!("{} tensors", members.len());
    let whole =
        builder.call(Work::Exchange(Transfer { counts, operand, ..model }), &[&[packed], root].concat(), &[received])
            [0];
    let mut end = 0;
    let part = |(member, width): (&NodeId, usize)| {
        end += width;
        let (columns, shape) =
            (builder.slice(whole, 1, end - width..end), builder[builder[*member].results[0]].shape.clone());
        builder.reshape(columns, &shape)
    };
    members.iter().zip(widths).map(part).collect()
}
