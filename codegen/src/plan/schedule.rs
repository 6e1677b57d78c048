//! Makes a step of each stored value, and one nest of those that have a shape and some data in common.

use super::{
    fusion::{Fusion, can_fuse},
    steps::{Body, Leaf, Nest, Root, Step},
    tiling::Tiler,
};
use crate::{
    graph::{BlockId, Fold, Graph, NodeId, Op, REGISTER_ELEMENTS, Value},
    target::Target,
};
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_ELEMENTS_REDUCED_INLINE: usize = 4 * REGISTER_ELEMENTS;
/// For a nest to take in another.
const MOST_COST: usize = 600;
const MOST_ARRAYS_READ: usize = 16;

struct Scheduler<'a> {
    graph: &'a Graph,
    fusion: &'a Fusion,
}

/// A block's steps so far. Small ones follow their last operand at once, so they keep no two nests apart.
struct Order {
    /// The first has no head.
    groups: Vec<Group>,
    made: FxHashMap<Value, Maker>,
    /// The last group whose nest reads each array element by element.
    readers: FxHashMap<Value, usize>,
    /// The group of the loop's exit, before which nothing later may go.
    floor: usize,
}

#[derive(Default)]
struct Group {
    head: Option<Step>,
    followers: Vec<Step>,
}

/// The step that makes a value.
#[derive(Clone, Copy, Default, PartialEq)]
struct Maker {
    group: usize,
    is_head: bool,
}

pub fn schedule(graph: &Graph, function: BlockId, fusion: &Fusion, target: &Target) -> Body {
    let (mut body, mut read) = (Scheduler { graph, fusion }.body(function, 0), FxHashSet::default());
    for_each_step(&mut body, &mut |step| read.extend(step.uses(graph)));
    let mut tiler = Tiler::new(target.vector_bytes());
    for_each_step(&mut body, &mut |step| {
        let Step::Nest(nest) = step else { return };
        // What only its own nest reads need not be stored.
        if nest.root == Root::Map && nest.outputs.len() > 1 {
            nest.outputs.retain(|output| read.contains(output) || fusion.is_needed_whole(*output));
        }
        tiler.tile(graph, nest);
    });
    body
}

fn for_each_step(body: &mut Body, visit: &mut impl FnMut(&mut Step)) {
    for step in &mut body.steps {
        visit(step);
        step.bodies_mut().iter_mut().for_each(|inner| for_each_step(inner, visit));
    }
}

impl Scheduler<'_> {
    fn body(&self, block: BlockId, depth: usize) -> Body {
        let (graph, fusion) = (self.graph, self.fusion);
        let (made, readers) = Default::default();
        let mut order = Order { groups: vec![Group::default()], made, readers, floor: 0 };
        for &id in &graph[block].nodes {
            let node = &graph[id];
            match &node.op {
                Op::Exit => order.floor = order.append(Step::Exit(node.operands[0]), &[]),
                Op::While(body) => _ = order.append(Step::While(id, self.body(*body, depth + 1)), &node.results),
                Op::Case(branches) => {
                    let branches = branches.iter().map(|branch| self.body(*branch, depth + 1)).collect();
                    order.append(Step::Case(id, branches), &node.results);
                }
                Op::Call(_) => _ = order.append(Step::Call(id), &node.results),
                _ if !fusion.is_stored(node.results[0]) => {}
                Op::Undefined => _ = order.append(Step::Alias(id), &node.results),
                Op::Constant(_) => order.follow(Step::Alias(id), &[], &node.results),
                _ if graph[node.results[0]].count() == 0
                    || (fusion.is_alias(graph, node) && fusion.is_stored(node.operands[0])) =>
                {
                    order.follow(Step::Alias(id), &node.operands, &node.results);
                }
                _ => order.place(graph, self.nest(id)),
            }
        }
        let steps = Vec::from_iter(order.groups.into_iter().flat_map(|it| it.head.into_iter().chain(it.followers)));
        let used = steps.iter().flat_map(|step| step.uses(graph)).chain(graph[block].yields.iter().copied());
        let mut captures = Vec::from_iter(used.filter(|value| graph.depth(*value) < depth));
        captures.sort_unstable();
        captures.dedup();
        Body { steps, captures, ..Body::default() }
    }

    fn nest(&self, id: NodeId) -> Nest {
        let (graph, node) = (self.graph, &self.graph[id]);
        let is_small = graph[node.results[0]].fits_registers();
        let (root, is_inline, operands) = match node.as_update() {
            _ if can_fuse(graph, node) => (Root::Map, is_small, &node.results[..]),
            Some(update) => {
                (Root::Update(id), graph[update.updates[0]].fits_registers(), &node.operands[update.arrays.len()..])
            }
            None => (
                Root::Reduce(id),
                is_small && graph[node.operands[0]].count() <= MOST_ELEMENTS_REDUCED_INLINE,
                &node.operands[..],
            ),
        };
        let (outputs, location) = (node.results.clone(), node.location);
        let (leaves, loops) = Default::default();
        let mut nest = Nest { root, outputs, leaves, cost: 1, is_inline, location, loops, cycles: 0, part: None };
        nest.is_inline &= !nest.is_ordered(graph);
        if let Some(block) = node.fold().and_then(Fold::block) {
            nest.cost += graph[block].nodes.len();
        }

        // Each with whether it is read at the nest's own index, and how many times the code has it.
        let mut pending = Vec::from_iter(operands.iter().rev().map(|operand| (*operand, root == Root::Map, 1)));
        let mut seen = FxHashSet::default();
        while let Some((value, is_aligned, copies)) = pending.pop() {
            let definition = graph.definition(value).filter(|_| !self.fusion.is_leaf(value) || nest.outputs == [value]);
            match definition {
                _ if !seen.insert((value, is_aligned)) => {}
                None => nest.read(value, is_aligned),
                Some(node) => {
                    let (stays_aligned, cost) = match node.op {
                        Op::Elementwise(op) => (true, op.cost()),
                        Op::Private | Op::Barrier => (true, 0),
                        Op::Take(_) => (true, node.operands.len()),
                        _ => (false, if node.op.is_free() { 0 } else { node.operands.len() }),
                    };
                    let copies = copies * graph.terms(node);
                    nest.cost += cost * copies;
                    let (arrays, evaluated) = node.arrays_and_elements();
                    arrays.iter().for_each(|array| nest.read(*array, false));
                    pending.extend(evaluated.iter().rev().map(|it| (*it, is_aligned && stays_aligned, copies)));
                }
            }
        }
        nest
    }
}

