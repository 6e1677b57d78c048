//! Builds the live part of a function again, so that the builder simplifies it with all that is known by now.

use super::{
    combine::{Sets, combine},
    liveness::Liveness,
    trips::trip_count,
};
use crate::{
    build::Builder,
    element::Element,
    graph::{BlockId, Fold, Node, NodeId, Op, Value},
    scalar_op::ScalarOp,
};
use manifest::Manifest;
use rustc_hash::FxHashMap;

/// A short loop of elementwise ops on arrays, such as a random generator's rounds, becomes one pass over them.
const MOST_TRIPS_UNROLLED: usize = 8;
const MOST_NODES_UNROLLED: usize = 600;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub manifest: &'a Manifest,
    /// The collectives to combine.
    pub sets: &'a Sets,
    /// Whether a product that is only added to something becomes one op with that sum.
    pub contracts: bool,
}

struct Rebuilder<'a> {
    builder: &'a mut Builder,
    liveness: &'a Liveness,
    options: Options<'a>,
    renamed: FxHashMap<Value, Value>,
}

pub fn rebuild(builder: &mut Builder, function: BlockId, liveness: &Liveness, options: Options) -> BlockId {
    let mut rebuilder = Rebuilder { builder, liveness, options, renamed: FxHashMap::default() };
    rebuilder.whole_block(function)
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
        for &id in nodes.iter().filter(|node| self.liveness.runs(**node)) {
            let node = self.builder[id].clone();
            self.builder.location = node.location;
            match &node.op {
                Op::While(body) => self.repeat(&node, *body),
                Op::Case(branches) => self.case(&node, branches),
                Op::Call(_) if self.options.sets.contains_key(&id) => self.combine(&self.options.sets[&id], &node),
                _ => {
                    let results = self.contracted(&node).map_or_else(|| self.plain(&node), |sum| vec![sum]);
                    self.rename(&node.results, results);
                }
            }
        }
    }

    fn plain(&mut self, node: &Node) -> Vec<Value> {
        let (operands, types) = (self.new_names(&node.operands), self.builder.types(&node.results));
        let count = types.len();
        vec![match node.op.clone() {
            Op::Elementwise(ScalarOp::Bitcast) => self.builder.bitcast(operands[0], types[0].element),
            Op::Elementwise(op) => self.builder.elementwise(op, &operands, types[0].element),
            Op::View(view) => self.builder.view(operands[0], view, &types[0].shape),
            Op::Reshape => self.builder.reshape(operands[0], &types[0].shape),
            Op::Take(strides) => self.builder.take(operands[0], operands[1], &strides),
            Op::Private => operands[0],
            Op::Reduce { axes, fold, parts } => {
                let fold = self.fold(fold);
                return self.builder.reduce_in_parts(
                    &operands[..count],
                    &operands[count..2 * count],
                    &axes,
                    fold,
                    parts,
                );
            }
            Op::Update { strides, fold, is_disjoint } => {
                let (fold, places) = (fold.map(|it| self.fold(it)), [operands[2 * count], operands[2 * count + 1]]);
                return self.builder.update(
                    &operands[..count],
                    &operands[count..2 * count],
                    places,
                    &strides,
                    fold,
                    is_disjoint,
                );
            }
            Op::Call(call) => return self.builder.call(self.builder.calls[call].clone(), &operands, &types),
            op @ (Op::Undefined | Op::Barrier | Op::Exit) => return self.builder.pinned(op, &operands, &types),
            op => return self.builder.pure_results(op, &operands, &types),
        }]
    }

    fn combine(&mut self, members: &[NodeId], first: &Node) {
        if !members.is_empty() {
            let nodes = members.iter().map(|member| &self.builder[*member]);
            let (operands, results): (Vec<_>, Vec<_>) =
                nodes.map(|it| (self.renamed[&it.operands[0]], it.results[0])).unzip();
            let root = self.new_names(&first.operands[1..]);
            let parts = combine(self.builder, members, &operands, &root, self.options.manifest);
            self.rename(&results, parts);
        }
    }

    fn fold(&mut self, fold: Fold) -> Fold {
        match fold {
            Fold::Block { block, commutes } => Fold::Block { block: self.whole_block(block), commutes },
            plain => plain,
        }
    }

    /// A sum of two products is left alone, so that equal ones still cancel.
    fn contracted(&mut self, node: &Node) -> Option<Value> {
        let Op::Elementwise(op @ (ScalarOp::Add | ScalarOp::Subtract)) = node.op else { return None };
        let builder = &mut *self.builder;
        (self.options.contracts && matches!(builder[node.results[0]].element, Element::F32 | Element::F64))
            .then_some(())?;
        let product = |side: usize| {
            builder.definition(node.operands[side]).filter(|it| it.op == Op::Elementwise(ScalarOp::Multiply))
        };
        let (side, factors) = match [product(0), product(1)] {
            [Some(left), None] => (0, &left.operands),
            [None, Some(right)] => (1, &right.operands),
            _ => return None,
        };
        let depth = |value: Value| builder.values[value.0 as usize].depth;
        (self.liveness.is_used_once(node.operands[side]) && depth(node.operands[side]) == depth(node.results[0]))
            .then_some(())?;
        let mut terms = [factors[0], factors[1], node.operands[1 - side]].map(|it| self.renamed[&it]);
        if op == ScalarOp::Subtract {
            let smaller =
                usize::from(builder[builder.source(terms[1])].count() < builder[builder.source(terms[0])].count());
            let negated = if side == 0 { 2 } else { smaller };
            terms[negated] = builder.apply(ScalarOp::Negate, &[terms[negated]]);
        }
        Some(builder.apply(ScalarOp::MultiplyAdd, &terms))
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
