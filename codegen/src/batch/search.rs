//! Looks for batches in each block, outermost first.

use super::{
    choose::{Chooser, Chosen, Seed},
    costs::TileSize,
    facts::{Facts, in_one_step},
    region::{Surroundings, largest_result},
    replace::Replacement,
    tile::{self, TileCompiler},
};
use crate::graph::{BlockId, Graph, NodeId};

/// Bounds the search, and so keeps the compile time linear.
const FUEL_FOR_EACH_NODE: usize = 60;

struct Search<'a, E> {
    facts: Facts,
    chooser: Chooser,
    compile: TileCompiler<'a, E>,
    has_found_any: bool,
}

/// Says whether it has changed the function, which must then be built anew.
pub fn cut_into_tiles<E>(
    graph: &mut Graph,
    function: BlockId,
    (size, is_tile): (TileSize, bool),
    compile: TileCompiler<E>,
) -> Result<bool, E> {
    let nodes = graph.walk(function);
    let chooser = Chooser::new(size, FUEL_FOR_EACH_NODE * nodes.len());
    if size == TileSize::Whole || !nodes.iter().any(|id| chooser.may_be_seed(graph, &graph[*id])) {
        return Ok(false);
    }
    let mut search = Search { facts: Facts::of(graph, function, is_tile), chooser, compile, has_found_any: false };
    search.block(graph, function, 0)?;
    Ok(search.has_found_any)
}

impl<E> Search<'_, E> {
    fn block(&mut self, graph: &mut Graph, id: BlockId, depth: usize) -> Result<(), E> {
        let mut block = Surroundings::of(graph, &self.facts, id, depth);
        for node in block.nodes.clone() {
            if block.position(node).is_none() || !self.chooser.may_be_seed(graph, &graph[node]) {
                continue;
            }
            let Some(chosen) = self.chooser.best(Seed { graph, facts: &self.facts, block: &block, node }) else {
                continue;
            };
            replacement(chosen, self.compile)?.put_in(graph, &self.facts, id, &block);
            self.chooser.fuel = self.chooser.fuel.saturating_sub(block.nodes.len() / FUEL_FOR_EACH_NODE);
            (block, self.has_found_any) = (Surroundings::of(graph, &self.facts, id, depth), true);
        }
        let is_used =
            |node: &&NodeId| largest_result(graph, &block, **node).is_some() || self.facts.has_effects(**node);
        let inner =
            Vec::from_iter(block.nodes.iter().filter(is_used).flat_map(|node| graph[*node].op.blocks()).copied());
        inner.into_iter().try_for_each(|inner| self.block(graph, inner, depth + 1))
    }
}

fn replacement<E>(Chosen { region, choice, mapping }: Chosen, compile: TileCompiler<E>) -> Result<Replacement, E> {
    let (batch, (tiles, operands)) = (region.demands.batch, tile::build(&region, mapping.as_ref(), choice, compile)?);
    let fold = |id: NodeId| batch.partial_fold(&in_one_step(batch.graph, id)).expect("it has one");
    let partials = region.partials.iter().map(|(id, _)| (*id, fold(*id))).collect();
    let results = region.results.iter().map(|it| it.0).collect();
    Ok(Replacement { tiles, operands, nodes: region.nodes, results, partials })
}