impl Nest {
    fn read(&mut self, value: Value, is_aligned: bool) {
        match self.leaves.iter_mut().find(|leaf| leaf.value == value) {
            Some(leaf) => leaf.is_aligned &= is_aligned,
            None => self.leaves.push(Leaf { value, is_aligned }),
        }
    }
}

impl Order {
    fn append(&mut self, step: Step, results: &[Value]) -> usize {
        let group = self.groups.len();
        self.groups.push(Group { head: Some(step), followers: Vec::new() });
        self.made.extend(results.iter().map(|result| (*result, Maker { group, is_head: true })));
        group
    }

    /// What comes from outside the block counts as made in the first group.
    fn maker(&self, value: Value) -> Maker {
        self.made.get(&value).copied().unwrap_or_default()
    }

    fn follow(&mut self, step: Step, operands: &[Value], results: &[Value]) {
        let group = operands.iter().map(|operand| self.maker(*operand).group).fold(self.floor, usize::max);
        self.groups[group].followers.push(step);
        self.made.extend(results.iter().map(|result| (*result, Maker { group, is_head: false })));
    }

    fn place(&mut self, graph: &Graph, nest: Nest) {
        let (outputs, leaves) = (nest.outputs.clone(), nest.leaves.clone());
        if nest.is_inline && !matches!(nest.root, Root::Update(_)) {
            return self.follow(Step::Nest(nest), &Vec::from_iter(leaves.iter().map(|leaf| leaf.value)), &outputs);
        }
        let aligned = || leaves.iter().filter(|leaf| leaf.is_aligned).map(|leaf| leaf.value);
        let related = aligned().flat_map(|it| [Some(self.maker(it).group), self.readers.get(&it).copied()]).flatten();
        let host = related.filter(|group| nest.root == Root::Map && self.can_take(graph, *group, &nest)).max();
        let group = match host.map(|group| (group, &mut self.groups[group].head)) {
            Some((group, Some(Step::Nest(host)))) => {
                let by_host = Maker { group, is_head: true };
                for leaf in leaves.iter().filter(|leaf| self.made.get(&leaf.value) != Some(&by_host)) {
                    host.read(leaf.value, leaf.is_aligned);
                }
                host.outputs.extend(&outputs);
                host.cost += nest.cost;
                self.made.insert(outputs[0], by_host);
                group
            }
            _ => self.append(Step::Nest(nest), &outputs),
        };
        self.readers.extend(aligned().map(|leaf| (leaf, group)));
    }

    fn can_take(&self, graph: &Graph, group: usize, nest: &Nest) -> bool {
        let Some(Step::Nest(host)) = &self.groups[group].head else { return false };
        let is_there = |leaf: &Leaf| match self.maker(leaf.value) {
            maker if maker == (Maker { group, is_head: true }) => leaf.is_aligned,
            maker => maker.group < group,
        };
        let arrays = host.leaves.iter().chain(&nest.leaves).filter(|leaf| !graph[leaf.value].fits_registers()).count();
        host.root == Root::Map
            && group > self.floor
            && graph[host.outputs[0]].shape == graph[nest.outputs[0]].shape
            && host.cost + nest.cost <= MOST_COST
            && arrays <= MOST_ARRAYS_READ
            && nest.leaves.iter().all(is_there)
    }
}
