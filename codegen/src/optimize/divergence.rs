//! Finds out whether two ranks can take different paths through the collectives.

use crate::graph::{BlockId, Graph, Op, Value};
use manifest::{Grouping, Kind, Manifest, native::Work};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn ranks_can_diverge(graph: &Graph, function: BlockId, manifest: &Manifest) -> bool {
    let transfer = |op: &Op| match op {
        Op::Call(call) => {
            if let Work::Exchange(transfer) = &graph.calls[*call] {
                Some(transfer)
            } else {
                None
            }
        }
        _ => None,
    };
    let nodes = Vec::from_iter(graph.walk(function).into_iter().map(|node| &graph[node]));
    let transfers = Vec::from_iter(nodes.iter().filter_map(|node| transfer(&node.op)));
    // The two halves of a blocking transfer meet each other, not themselves.
    if transfers.is_empty() || transfers.iter().flat_map(|it| &it.route).any(|route| route.sends != route.receives) {
        return !transfers.is_empty();
    }

    let (mut flow, mut pending) = (FxHashMap::<Value, Vec<Value>>::default(), graph[function].parameters.clone());
    let mut connect = |from: &[Value], to: &[Value]| from.iter().for_each(|it| flow.entry(*it).or_default().extend(to));
    let mut controls = Vec::new();
    for node in nodes {
        let mut control = node.operands.first().copied();
        for &block in node.op.blocks() {
            let is_loop = matches!(node.op, Op::While(_));
            for (position, result) in node.results.iter().enumerate() {
                let state = if is_loop { graph[block].parameters[position] } else { *result };
                connect(&[graph[block].yields[position]], &[state]);
                if is_loop {
                    connect(&[node.operands[position]], &[state]);
                    connect(&[state], &[*result]);
                }
            }
            let exit = graph[block].nodes.iter().map(|inner| &graph[*inner]).find(|inner| inner.op == Op::Exit);
            control = exit.map(|exit| exit.operands[0]).or(control);
            connect(control.as_slice(), &node.results);
            controls.extend(control.filter(|_| graph.walk(block).iter().any(|it| transfer(&graph[*it].op).is_some())));
        }
        let is_same_everywhere = transfer(&node.op).is_some_and(|it| {
            matches!(it.kind, Kind::AllReduce | Kind::AllGather | Kind::Broadcast)
                && manifest.groupings[it.grouping] == Grouping::EVERYONE
        });
        match node.op {
            Op::While(_) | Op::Case(_) => {}
            Op::Call(_) if is_same_everywhere => {}
            Op::Call(call) if !matches!(graph.calls[call], Work::Kernel(_)) => pending.extend(&node.results),
            _ => connect(&node.operands, &node.results),
        }
    }
    let mut varying = FxHashSet::default();
    while let Some(value) = pending.pop() {
        pending.extend(flow.remove(&value).unwrap_or_default());
        varying.insert(value);
    }
    controls.iter().any(|control| varying.contains(control))
}
