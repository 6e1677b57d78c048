//! Builds the live part of a function again, so that the builder simplifies it with all that is known by now.

use super::{
    liveness::Liveness,
    planes::{Planes, repeats_points},
};
use crate::{
    analysis::trip_count,
    build::Builder,
    graph::{BlockId, Fold, Node, NodeId, Op, Value},
    target::Target,
};
use rustc_hash::FxHashMap;

/// A short loop of elementwise ops on arrays, such as a random generator's rounds, becomes one pass over them.
const MOST_TRIPS_UNROLLED: usize = 8;
const MOST_NODES_UNROLLED: usize = 600;

struct Rebuilder<'a> {
    builder: &'a mut Builder,
    liveness: Liveness,
    renamed: FxHashMap<Value, Value>,
    planes: Option<Planes>,
}

pub fn rebuild(builder: &mut Builder, function: BlockId, _: &Target) -> BlockId {
    let liveness = Liveness::of(builder, function);
    Rebuilder { builder, liveness, renamed: FxHashMap::default(), planes: None }.whole_block(function)
}

pub fn rebuild_in_planes(builder: &mut Builder, function: BlockId, _: &Target) -> BlockId {
    let liveness = Liveness::of(builder, function);
    let has_pairs =
        builder.walk(function).into_iter().any(|it| liveness.runs(it) && repeats_points(builder, &builder[it]));
    if !has_pairs {
        return function;
    }
    Rebuilder { builder, liveness, renamed: FxHashMap::default(), planes: Some(Planes::default()) }
        .whole_block(function)
}

impl Rebuilder<'_> {
    fn new_names(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| self.renamed[value]).collect()
    }

    fn rename(&mut self, old: &[Value], new: Vec<Value>) {
        self.renamed.extend(old.iter().copied().zip(new));
    }

    /// With all its parameters and yields.
    fn whole_block(&mut self, block: BlockId) -> BlockId {
        let old = self.builder[block].clone();
        let parameters = self.builder.begin(&self.builder.types(&old.parameters));
        self.rename(&old.parameters, parameters);
        self.nodes(&old.nodes);
        self.builder.end(self.new_names(&old.yields))
    }

    fn nodes(&mut self, nodes: &[NodeId]) {
        for &id in nodes {
            if !self.liveness.runs(id) {
                continue;
            }
            let node = self.builder[id].clone();
            self.builder.location = node.location;
            match &node.op {
                Op::While(body) => self.repeat(&node, *body),
                Op::Case(branches) => self.case(&node, branches),
                _ => {
                    let node = Node { operands: self.new_names(&node.operands), ..node };
                    let results = self.plain(&node);
                    self.rename(&node.results, results);
                }
            }
        }
    }

    /// The node's operands are the new ones.
    fn plain(&mut self, node: &Node) -> Vec<Value> {
        if let Some(result) = self.planes.as_mut().and_then(|planes| planes.build(self.builder, node)) {
            return vec![result];
        }
        let mut op = node.op.clone();
        if let Op::Reduce { fold, .. } | Op::Update { fold: Some(fold), .. } = &mut op {
            *fold = self.fold(fold);
        }
        self.builder.add(op, &node.operands, &self.builder.types(&node.results))
    }

    fn fold(&mut self, fold: &Fold) -> Fold {
        let location = self.builder.location;
        let rebuilt = match *fold {
            Fold::Plain(_) => fold.clone(),
            Fold::Ordered(block) => Fold::Ordered(self.whole_block(block)),
            Fold::Selection { block, leader } => Fold::Selection { block: self.whole_block(block), leader },
        };
        self.builder.location = location;
        rebuilt
    }

    /// The positions of a loop's or a branch's results that are needed.
    fn needed(&self, node: &Node) -> Vec<usize> {
        (0..node.results.len()).filter(|position| self.liveness.needs(node.results[*position])).collect()
    }

    fn repeat(&mut self, node: &Node, body: BlockId) {
        let old = self.builder[body].clone();
        let pick = |values: &[Value], positions: &[usize]| Vec::from_iter(positions.iter().map(|it| values[*it]));
        let needed = self.needed(node);
        self.rename(&pick(&old.parameters, &needed), self.new_names(&pick(&node.operands, &needed)));
        let (constant, state): (Vec<_>, Vec<_>) =
            needed.iter().partition(|it| old.parameters[**it] == old.yields[**it]);
        self.rename(&pick(&node.results, &constant), self.new_names(&pick(&node.operands, &constant)));

        let [parameters, yields] = [&old.parameters, &old.yields].map(|values| pick(values, &state));
        let starts = self.new_names(&parameters);
        let results = if let Some(trips) = trip_count(self.builder, node).filter(|trips| self.unrolls(*trips, body)) {
            let nodes = Vec::from_iter(old.nodes.iter().copied().filter(|it| self.builder[*it].op != Op::Exit));
            for _ in 0..trips {
                self.nodes(&nodes);
                self.rename(&parameters, self.new_names(&yields));
            }
            self.new_names(&parameters)
        } else {
            let new = self.builder.begin(&self.builder.types(&parameters));
            self.rename(&parameters, new);
            self.nodes(&old.nodes);
            let body = self.builder.end_with_state(&self.new_names(&yields));
            self.builder.location = node.location;
            self.builder.repeat(&starts, body)
        };
        self.rename(&pick(&node.results, &state), results);
    }

    fn unrolls(&self, trips: usize, body: BlockId) -> bool {
        let graph = &self.builder.graph;
        let nodes = || graph[body].nodes.iter().map(|node| &graph[*node]);
        // What the test of a loop does happens once more than it has trips.
        let test_is_pure = nodes()
            .take_while(|node| node.op != Op::Exit)
            .all(|it| it.op.blocks().is_empty() && !graph.communicates(it));
        let is_elementwise = |node: &Node| match node.op {
            Op::View(_) => graph[node.operands[0]].fits_registers(),
            _ => matches!(node.op, Op::Elementwise(_) | Op::Exit),
        };
        let has_arrays = graph[body].parameters.iter().any(|it| !graph[*it].fits_registers());
        let is_short = trips <= MOST_TRIPS_UNROLLED && trips * nodes().count() <= MOST_NODES_UNROLLED;
        test_is_pure && (trips <= 1 || (is_short && has_arrays && nodes().all(is_elementwise)))
    }

    fn case(&mut self, node: &Node, branches: &[BlockId]) {
        let (index, needed) = (self.renamed[&node.operands[0]], self.needed(node));
        let run = |this: &mut Self, branch: BlockId| {
            let old = this.builder[branch].clone();
            this.nodes(&old.nodes);
            Vec::from_iter(needed.iter().map(|position| this.renamed[&old.yields[*position]]))
        };
        let results = if let Some(known) = self.builder.integer(index) {
            run(self, branches[usize::try_from(known).unwrap_or(usize::MAX).min(branches.len() - 1)])
        } else {
            let rebuilt = branches.iter().map(|branch| {
                self.builder.begin_branch();
                let yields = run(self, *branch);
                self.builder.end_with_state(&yields)
            });
            let rebuilt = rebuilt.collect();
            self.builder.case(index, rebuilt)
        };
        self.rename(&Vec::from_iter(needed.iter().map(|position| node.results[*position])), results);
    }
}
