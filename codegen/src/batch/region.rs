//! Grows a stretch of ops that share a batch, from one node: on through its users, and back through what only they use.

use super::{
    cuts::{Batch, Cut},
    demands::{Demands, Source, Standing},
    facts::{Facts, in_one_step, is_in_parts},
};
use crate::graph::{BlockId, Graph, NodeId, Op, Value};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// A region ends after so many nodes in a row that are not in it.
const LONGEST_GAP: usize = 500;

/// A block, as it is now.
pub struct Surroundings {
    pub nodes: Vec<NodeId>,
    pub depth: usize,
    positions: FxHashMap<NodeId, usize>,
    users: FxHashMap<Value, usize>,
}

pub struct Region<'a> {
    pub demands: Demands<'a>,
    /// The block's nodes that the tiles replace, in order.
    pub nodes: Vec<NodeId>,
    /// Of those, the ones that fold the members away, with their operands' cuts.
    pub partials: Vec<(NodeId, Vec<Cut>)>,
    /// What else the block needs of them, each with the value that a tile has for it.
    pub results: Vec<(Value, Value, Cut)>,
    takes_partials: bool,
}

impl Surroundings {
    pub fn of(graph: &Graph, facts: &Facts, block: BlockId, depth: usize) -> Self {
        let (nodes, mut users) = (graph[block].nodes.clone(), FxHashMap::default());
        let uses = nodes.iter().filter(|id| !is_in_parts(&graph[**id])).flat_map(|id| facts.uses(graph, *id));
        uses.chain(graph[block].yields.iter().copied()).for_each(|value| *users.entry(value).or_default() += 1);
        Self { positions: nodes.iter().copied().zip(0..).collect(), nodes, depth, users }
    }

    pub fn position(&self, node: NodeId) -> Option<usize> {
        self.positions.get(&node).copied()
    }

    pub fn users(&self, value: Value) -> usize {
        self.users.get(&value).copied().unwrap_or(0)
    }
}

impl<'a> Region<'a> {
    pub fn new(demands: Demands<'a>, takes_partials: bool) -> Self {
        Self { demands, nodes: Vec::new(), partials: Vec::new(), results: Vec::new(), takes_partials }
    }

    /// The seed's largest result is cut along `axis`, or with `None` the seed folds the members away.
    pub fn grow(&mut self, block: &Surroundings, seed: NodeId, axis: Cut) -> Option<()> {
        let (graph, facts) = (self.demands.batch.graph, self.demands.batch.facts);
        self.join(block, seed, axis).then_some(())?;
        let (mut gap, mut has_later_effect) = (0, false);
        for &id in &block.nodes[block.position(seed)? + 1..] {
            let (node, standings) = (&graph[id], &self.demands.standings);
            if node.op == Op::Exit || gap > LONGEST_GAP {
                break;
            }
            gap += 1;
            let uses = Vec::from_iter(facts.uses(graph, id).iter().filter_map(|it| standings.get(it).copied()));
            if uses.is_empty() && !(has_later_effect && facts.has_effects(id)) {
                continue;
            }
            let can_join = !uses.contains(&Standing::Later) && !facts.has_effects(id) && !is_in_parts(node);
            if can_join && node.op.is_free() {
                self.mark(id, Standing::Viewed);
            } else if can_join && self.join_in_any_way(block, id) {
                gap = 0;
            } else {
                self.mark(id, Standing::Later);
                has_later_effect |= facts.has_effects(id);
                if node.results.is_empty() && facts.has_effects(id) {
                    break;
                }
            }
        }
        self.take_in_producers(block);
        Some(())
    }

    fn mark(&mut self, id: NodeId, standing: Standing) {
        self.demands.standings.extend(self.demands.batch.graph[id].results.iter().map(|result| (*result, standing)));
    }

    fn join_in_any_way(&mut self, block: &Surroundings, id: NodeId) -> bool {
        let batch = self.demands.batch;
        let axes = largest_result(batch.graph, block, id).into_iter().flat_map(|result| batch.axes(result));
        axes.map(Some).chain([None]).any(|axis| self.join(block, id, axis))
    }

    fn join(&mut self, block: &Surroundings, id: NodeId, axis: Cut) -> bool {
        let (batch, mut pending) = (self.demands.batch, Vec::new());
        let (node, mark) = (in_one_step(batch.graph, id), self.demands.trail.len());
        self.mark(id, Standing::Inside);
        let has_joined = match axis {
            None => self.takes_partials && self.join_as_partial(id),
            Some(axis) if !node.op.blocks().is_empty() => self.join_with_blocks(block, id, axis),
            Some(_) => self.demands.compute(id, axis, &mut pending).is_some() && self.demands.meet(pending),
        };
        if has_joined {
            self.nodes.push(id);
        } else {
            self.demands.undo(mark);
        }
        has_joined
    }

