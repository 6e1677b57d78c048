//! Builds the function that does a region's work for one tile.

use super::{
    costs::Choice,
    cuts::{Cut, Offsets, kernel_of, shortened},
    demands::{Demands, Source},
    facts::in_one_step,
    guards::condition,
    mapping::Mapping,
    region::Region,
};
use crate::{
    build::Builder,
    compiled::Compiled,
    element::Element,
    graph::{BlockId, Fold, Graph, Node, NodeId, Op, Type, Update, Value},
    scalar_op::{Direction, ScalarOp},
    view::strides,
};
use manifest::native::{Portion, Tiles, Work};
use rustc_hash::{FxHashMap, FxHashSet};

/// Gives the function's symbol too.
pub type TileCompiler<'a, E> = &'a mut dyn FnMut(&mut Builder, BlockId) -> Result<(String, Compiled), E>;

struct Copier<'a> {
    demands: &'a Demands<'a>,
    graph: &'a Graph,
    size: usize,
    tile: Builder,
    copies: FxHashMap<(Value, Cut), Value>,
    /// The number of the tile's first member, and how many it repeats.
    first: Value,
    repeated: Value,
}

/// Gives the call's work and its operands. Its results are the region's, and then its partial ones.
pub fn build<E>(
    region: &Region,
    mapping: Option<&Mapping>,
    Choice { size, cycles, width, .. }: Choice,
    compile: TileCompiler<E>,
) -> Result<(Tiles, Vec<Value>), E> {
    let (demands, graph, members) = (&region.demands, region.demands.batch.graph, region.demands.batch.members);
    let mut values = demands.trail.clone();
    values.sort_unstable();
    values.dedup();
    let entries = values.iter().flat_map(|&value| demands.of(value).iter().map(move |(cut, it)| (value, *cut, it)));
    let operands = Vec::from_iter(entries.filter(|it| *it.2 == Source::Operand).map(|(value, cut, _)| (value, cut)));

    let mut tile = Builder::default();
    tile.graph.locations = graph.locations.clone();
    let types = operands.iter().map(|&(value, cut)| type_in_tile(&graph[value], cut, members, size));
    let positions = vec![Type::new(Element::I64, &[]); Tiles::POSITIONS];
    let parameters = tile.begin(&Vec::from_iter(positions.into_iter().chain(types)));
    let first = clamp(&mut tile, parameters[0], (0, (members - size) as i128));
    let mut copies = FxHashMap::default();
    for (&(value, cut), &parameter) in operands.iter().zip(&parameters[Tiles::POSITIONS..]) {
        let range = demands.batch.facts.range_to_keep(value);
        copies.insert((value, cut), range.map_or(parameter, |range| clamp(&mut tile, parameter, range)));
    }
    let mut copier = Copier { demands, graph, size, tile, copies, first, repeated: parameters[1] };

    copier.outer_nodes(&values);
    if let Some(mapping) = mapping {
        copier.trip(mapping, graph[region.nodes[0]].op.blocks()[0]);
    }
    let own = |&(_, value, cut): &(Value, Value, Cut)| copier.copies[&(value, cut.filter(|_| mapping.is_none()))];
    let mut yields = Vec::from_iter(region.results.iter().map(own));
    yields.extend(region.partials.iter().map(|(id, cuts)| copier.partial(*id, cuts)));
    let body = copier.tile.end(yields);
    let (symbol, Compiled { results, overwritten, scratch_bytes, slots }) = compile(&mut copier.tile, body)?;

    let portion = |value: Value, cut: Cut| {
        let (bytes, rows) =
            (graph[value].bytes(), cut.map(|axis| graph[value].shape[..axis].iter().product::<usize>()));
        rows.map_or(Portion::Whole { bytes }, |rows| Portion::Members { rows, bytes: bytes / rows / members })
    };
    let is_written = (Tiles::POSITIONS..).map(|position| overwritten.contains(&position));
    let partials =
        region.partials.iter().map(|(id, _)| Portion::Partial { bytes: graph[graph[*id].results[0]].bytes() });
    let results = region.results.iter().map(|it| portion(it.0, it.2)).chain(partials).zip(results).collect();
    let portions = operands.iter().map(|it| portion(it.0, it.1)).zip(is_written).collect();
    let tiles = Tiles { symbol, members, size, cycles, width, operands: portions, results, scratch_bytes, slots };
    Ok((tiles, operands.into_iter().map(|(value, _)| value).collect()))
}

