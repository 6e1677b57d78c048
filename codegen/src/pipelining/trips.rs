//! Moves a loop's collectives into the trip before or the trip after, whose work does not depend on them.
//!
//! One whose operand follows from the counter is *prefetched*, as a scan's gather of each layer's weights is. One whose
//! result only goes into state that the rest of the loop does not read is *deferred*, as each layer's gradient is.

use crate::{
    analysis::{Counter, Overlap, bytes_exchanged, cap_for, counter_of, reorderable},
    edit::Editor,
    element::Element,
    graph::{Block, BlockId, Fold, Graph, Node, NodeId, Op, Type, Value},
    scalar_op::{Direction, ScalarOp},
};
use manifest::native::{Transfer, Work};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// Each takes a pass over the body to judge.
const MOST_EXCHANGES: usize = 64;

/// What stands for each value in a copy of some nodes. Any other stands for itself.
type Copies = FxHashMap<Value, Value>;

/// A loop that counts its trips, as it is before any change.
struct Loop {
    id: NodeId,
    body: BlockId,
    /// That of the block around it.
    depth: usize,
    counter: Counter,
    parameters: Vec<Value>,
    yields: Vec<Value>,
    /// Its nodes up to the exit, and those after it.
    test: Vec<NodeId>,
    rest: Vec<NodeId>,
    /// The nodes that follow from the counter and from what is outside.
    of_counter: FxHashSet<NodeId>,
}

/// What has to wait with some collectives.
#[derive(Default)]
struct Deferral {
    exchanges: Vec<NodeId>,
    /// With those.
    nodes: FxHashSet<NodeId>,
    /// The positions of the state that only these read and write.
    state: BTreeSet<usize>,
}

/// Says whether it has changed the function, which must then be built anew.
pub fn shift_between_trips(graph: &mut Graph, function: BlockId, overlap: Overlap) -> bool {
    let (mut pending, mut has_changed) = (vec![(function, 0)], false);
    while let Some((block, depth)) = pending.pop() {
        let mut editor = Editor::new(depth, 0);
        for id in graph[block].nodes.clone() {
            pending.extend(graph[id].op.blocks().iter().map(|inner| (*inner, depth + 1)));
            let (mut after, prefetching) = (Editor::new(depth, 0), Loop::of(graph, id, depth, overlap));
            has_changed |= prefetching.is_some_and(|it| it.prefetch(graph, overlap, &mut editor));
            has_changed |=
                Loop::of(graph, id, depth, overlap).is_some_and(|it| it.defer(graph, overlap, &mut editor, &mut after));
            editor.nodes.extend([id].into_iter().chain(after.nodes));
        }
        graph.blocks[block.0 as usize].nodes = editor.nodes;
    }
    has_changed
}

/// Whether it may run in another trip, as a copy.
fn can_move(graph: &Graph, node: &Node) -> bool {
    let is_pure = graph.work(node).is_none_or(Work::is_pure);
    is_pure && node.op != Op::Exit && node.op.blocks().is_empty() && node.fold().and_then(Fold::block).is_none()
}

/// With what its blocks use.
fn uses(graph: &Graph, id: NodeId) -> Vec<Value> {
    let mut uses = graph[id].operands.clone();
    for &block in graph[id].op.blocks() {
        uses.extend(graph[block].nodes.iter().flat_map(|inner| self::uses(graph, *inner)));
        uses.extend(&graph[block].yields);
    }
    uses
}

/// A collective among them runs only if `is_needed`, if that is given.
fn copy(graph: &mut Graph, editor: &mut Editor, nodes: &[NodeId], copies: &mut Copies, is_needed: Option<Value>) {
    for &id in nodes {
        let node = graph[id].clone();
        let mut operands = Vec::from_iter(node.operands.iter().map(|it| *copies.get(it).unwrap_or(it)));
        let types = Vec::from_iter(node.results.iter().map(|it| graph[*it].clone()));
        editor.location = node.location;
        let results = match reorderable(graph, &node).cloned().zip(is_needed) {
            Some((transfer, is_needed)) => {
                operands.push(is_needed);
                editor.call(graph, Work::Exchange(Transfer { is_conditional: true, ..transfer }), &operands, &types)
            }
            None => editor.add_all(graph, node.op, &operands, &types),
        };
        copies.extend(node.results.into_iter().zip(results));
    }
}

