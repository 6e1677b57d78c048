//! Moves what reads an array ahead of what overwrites it, which then needs no copy.

use crate::{
    analysis::Overwrites,
    build::Builder,
    graph::{BlockId, Graph, NodeId, Op, Value},
    target::Target,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Bounds the search, and so the compile time.
const MOST_NODES_MOVED: usize = 256;

struct Sorter<'a> {
    graph: &'a Graph,
    overwrites: &'a Overwrites,
    users: FxHashMap<Value, Vec<NodeId>>,
    /// What each node that is not yet in the order uses.
    waiting: FxHashMap<NodeId, Vec<Value>>,
    order: Vec<NodeId>,
}

pub fn put_readers_first(builder: &mut Builder, function: BlockId, _: &Target) -> BlockId {
    let overwrites = Overwrites::of(builder, function);
    sort_block(&mut builder.graph, function, 0, &overwrites);
    function
}

/// Gives the values from outside that the block uses.
fn sort_block(graph: &mut Graph, block: BlockId, depth: usize, overwrites: &Overwrites) -> FxHashSet<Value> {
    let (mut order, mut used) = (Vec::new(), FxHashSet::from_iter(graph[block].yields.iter().copied()));
    let nodes = graph[block].nodes.clone();
    let exit = nodes.iter().position(|node| graph[*node].op == Op::Exit);
    // Nothing moves from a loop's body into its test.
    let (test, rest) = nodes.split_at(exit.map_or(0, |exit| exit + 1));
    for stretch in [test, rest] {
        let (mut waiting, mut users) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for &node in stretch {
            let mut uses = graph[node].operands.clone();
            for inner in graph[node].op.blocks().to_vec() {
                uses.extend(sort_block(graph, inner, depth + 1, overwrites));
            }
            uses.iter().for_each(|value| users.entry(*value).or_default().push(node));
            used.extend(uses.iter().filter(|value| graph.depth(**value) < depth));
            waiting.insert(node, uses);
        }
        let mut sorter = Sorter { graph, overwrites, users, waiting, order };
        stretch.iter().for_each(|node| sorter.place(*node));
        order = sorter.order;
    }
    graph.blocks[block.0 as usize].nodes = order;
    used.retain(|value| graph.depth(*value) < depth);
    used
}

impl Sorter<'_> {
    fn place(&mut self, node: NodeId) {
        if !self.waiting.contains_key(&node) {
            return;
        }
        let arrays = self.overwrites.by(&self.graph[node]).map(|it| it.array);
        let mut names = Vec::from_iter(arrays.filter(|array| !self.graph[*array].fits_registers()));
        let mut seen = FxHashSet::default();
        while let Some(name) = names.pop() {
            names.extend(
                self.graph
                    .definition(name)
                    .filter(|it| self.graph.renames(it) && seen.insert(it.operands[0]))
                    .map(|it| it.operands[0]),
            );
            for reader in self.users.get(&name).cloned().unwrap_or_default() {
                if self.graph[reader].op.is_free() {
                    names.extend(self.graph[reader].results.iter().filter(|it| seen.insert(**it)));
                } else if let Some(moved) = self.with_what_it_needs(reader, node) {
                    moved.into_iter().for_each(|it| self.append(it));
                }
            }
        }
        self.append(node);
    }

    fn append(&mut self, node: NodeId) {
        self.order.extend(self.waiting.remove(&node).map(|_| node));
    }

    /// In an order that works. `None` if one of them has to come after `writer`, or stay in its place.
    fn with_what_it_needs(&self, reader: NodeId, writer: NodeId) -> Option<Vec<NodeId>> {
        let (mut found, mut pending) = (FxHashSet::default(), vec![reader]);
        while let Some(node) = pending.pop() {
            let Some(uses) = self.waiting.get(&node).filter(|_| found.insert(node)) else { continue };
            let op = &self.graph[node].op;
            let stays = !op.blocks().is_empty() || *op == Op::Exit || self.graph.communicates(&self.graph[node]);
            (node != writer && !stays && found.len() <= MOST_NODES_MOVED).then_some(())?;
            pending.extend(uses.iter().filter_map(|value| self.graph.node_of(*value)));
        }
        // A node is made after its operands.
        let mut found = Vec::from_iter(found);
        found.sort_unstable();
        Some(found)
    }
}
