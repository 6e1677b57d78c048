//! Makes a step of each stored value, and one nest of those that have a shape and some data in common.

use super::{
    fusion::{Fusion, can_fuse, terms},
    steps::{Body, Nest, Root, Step},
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
    /// Each step that has a turn of its own, and those that follow it. The first is none.
    turns: Vec<(Option<Step>, Vec<Step>)>,
    /// The turn in which each value is made, and whether by a follower.
    made: FxHashMap<Value, (usize, bool)>,
    /// The last turn whose nest reads each array element by element.
    readers: FxHashMap<Value, usize>,
    /// The turn of the loop's exit, before which nothing later may go.
    floor: usize,
}

pub fn schedule(graph: &Graph, function: BlockId, fusion: &Fusion, target: &Target) -> Body {
    let (mut body, mut read) = (Scheduler { graph, fusion }.body(function), FxHashSet::default());
    for_each_nest(&mut body, &mut |nest| read.extend(nest.leaves.iter().map(|leaf| leaf.0)));
    let mut tiler = Tiler::new(target.vector_bytes());
    for_each_nest(&mut body, &mut |nest| {
        if nest.root == Root::Map && nest.outputs.len() > 1 {
            nest.outputs.retain(|output| read.contains(output) || fusion.is_needed_whole(*output));
        }
        tiler.tile(graph, nest);
    });
    body
}

fn for_each_nest(body: &mut Body, visit: &mut impl FnMut(&mut Nest)) {
    for step in &mut body.steps {
        match step {
            Step::Nest(nest) => visit(nest),
            Step::While(_, body) => for_each_nest(body, visit),
            Step::Case(_, branches) => branches.iter_mut().for_each(|branch| for_each_nest(branch, visit)),
            _ => {}
        }
    }
}

impl Scheduler<'_> {
    fn body(&self, block: BlockId) -> Body {
        let (graph, fusion) = (self.graph, self.fusion);
        let mut order = Order {
            turns: vec![(None, Vec::new())],
            made: FxHashMap::default(),
            readers: FxHashMap::default(),
            floor: 0,
        };
        for &id in &graph[block].nodes {
            let node = &graph[id];
            match &node.op {
                Op::Exit => order.floor = order.append(Step::Exit(node.operands[0]), &[]),
                Op::While(body) => _ = order.append(Step::While(id, self.body(*body)), &node.results),
                Op::Case(branches) => {
                    order.append(Step::Case(id, branches.iter().map(|it| self.body(*it)).collect()), &node.results);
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
        let steps = order.turns.into_iter().flat_map(|(step, followers)| step.into_iter().chain(followers));
        Body { steps: steps.collect(), ..Body::default() }
    }

    fn nest(&self, id: NodeId) -> Nest {
        let (graph, node) = (self.graph, &self.graph[id]);
        let (count, is_small) = (node.results.len(), graph[node.results[0]].fits_registers());
        let (root, is_inline, operands) = match node.op {
            _ if can_fuse(graph, node) => (Root::Map, is_small, &node.results[..]),
            Op::Update { .. } => {
                (Root::Update(id), graph[node.operands[count]].fits_registers(), &node.operands[count..])
            }
            _ => (
                Root::Reduce(id),
                is_small && graph[node.operands[0]].count() <= MOST_ELEMENTS_REDUCED_INLINE,
                &node.operands[..],
            ),
        };
        let (outputs, location) = (node.results.clone(), node.location);
        let mut nest =
            Nest { root, outputs, leaves: Vec::new(), cost: 1, is_inline, location, loops: Vec::new(), cycles: 0 };
        nest.is_inline &= nest.commutes(graph);
        if let Op::Reduce { fold: Fold::Block { block, .. }, .. } = node.op {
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
                        _ => (false, if node.op.is_free() { 0 } else { node.operands.len() }),
                    };
                    let (copies, is_take) = (copies * terms(graph, node), matches!(node.op, Op::Take(_)));
                    nest.cost += cost * copies;
                    node.operands.iter().take(is_take.into()).for_each(|array| nest.read(*array, false));
                    let operands = node.operands.iter().skip(is_take.into()).rev();
                    pending
                        .extend(operands.map(|operand| (*operand, is_aligned && (stays_aligned || is_take), copies)));
                }
            }
        }
        nest
    }
}

impl Nest {
    fn read(&mut self, value: Value, is_aligned: bool) {
        match self.leaves.iter_mut().find(|leaf| leaf.0 == value) {
            Some(leaf) => leaf.1 &= is_aligned,
            None => self.leaves.push((value, is_aligned)),
        }
    }
}

impl Order {
    fn append(&mut self, step: Step, results: &[Value]) -> usize {
        let turn = self.turns.len();
        self.turns.push((Some(step), Vec::new()));
        self.made.extend(results.iter().map(|result| (*result, (turn, false))));
        turn
    }

    fn made(&self, value: Value) -> (usize, bool) {
        self.made.get(&value).copied().unwrap_or((0, true))
    }

    fn follow(&mut self, step: Step, operands: &[Value], results: &[Value]) {
        let turn = operands.iter().map(|operand| self.made(*operand).0).fold(self.floor, usize::max);
        self.turns[turn].1.push(step);
        self.made.extend(results.iter().map(|result| (*result, (turn, true))));
    }

    fn place(&mut self, graph: &Graph, nest: Nest) {
        let (outputs, leaves) = (nest.outputs.clone(), nest.leaves.clone());
        if nest.is_inline && !matches!(nest.root, Root::Update(_)) {
            return self.follow(Step::Nest(nest), &Vec::from_iter(leaves.iter().map(|leaf| leaf.0)), &outputs);
        }
        let aligned = || leaves.iter().filter(|leaf| leaf.1).map(|leaf| leaf.0);
        let related = aligned().flat_map(|leaf| [Some(self.made(leaf).0), self.readers.get(&leaf).copied()]).flatten();
        let host = related.filter(|turn| nest.root == Root::Map && self.can_take(graph, *turn, &nest)).max();
        let turn = match host.map(|turn| (turn, &mut self.turns[turn].0)) {
            Some((turn, Some(Step::Nest(host)))) => {
                for &(leaf, is_aligned) in leaves.iter().filter(|leaf| self.made.get(&leaf.0) != Some(&(turn, false))) {
                    host.read(leaf, is_aligned);
                }
                host.outputs.extend(&outputs);
                host.cost += nest.cost;
                self.made.insert(outputs[0], (turn, false));
                turn
            }
            _ => self.append(Step::Nest(nest), &outputs),
        };
        self.readers.extend(aligned().map(|leaf| (leaf, turn)));
    }

    fn can_take(&self, graph: &Graph, turn: usize, nest: &Nest) -> bool {
        let Some(Step::Nest(host)) = &self.turns[turn].0 else { return false };
        let is_there = |&(leaf, is_aligned): &(Value, bool)| match self.made(leaf) {
            (made, false) if made == turn => is_aligned,
            (made, _) => made < turn,
        };
        let arrays = host.leaves.iter().chain(&nest.leaves).filter(|leaf| !graph[leaf.0].fits_registers()).count();
        host.root == Root::Map
            && turn > self.floor
            && graph[host.outputs[0]].shape == graph[nest.outputs[0]].shape
            && host.cost + nest.cost <= MOST_COST
            && arrays <= MOST_ARRAYS_READ
            && nest.leaves.iter().all(is_there)
    }
}