impl Loop {
    /// `None` unless it has a collective to move, and nothing that would have to stay in order with that.
    fn of(graph: &Graph, id: NodeId, depth: usize, overlap: Overlap) -> Option<Self> {
        let counter = counter_of(graph, &graph[id]).filter(|counter| counter.trips > 1)?;
        let body = graph[id].op.blocks()[0];
        let Block { parameters, nodes, yields } = &graph[body];
        nodes.iter().any(|it| overlap.is_worth_it(graph, &graph[*it])).then_some(())?;
        let is_ordered = |node: &Node| graph.communicates(node) && reorderable(graph, node).is_none();
        graph.walk(body).into_iter().all(|it| !is_ordered(&graph[it])).then_some(())?;

        let (test, rest) = nodes.split_at(1 + nodes.iter().position(|it| graph[*it].op == Op::Exit)?);
        let (parameters, yields, test, rest) = (parameters.clone(), yields.clone(), test.to_vec(), rest.to_vec());
        let mut found =
            Self { id, body, depth, counter, parameters, yields, test, rest, of_counter: Default::default() };
        for &id in nodes {
            if can_move(graph, &graph[id]) && graph[id].operands.iter().all(|it| found.follows_from_counter(graph, *it))
            {
                found.of_counter.insert(id);
            }
        }
        Some(found)
    }

    fn count(&self) -> Value {
        self.parameters[self.counter.position]
    }

    fn last_count(&self) -> i128 {
        self.counter.first + self.counter.trips as i128 - 1
    }

    fn compare_count(&self, graph: &mut Graph, editor: &mut Editor, direction: Direction, with: i128) -> Value {
        let bound = editor.filled(graph, graph[self.count()].clone(), with);
        let compare = Op::Elementwise(ScalarOp::Compare(direction));
        editor.add(graph, compare, &[self.count(), bound], Type::new(Element::Bool, &[]))
    }

    fn follows_from_counter(&self, graph: &Graph, value: Value) -> bool {
        graph.depth(value) <= self.depth
            || value == self.count()
            || graph.node_of(value).is_some_and(|it| self.of_counter.contains(&it))
    }

    fn candidates(&self, graph: &Graph, overlap: Overlap) -> Vec<NodeId> {
        let can_shift = |node: &Node| reorderable(graph, node).is_some_and(|it| !it.is_conditional);
        let found =
            self.rest.iter().copied().filter(|it| overlap.is_worth_it(graph, &graph[*it]) && can_shift(&graph[*it]));
        found.take(MOST_EXCHANGES).collect()
    }

    /// The first of them that fit in half of the cap.
    fn within_cap(&self, graph: &Graph, mut exchanges: Vec<NodeId>) -> Vec<NodeId> {
        let mut room = Some(cap_for(graph, exchanges.iter().map(|it| &graph[*it])) / 2);
        exchanges.retain(|it| {
            room = room.and_then(|room| room.checked_sub(bytes_exchanged(graph, &graph[*it])));
            room.is_some()
        });
        exchanges
    }

    /// In the body's order: `roots`, and the nodes on the way to them that `is_taken` accepts.
    fn leading_to(&self, graph: &Graph, roots: &[NodeId], is_taken: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
        let (mut found, mut pending) = (FxHashSet::default(), roots.to_vec());
        while let Some(id) = pending.pop() {
            if found.insert(id) {
                let inside = graph[id].operands.iter().filter(|it| graph.depth(**it) > self.depth);
                pending.extend(inside.filter_map(|it| graph.node_of(*it)).filter(|it| is_taken(*it)));
            }
        }
        self.test.iter().chain(&self.rest).copied().filter(|it| found.contains(it)).collect()
    }

    /// Gives the parameter and the result. The caller must see to the yield.
    fn add_state(&self, graph: &mut Graph, start: Value) -> [Value; 2] {
        let parameter = graph.add_value(graph[start].clone(), None, self.depth + 1);
        let result = graph.add_value(graph[start].clone(), Some(self.id), self.depth);
        graph.blocks[self.body.0 as usize].parameters.push(parameter);
        graph.nodes[self.id.0 as usize].operands.push(start);
        graph.nodes[self.id.0 as usize].results.push(result);
        [parameter, result]
    }

