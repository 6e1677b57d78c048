//! Works back from what a tile gives to all that it needs: through loops and branches, and out to its operands.

use super::{
    cuts::{Batch, Cut},
    facts::in_one_step,
    guards::{Guard, condition},
};
use crate::graph::{NodeId, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// Where a tile gets a value.
#[derive(Clone, PartialEq)]
pub enum Source {
    Operand,
    /// From its node's operands, which are cut so.
    Computed(Rc<[Cut]>),
    /// It is a loop's state, or a loop's or a branch's result.
    Carried,
}

/// How a value of the block in which the tiles are stands to them. Any other can be their operand.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// The tiles compute it, in one way.
    Inside,
    /// It only names elements of such a value.
    Viewed,
    /// It must wait for all the tiles.
    Later,
}

pub struct Demands<'a> {
    pub batch: Batch<'a>,
    /// That of the block in which the tiles are.
    pub depth: usize,
    pub standings: FxHashMap<Value, Standing>,
    pub found: FxHashMap<Value, Vec<(Cut, Source)>>,
    /// The values of `found`, once for each entry and in the order of those.
    pub trail: Vec<Value>,
    /// Parameters that no tile can have.
    pub refused: FxHashSet<Value>,
    guards: FxHashMap<NodeId, Option<Rc<Guard>>>,
    /// Bounds the compile time. Each step takes one.
    pub fuel: usize,
}

impl<'a> Demands<'a> {
    pub fn new(batch: Batch<'a>, depth: usize, fuel: usize) -> Self {
        let (standings, found, trail, refused, guards) = Default::default();
        Self { batch, depth, standings, found, trail, refused, guards, fuel }
    }

    pub fn of(&self, value: Value) -> &[(Cut, Source)] {
        self.found.get(&value).map_or(&[], Vec::as_slice)
    }

    pub fn add(&mut self, value: Value, cut: Cut, source: Source) {
        self.found.entry(value).or_default().push((cut, source));
        self.trail.push(value);
    }

    /// Of a loop that has been demanded.
    pub fn guard(&self, node: NodeId) -> Option<&Guard> {
        self.guards.get(&node)?.as_deref()
    }

    /// The cut of a guard's flags.
    pub fn cut_of_flags(&self, guard: &Guard) -> Cut {
        self.batch.axes(guard.goes_on).next()
    }

    pub fn is_outside(&self, value: Value) -> bool {
        self.batch.graph.depth(value) <= self.depth && !self.standings.contains_key(&value)
    }

    /// Meets all these demands, or else changes nothing.
    pub fn meet(&mut self, mut pending: Vec<(Value, Cut)>) -> bool {
        let mark = self.trail.len();
        while let Some((value, cut)) = pending.pop() {
            if self.meet_one(value, cut, &mut pending).is_none() {
                self.undo(mark);
                return false;
            }
        }
        true
    }

    pub fn undo(&mut self, mark: usize) {
        for value in self.trail.split_off(mark) {
            self.found.get_mut(&value).and_then(Vec::pop);
        }
    }

    fn meet_one(&mut self, value: Value, cut: Cut, pending: &mut Vec<(Value, Cut)>) -> Option<()> {
        self.fuel = self.fuel.checked_sub(1)?;
        let (graph, standing) = (self.batch.graph, self.standings.get(&value).copied());
        if self.of(value).iter().any(|(known, _)| *known == cut) {
            return Some(());
        }
        let is_available = standing != Some(Standing::Later) && !self.refused.contains(&value);
        (is_available && self.batch.can_cut(value, cut)).then_some(())?;
        let (is_outside, id) = (self.is_outside(value), graph.node_of(value));
        if is_outside
            && !id.is_some_and(|id| self.is_worth_recomputing(id, cut) && self.compute(id, cut, pending).is_some())
        {
            self.add(value, cut, Source::Operand);
        }
        match id {
            _ if is_outside => Some(()),
            None => {
                let (node, position) = self.batch.facts.loops[&value];
                self.carry(node, position, cut, pending)
            }
            Some(id) if !graph[id].op.blocks().is_empty() => {
                self.carry(id, graph[id].results.iter().position(|it| *it == value)?, cut, pending)?;
                // What all members share has seen as many trips as the slowest took.
                (cut.is_some() || self.guard(id).is_none()).then(|| self.add(value, cut, Source::Carried))
            }
            Some(id) => (standing != Some(Standing::Inside)).then(|| self.compute(id, cut, pending))?,
        }
    }

    /// What every tile would need whole is made once, outside, unless that would store a broadcast.
    fn is_worth_recomputing(&self, id: NodeId, cut: Cut) -> bool {
        let (graph, node) = (self.batch.graph, &self.batch.graph[id]);
        let inflates =
            || node.operands.iter().all(|it| graph[graph.source(*it)].count() < graph[node.results[0]].count());
        self.batch.facts.is_recomputed(graph, node) && (cut.is_some() || inflates())
    }

    /// Has the tile compute a node that has no blocks.
    pub fn compute(&mut self, id: NodeId, cut: Cut, pending: &mut Vec<(Value, Cut)>) -> Option<()> {
        let node = in_one_step(self.batch.graph, id);
        let cuts: Rc<[Cut]> = self.batch.operand_cuts(&node, cut, |array| self.is_outside(array))?.into();
        pending.extend(node.operands.iter().copied().zip(cuts.iter().copied()));
        node.results.iter().for_each(|result| self.add(*result, cut, Source::Computed(cuts.clone())));
        Some(())
    }

    /// A loop's state has one cut in every trip, and a branch's result in every branch.
    fn carry(&mut self, id: NodeId, position: usize, cut: Cut, pending: &mut Vec<(Value, Cut)>) -> Option<()> {
        let (graph, node) = (self.batch.graph, &self.batch.graph[id]);
        (!self.batch.facts.has_effects(id)).then_some(())?;
        let yields = node.op.blocks().iter().map(|block| (graph[*block].yields[position], cut));
        let Op::While(body) = node.op else {
            pending.extend(yields.chain([(node.operands[0], None)]));
            return self.of(node.results[position]).is_empty().then_some(());
        };
        let parameter = graph[body].parameters[position];
        if let Some((known, _)) = self.of(parameter).first() {
            return (*known == cut).then_some(());
        }
        match self.guards.entry(id).or_insert_with(|| Guard::of(graph, body).map(Rc::new)).clone() {
            Some(guard) => {
                (cut.is_none() || guard.freezes(graph, body, position)).then_some(())?;
                pending.push((guard.goes_on, Some(self.cut_of_flags(&guard)?)));
                pending.extend(guard.and.map(|scalar| (scalar, None)));
            }
            None => pending.push((condition(graph, body), None)),
        }
        pending.extend(yields.chain([(node.operands[position], cut)]));
        self.add(parameter, cut, Source::Carried);
        Some(())
    }
}