    fn join_as_partial(&mut self, id: NodeId) -> bool {
        let node = in_one_step(self.demands.batch.graph, id);
        let ways = self.demands.batch.partial_cuts(&node);
        let is_met = |cuts: &Vec<Cut>| {
            let operands = node.operands.iter().copied().zip(cuts.iter().copied());
            // An update's array and a reduction's start are folded in afterwards.
            let (of_members, whole): (Vec<_>, Vec<_>) = operands.partition(|(_, cut)| cut.is_some());
            let is_made_by_tiles =
                |value| matches!(self.demands.standings.get(value), Some(Standing::Inside | Standing::Viewed));
            !whole.iter().any(|(value, _)| is_made_by_tiles(value)) && self.demands.meet(of_members)
        };
        let Some(cuts) = ways.into_iter().find(is_met) else { return false };
        self.partials.push((id, cuts));
        self.mark(id, Standing::Later);
        true
    }

    fn join_with_blocks(&mut self, block: &Surroundings, id: NodeId, axis: usize) -> bool {
        let Demands { batch: batch @ Batch { graph, .. }, .. } = self.demands;
        let demands = &mut self.demands;
        largest_result(graph, block, id).is_some_and(|largest| demands.meet(vec![(largest, Some(axis))]))
            && graph[id].results.iter().filter(|result| block.users(**result) > 0).all(|&result| {
                !demands.of(result).is_empty()
                    || batch.axes(result).map(Some).chain([None]).any(|cut| demands.meet(vec![(result, cut)]))
            })
    }

    /// Goes back from the last node, so that all of a value's users have been decided before it is.
    fn take_in_producers(&mut self, block: &Surroundings) {
        let (graph, facts) = (self.demands.batch.graph, self.demands.batch.facts);
        let mut users_gone = FxHashMap::<Value, usize>::default();
        let mut candidates = BTreeSet::from_iter(self.nodes.iter().filter_map(|id| block.position(*id)));
        while let Some(id) = candidates.pop_last().map(|position| block.nodes[position]) {
            let is_used = |value: &Value| block.users(*value) > users_gone.get(value).copied().unwrap_or(0);
            let (results, mut uses) = (&graph[id].results, facts.uses(graph, id));
            if let Some((_, cuts)) = self.partials.iter().find(|(partial, _)| *partial == id) {
                uses = uses.into_iter().zip(cuts).filter_map(|(operand, cut)| cut.map(|_| operand)).collect();
            } else if self.demands.standings.get(&results[0]) == Some(&Standing::Inside) {
                let used = results.iter().filter(|result| is_used(result));
                self.results.extend(used.map(|&result| (result, result, self.demands.of(result)[0].0)));
            } else if results.iter().any(is_used) || facts.has_effects(id) || !self.take_in(id) {
                continue;
            }
            for value in uses {
                *users_gone.entry(value).or_default() += 1;
                candidates.extend(graph.node_of(value).and_then(|producer| block.position(producer)));
            }
        }
    }

    /// For a node that only the tiles use. Says whether the block can now do without it.
    fn take_in(&mut self, id: NodeId) -> bool {
        let (demands, mut pending) = (&mut self.demands, Vec::new());
        let node = &demands.batch.graph[id];
        let entries = Vec::from_iter(node.results.iter().flat_map(|result| demands.of(*result)).cloned());
        let Some(&(cut, _)) = entries.iter().find(|(_, source)| *source == Source::Operand) else { return true };
        let mark = demands.trail.len();
        if cut.is_none() || entries.iter().any(|it| it.0 != cut) || !node.op.blocks().is_empty() {
            return false;
        }
        if demands.compute(id, cut, &mut pending).is_none() || !demands.meet(pending) {
            demands.undo(mark);
            return false;
        }
        for result in &node.results {
            demands.found.entry(*result).or_default().retain(|(_, source)| *source != Source::Operand);
        }
        true
    }
}

/// Of those that are used.
pub fn largest_result(graph: &Graph, block: &Surroundings, id: NodeId) -> Option<Value> {
    let used = graph[id].results.iter().copied().filter(|result| block.users(*result) > 0);
    used.rev().max_by_key(|result| graph[*result].count())
}