    fn prefetch(&self, graph: &mut Graph, overlap: Overlap, before: &mut Editor) -> bool {
        let mut exchanges = self.candidates(graph, overlap);
        exchanges.retain(|it| graph[*it].operands.iter().all(|operand| self.follows_from_counter(graph, *operand)));
        let exchanges = self.within_cap(graph, exchanges);
        if exchanges.is_empty() {
            return false;
        }
        let nodes = self.leading_to(graph, &exchanges, |it| self.of_counter.contains(&it));
        let mut first = Copies::from_iter([(self.count(), graph[self.id].operands[self.counter.position])]);
        copy(graph, before, &nodes, &mut first, None);

        let mut inside = Editor { nodes: self.test.clone(), ..Editor::new(self.depth + 1, graph[self.id].location) };
        let has_next = self.compare_count(graph, &mut inside, Direction::Lt, self.last_count());
        let mut next = Copies::from_iter([(self.count(), inside.apply_with(graph, ScalarOp::Add, self.count(), 1))]);
        copy(graph, &mut inside, &nodes, &mut next, Some(has_next));
        for result in Vec::from_iter(exchanges.iter().map(|it| graph[*it].results[0])) {
            let [parameter, _] = self.add_state(graph, first[&result]);
            graph.blocks[self.body.0 as usize].yields.push(next[&result]);
            inside.redefine(graph, result, parameter);
        }
        inside.nodes.extend(self.rest.iter().filter(|it| !exchanges.contains(it)));
        graph.blocks[self.body.0 as usize].nodes = inside.nodes;
        true
    }

    /// `None` if the collectives, the loop's test or its counter would have to wait too.
    fn deferral(&self, graph: &Graph, exchanges: &[NodeId], uses: &FxHashMap<NodeId, Vec<Value>>) -> Option<Deferral> {
        let mut late = FxHashSet::from_iter(exchanges.iter().map(|it| graph[*it].results[0]));
        let mut found = Deferral {
            exchanges: exchanges.to_vec(),
            nodes: exchanges.iter().copied().collect(),
            state: BTreeSet::new(),
        };
        loop {
            for id in self.test.iter().chain(&self.rest) {
                if uses[id].iter().any(|it| late.contains(it)) {
                    (can_move(graph, &graph[*id]) && !self.test.contains(id)).then_some(())?;
                    found.nodes.insert(*id);
                    late.extend(&graph[*id].results);
                }
            }
            let known = found.state.len();
            found.state.extend((0..self.yields.len()).filter(|position| late.contains(&self.yields[*position])));
            if found.state.len() == known {
                return Some(found);
            }
            late.extend(found.state.iter().map(|position| self.parameters[*position]));
        }
    }

    /// The deferral's nodes with those that are made again for it, and then the values that it needs kept for a trip.
    fn needs(&self, graph: &Graph, deferral: &Deferral) -> (Vec<NodeId>, Vec<Value>) {
        // An offset that was kept would have lost its known bounds.
        let is_made_again = |id: NodeId| {
            let is_offset =
                |node: &Node| matches!(node.op, Op::Elementwise(_)) && !graph[node.results[0]].element.is_float();
            self.of_counter.contains(&id) || graph[id].op.is_free() || is_offset(&graph[id])
        };
        let nodes = self.leading_to(graph, &Vec::from_iter(deferral.nodes.iter().copied()), is_made_again);
        let mut known = FxHashSet::from_iter(nodes.iter().flat_map(|it| &graph[*it].results).copied());
        known.extend(deferral.state.iter().map(|position| self.parameters[*position]).chain([self.count()]));
        let used = nodes.iter().flat_map(|it| &graph[*it].operands).copied();
        let kept = used.filter(|it| graph.depth(*it) > self.depth && known.insert(*it)).collect();
        (nodes, kept)
    }