/// So that the verifier knows its bounds.
fn clamp(tile: &mut Builder, value: Value, (least, greatest): (i128, i128)) -> Value {
    let [least, greatest] = [least, greatest].map(|bound| tile.whole_number(tile[value].element, bound));
    let raised = tile.apply(ScalarOp::Maximum, &[value, least]);
    tile.apply(ScalarOp::Minimum, &[raised, greatest])
}

fn type_in_tile(whole: &Type, cut: Cut, members: usize, size: usize) -> Type {
    let mut shape = whole.shape.to_vec();
    cut.into_iter().for_each(|axis| shape[axis] = shape[axis] / members * size);
    Type::new(whole.element, &shape)
}

impl Copier<'_> {
    fn members(&self) -> usize {
        self.demands.batch.members
    }

    fn type_of(&self, value: Value, cut: Cut) -> Type {
        type_in_tile(&self.graph[value], cut, self.members(), self.size)
    }

    /// Those of the block in which the tiles are, and of the blocks around it, after what they use.
    fn outer_nodes(&mut self, values: &[Value]) {
        let (graph, demands) = (self.graph, self.demands);
        let is_made = |value: &Value| demands.of(*value).iter().any(|(_, source)| *source != Source::Operand);
        let made =
            |value: &Value| graph.node_of(*value).filter(|_| graph.depth(*value) <= demands.depth && is_made(value));
        let mut pending = Vec::from_iter(values.iter().rev().filter_map(made).map(|id| (id, false)));
        let mut seen = FxHashSet::default();
        while let Some((id, has_operands)) = pending.pop() {
            if has_operands {
                self.node(id);
            } else if seen.insert(id) {
                pending.push((id, true));
                pending.extend(demands.batch.facts.uses(graph, id).iter().filter_map(made).map(|id| (id, false)));
            }
        }
    }

    fn trip(&mut self, mapping: &Mapping, body: BlockId) {
        let last = self.tile.whole_number(Element::I64, mapping.trips as i128 - 1);
        let trip =
            if mapping.is_reversed { self.tile.apply(ScalarOp::Subtract, &[last, self.first]) } else { self.first };
        let counter = self.tile.convert(trip, self.graph[mapping.counter].element);
        self.copies.insert((mapping.counter, None), counter);
        self.graph[body].nodes.iter().for_each(|id| self.node(*id));
    }

    /// In each way that is demanded.
    fn node(&mut self, id: NodeId) {
        let (node, demands) = (in_one_step(self.graph, id), self.demands);
        if node.results.iter().all(|result| demands.of(*result).is_empty()) {
            return;
        }
        match &node.op {
            Op::While(body) => return self.repeat(id, *body),
            Op::Case(branches) => return self.case(&node, branches),
            _ => self.tile.location = node.location,
        }
        for (cut, source) in demands.of(node.results[0]) {
            let Source::Computed(cuts) = source else { continue };
            let operands = Vec::from_iter(node.operands.iter().zip(&**cuts).map(|(it, cut)| self.copies[&(*it, *cut)]));
            let results = self.plain(&node, operands, (cuts, *cut));
            self.copies.extend(node.results.iter().map(|result| (*result, *cut)).zip(results));
        }
    }

    fn plain(&mut self, node: &Node, mut operands: Vec<Value>, (cuts, cut): (&[Cut], Cut)) -> Vec<Value> {
        let (graph, types) = (self.graph, Vec::from_iter(node.results.iter().map(|it| self.type_of(*it, cut))));
        let op = match (node.op.clone(), cut) {
            (Op::Constant(index), _) => return vec![self.tile.constant(types[0].clone(), &graph.constants[index])],
            (Op::Iota, Some(_)) => {
                let (element, own) = (types[0].element, self.tile.iota(types[0].element, &types[0].shape, 0));
                let first = self.first_times((types[0].count() / self.size) as i64, element);
                return vec![self.tile.apply(ScalarOp::Add, &[own, first])];
            }
            (Op::Take(apart), Some(axis)) if cuts[0].is_none() => {
                let each = apart[axis] * (types[0].shape[axis] / self.size) as i64;
                let first = self.first_times(each, self.tile[operands[1]].element);
                operands[1] = self.tile.apply(ScalarOp::Add, &[operands[1], first]);
                Op::Take(apart)
            }
            (Op::Take(apart), Some(_)) => Op::Take(self.within_tile(node, cuts, &apart, 1, &mut operands)),
            (Op::Update { strides, fold, is_disjoint }, _) => {
                let strides = self.within_tile(node, cuts, &strides, 2 * types.len(), &mut operands);
                // With one member, the first axis is another.
                let is_disjoint = is_disjoint && (cut.is_none() || self.size > 1);
                Op::Update { strides, fold: fold.map(|fold| self.fold(node, &fold, &operands)), is_disjoint }
            }
            (Op::Reduce { axes, fold: Fold::Plain(ops), .. }, _) => {
                return vec![self.tile.reduce_by(ops[0], operands[0], operands[1], &axes)];
            }
            (Op::Reduce { axes, fold, parts }, _) => {
                Op::Reduce { axes, fold: self.fold(node, &fold, &operands), parts }
            }
            (Op::Call(_), _) => {
                let call = kernel_of(graph, node).expect("a tile calls only kernels");
                let call = shortened(call, (cuts, cut), |length| length / self.members() * self.size);
                return self.tile.call(Work::Kernel(call), &operands, &types);
            }
            (op, _) => op,
        };
        self.tile.add(op, &operands, &types)
    }

    fn first_times(&mut self, factor: i64, element: Element) -> Value {
        let factor = self.tile.whole_number(Element::I64, factor.into());
        let product = self.tile.apply(ScalarOp::Multiply, &[self.first, factor]);
        self.tile.convert(product, element)
    }

    /// Fits the offsets at `position` to the tile's part of the first operand, and gives the strides in that.
    fn within_tile(
        &mut self,
        node: &Node,
        cuts: &[Cut],
        apart: &[i64],
        position: usize,
        operands: &mut [Value],
    ) -> Vec<i64> {
        let Some(axis) = cuts[0] else { return apart.to_vec() };
        let (array, members) = (node.operands[0], self.members() as i64);
        if self.demands.batch.offsets(array, axis, node.operands[position]) == Some(Offsets::Outer) {
            let per_member = self.tile.apply_with(ScalarOp::Divide, operands[position], members as f64);
            operands[position] = self.tile.apply_with(ScalarOp::Multiply, per_member, self.size as f64);
        }
        let own = strides(&self.graph[array].shape)[axis];
        apart.iter().map(|&it| if it.abs() > own { it / members * self.size as i64 } else { it }).collect()
    }

    /// `operands` are the copies of the node's, which has what the fold's block captures among them.
    fn fold(&mut self, node: &Node, fold: &Fold, operands: &[Value]) -> Fold {
        let Some(block) = fold.block().map(|block| &self.graph[block]) else { return fold.clone() };
        let mut copies = FxHashMap::from_iter(node.operands.iter().copied().zip(operands.iter().copied()));
        let types = Vec::from_iter(block.parameters.iter().map(|it| self.graph[*it].clone()));
        copies.extend(block.parameters.iter().copied().zip(self.tile.begin(&types)));
        for inner in block.nodes.iter().map(|id| &self.graph[*id]) {
            let (operands, result) = (Vec::from_iter(inner.operands.iter().map(|it| copies[it])), inner.results[0]);
            copies.insert(result, self.tile.add(inner.op.clone(), &operands, &[self.graph[result].clone()])[0]);
        }
        let block = self.tile.end(block.yields.iter().map(|it| copies[it]).collect());
        match *fold {
            Fold::Selection { leader, .. } => Fold::Selection { block, leader },
            _ => Fold::Ordered(block),
        }
    }

    /// The positions of those that are demanded, each with its cut.
    fn carried(&self, values: &[Value]) -> Vec<(usize, Cut)> {
        values.iter().enumerate().filter_map(|(at, value)| Some((at, self.demands.of(*value).first()?.0))).collect()
    }

    fn copies_at(&self, values: &[Value], carried: &[(usize, Cut)]) -> Vec<Value> {
        carried.iter().map(|&(position, cut)| self.copies[&(values[position], cut)]).collect()
    }

    fn define(&mut self, values: &[Value], carried: &[(usize, Cut)], copies: Vec<Value>) {
        self.copies.extend(carried.iter().map(|&(position, cut)| (values[position], cut)).zip(copies));
    }

    fn repeat(&mut self, id: NodeId, body: BlockId) {
        let (node, block) = (&self.graph[id], &self.graph[body]);
        let carried = self.carried(&block.parameters);
        let starts = self.copies_at(&node.operands, &carried);
        let state = self.tile.begin(&self.tile.types(&starts));
        self.define(&block.parameters, &carried, state);
        for &inner in &block.nodes {
            if self.graph[inner].op == Op::Exit {
                let goes_on = self.condition(id, body);
                self.tile.exit_unless(goes_on);
            }
            self.node(inner);
        }
        let body = self.tile.end_with_state(&self.copies_at(&block.yields, &carried));
        self.tile.location = node.location;
        let results = self.tile.repeat(&starts, body);
        self.define(&node.results, &carried, results);
    }

    /// A tile stops when its own members have.
    fn condition(&mut self, id: NodeId, body: BlockId) -> Value {
        let Some(guard) = self.demands.guard(id) else { return self.copies[&(condition(self.graph, body), None)] };
        let (flags, no) =
            (self.copies[&(guard.goes_on, self.demands.cut_of_flags(guard))], self.tile.scalar(Element::Bool, 0));
        let any = self.tile.reduce_by(ScalarOp::Or, flags, no, &Vec::from_iter(0..self.tile[flags].shape.len()));
        guard.and.map_or(any, |other| self.tile.apply(ScalarOp::And, &[any, self.copies[&(other, None)]]))
    }

    fn case(&mut self, node: &Node, branches: &[BlockId]) {
        let (graph, carried, mut copied) = (self.graph, self.carried(&node.results), Vec::new());
        for &branch in branches {
            self.tile.begin_branch();
            graph[branch].nodes.iter().for_each(|inner| self.node(*inner));
            copied.push(self.tile.end_with_state(&self.copies_at(&graph[branch].yields, &carried)));
        }
        self.tile.location = node.location;
        let results = self.tile.case(self.copies[&(node.operands[0], None)], copied);
        self.define(&node.results, &carried, results);
    }

    /// The fold of the members that the tile does not repeat.
    fn partial(&mut self, id: NodeId, cuts: &[Cut]) -> Value {
        let node = in_one_step(self.graph, id);
        let (op, result) = (self.demands.batch.partial_fold(&node).expect("it has one"), &self.graph[node.results[0]]);
        self.tile.location = node.location;
        let identity = self.tile.scalar(result.element, op.identity(result.element).expect("it has one"));
        let copy = |position: usize| self.copies[&(node.operands[position], cuts[position])];
        if let Some(update) = node.as_update() {
            let [updates, offsets, is_inside] = [1, 2, 3].map(copy);
            let (no, array) = (self.tile.scalar(Element::Bool, 0), self.tile.spread(identity, &result.shape));
            let is_inside = self.unless_repeated(is_inside, cuts[1], no);
            let (arrays, updates) = (&[array], &[updates]);
            return self.tile.update(Update { arrays, updates, offsets, is_inside, is_disjoint: false, ..update })[0];
        }
        let operands = if node.as_reduction().is_some() {
            vec![self.unless_repeated(copy(0), cuts[0], identity), identity]
        } else {
            let factors = [0, 1].map(copy).into_iter().zip(cuts);
            Vec::from_iter(factors.map(|(factor, cut)| {
                let zero = self.tile.scalar(self.tile[factor].element, 0);
                self.unless_repeated(factor, *cut, zero)
            }))
        };
        self.plain(&node, operands, (cuts, None))[0]
    }

    /// `value`, with the scalar `instead` for the members that the tile before has had.
    fn unless_repeated(&mut self, value: Value, cut: Cut, instead: Value) -> Value {
        let Some(axis) = cut.filter(|_| !self.members().is_multiple_of(self.size)) else { return value };
        let shape = self.tile[value].shape.clone();
        let skipped = self.tile.apply_with(ScalarOp::Multiply, self.repeated, (shape[axis] / self.size) as f64);
        let (skipped, positions) =
            (self.tile.convert(skipped, Element::I32), self.tile.iota(Element::I32, &shape, axis));
        let is_fresh = self.tile.apply(ScalarOp::Compare(Direction::Ge), &[positions, skipped]);
        self.tile.apply(ScalarOp::Select, &[is_fresh, value, instead])
    }
}
