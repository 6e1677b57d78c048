//! Tries the regions that can grow from one node, and keeps the one that gains most.

use super::{
    costs::{Choice, Costs, TileSize},
    cuts::{Batch, Cut},
    demands::Demands,
    facts::{Facts, is_in_parts},
    mapping::Mapping,
    region::{Region, Surroundings, largest_result},
};
use crate::graph::{Graph, Node, NodeId, Op, Type};
use rustc_hash::FxHashSet;

/// A smaller value stays in cache as it is.
const FEWEST_BYTES: usize = 256 << 10;
/// Fewer members leave so many partial results that they save nothing.
const FEWEST_MEMBERS_FOLDED: usize = 64;
/// An earlier axis has longer runs in memory, so a later one must gain this much more.
const EARLIER_AXIS_BONUS: f64 = 1.1;

pub struct Chooser {
    size: TileSize,
    /// As [`Demands::fuel`], for the whole function.
    pub fuel: usize,
    /// Nodes that have been in a region of so many members that was not kept.
    tried: FxHashSet<(NodeId, usize)>,
}

/// A node from which to grow.
#[derive(Clone, Copy)]
pub struct Seed<'a> {
    pub graph: &'a Graph,
    pub facts: &'a Facts,
    pub block: &'a Surroundings,
    pub node: NodeId,
}

pub struct Chosen<'a> {
    pub region: Region<'a>,
    pub choice: Choice,
    /// If the members are a loop's trips.
    pub mapping: Option<Mapping>,
}

impl Chooser {
    pub fn new(size: TileSize, fuel: usize) -> Self {
        Self { size, fuel, tried: FxHashSet::default() }
    }

    pub fn may_be_seed(&self, graph: &Graph, node: &Node) -> bool {
        match node.op {
            Op::While(_) => true,
            Op::Update { .. } | Op::Call(_) => {
                node.operands.iter().chain(&node.results).any(|it| self.is_large(&graph[*it]))
            }
            _ => !node.op.is_free() && !is_in_parts(node) && node.results.iter().any(|it| self.is_large(&graph[*it])),
        }
    }

    pub fn best<'a>(&mut self, seed: Seed<'a>) -> Option<Chosen<'a>> {
        self.trips(seed).or_else(|| self.batch(seed))
    }

    fn is_large(&self, tensor: &Type) -> bool {
        tensor.bytes() >= FEWEST_BYTES || self.size != TileSize::ByCost
    }

    fn empty_region<'a>(&self, Seed { graph, facts, block, .. }: Seed<'a>, members: usize) -> Region<'a> {
        let takes_partials = members >= FEWEST_MEMBERS_FOLDED || self.size != TileSize::ByCost;
        Region::new(Demands::new(Batch { graph, facts, members }, block.depth, self.fuel), takes_partials)
    }

    fn trips<'a>(&mut self, seed: Seed<'a>) -> Option<Chosen<'a>> {
        let mapping = Mapping::of(seed.graph, seed.block, seed.node)?;
        let mut region = self.empty_region(seed, mapping.trips);
        let is_map = mapping.fill(&mut region, seed.node);
        self.fuel = region.demands.fuel;
        is_map?;
        let runs = seed.facts.runs(seed.node).unwrap_or(1.0) * mapping.trips as f64;
        let choice = Costs::of(&region, runs).choose_for_trips(self.size)?;
        Some(Chosen { region, choice, mapping: Some(mapping) })
    }

    fn batch<'a>(&mut self, seed: Seed<'a>) -> Option<Chosen<'a>> {
        let (mut best, mut tried, runs) = (None::<Chosen>, Vec::new(), seed.facts.runs(seed.node).unwrap_or(1.0));
        for (members, axis) in self.starts(seed) {
            let mut region = self.empty_region(seed, members);
            let has_grown =
                !self.tried.contains(&(seed.node, members)) && region.grow(seed.block, seed.node, axis).is_some();
            self.fuel = region.demands.fuel;
            match has_grown.then(|| Costs::of(&region, runs).choose(self.size)).flatten() {
                Some(choice) if best.as_ref().is_none_or(|it| choice.gain > EARLIER_AXIS_BONUS * it.choice.gain) => {
                    best = Some(Chosen { region, choice, mapping: None })
                }
                _ => {
                    // A loop may gain by itself, where it does not with what is around it.
                    let plain = region.nodes.iter().filter(|it| seed.graph[**it].op.blocks().is_empty());
                    tried.extend(plain.map(|it| (*it, members)));
                }
            }
        }
        self.tried.extend(tried);
        best
    }

    /// The batches that the seed may be in: each one's number of members, and its axis as for [`Region::grow`].
    fn starts(&self, Seed { graph, facts, block, node: id }: Seed) -> Vec<(usize, Cut)> {
        let (node, Some(result)) = (&graph[id], largest_result(graph, block, id)) else { return Vec::new() };
        let mut starts = Vec::new();
        if matches!(node.op, Op::While(_)) || (self.is_large(&graph[result]) && facts.is_stored(result)) {
            starts.extend(graph[result].shape.iter().enumerate().map(|(axis, length)| (*length, Some(axis))));
        }
        if let (Op::Update { .. } | Op::Call(_), Some(folded)) = (&node.op, node.operands.get(1)) {
            starts.extend(graph[*folded].shape.iter().map(|length| (*length, None)));
        }
        starts.retain(|(members, _)| *members > 1);
        starts
    }
}