    fn choose_deferral(&self, graph: &Graph, overlap: Overlap) -> Option<Deferral> {
        let uses = FxHashMap::from_iter(self.test.iter().chain(&self.rest).map(|it| (*it, uses(graph, *it))));
        let mut chosen = Deferral::default();
        for exchange in self.candidates(graph, overlap) {
            let exchanges = [&chosen.exchanges[..], &[exchange]].concat();
            let room = cap_for(graph, exchanges.iter().map(|it| &graph[*it])) / 2;
            let fits =
                |it: &Deferral| self.needs(graph, it).1.iter().map(|it| graph[*it].bytes()).sum::<usize>() <= room;
            chosen = self.deferral(graph, &exchanges, &uses).filter(fits).unwrap_or(chosen);
        }
        (!chosen.state.is_empty()).then_some(chosen)
    }

    fn defer(&self, graph: &mut Graph, overlap: Overlap, before: &mut Editor, after: &mut Editor) -> bool {
        let Some(deferral) = self.choose_deferral(graph, overlap) else { return false };
        let (nodes, kept) = self.needs(graph, &deferral);
        let (mut previous, mut last) = (Copies::default(), Copies::default());
        for value in kept {
            let nothing = before.add(graph, Op::Undefined, &[], graph[value].clone());
            let [parameter, result] = self.add_state(graph, nothing);
            graph.blocks[self.body.0 as usize].yields.push(value);
            previous.insert(value, parameter);
            last.insert(value, result);
        }
        self.finish_previous_trip(graph, &deferral, &nodes, previous);

        last.insert(self.count(), after.filled(graph, graph[self.count()].clone(), self.last_count()));
        let results = graph[self.id].results.clone();
        for &position in &deferral.state {
            let unfinished = graph.add_value(graph[results[position]].clone(), Some(self.id), self.depth);
            graph.nodes[self.id.0 as usize].results[position] = unfinished;
            last.insert(self.parameters[position], unfinished);
        }
        copy(graph, after, &nodes, &mut last, None);
        deferral
            .state
            .iter()
            .for_each(|position| after.redefine(graph, results[*position], last[&self.yields[*position]]));
        true
    }

    /// Has each trip but the first start with the collectives of the one before, and end with what follows those.
    fn finish_previous_trip(&self, graph: &mut Graph, deferral: &Deferral, nodes: &[NodeId], mut previous: Copies) {
        let location = graph[self.id].location;
        let mut inside = Editor { nodes: self.test.clone(), ..Editor::new(self.depth + 1, location) };
        let has_previous = self.compare_count(graph, &mut inside, Direction::Gt, self.counter.first);
        previous.insert(self.count(), inside.apply_with(graph, ScalarOp::Subtract, self.count(), 1));
        let sent = self.leading_to(graph, &deferral.exchanges, |it| nodes.contains(&it));
        copy(graph, &mut inside, &sent, &mut previous, Some(has_previous));
        inside.nodes.extend(self.rest.iter().filter(|it| !deferral.nodes.contains(it)));

        let mut branch = Editor::new(self.depth + 2, location);
        let following = Vec::from_iter(nodes.iter().copied().filter(|it| !sent.contains(it)));
        copy(graph, &mut branch, &following, &mut previous, None);
        let unchanged = Vec::from_iter(deferral.state.iter().map(|position| self.parameters[*position]));
        let changed = deferral.state.iter().map(|position| self.yields[*position]);
        let changed = changed.map(|it| *previous.get(&it).unwrap_or(&it)).collect();
        let types = Vec::from_iter(unchanged.iter().map(|it| graph[*it].clone()));
        let branches = [(Vec::new(), unchanged), (branch.nodes, changed)]
            .map(|(nodes, yields)| graph.add_block(Block { parameters: Vec::new(), nodes, yields }));
        let index =
            inside.add(graph, Op::Elementwise(ScalarOp::Convert), &[has_previous], Type::new(Element::I32, &[]));
        let results = inside.add_all(graph, Op::Case(branches.into()), &[index], &types);
        let body = &mut graph.blocks[self.body.0 as usize];
        deferral.state.iter().zip(results).for_each(|(position, result)| body.yields[*position] = result);
        body.nodes = inside.nodes;
    }
}
