//! Reductions, and updates of an array.

use super::scopes::Builder;
use crate::{
    element::Element,
    graph::{BlockId, Fold, Op, Type, Value},
    scalar_op::{Direction, ScalarOp},
    view::strides,
};

/// A reduction of fewer elements is not worth dividing.
const ELEMENTS_IN_A_PART: usize = 1 << 14;
const TERMS_IN_A_PART: usize = 128;
const MOST_PARTS: usize = 64;
/// With this many results, workers can share those instead.
const MANY_RESULTS: usize = 32;

impl Builder {
    /// The simplest fold that does what a block on scalars does.
    pub fn fold_of(&self, block: BlockId) -> Fold {
        let (parameters, yields) = (&self[block].parameters, &self[block].yields);
        let plain = |(position, result): (usize, &Value)| {
            let (node, [old, new]) = (self.definition(*result)?, [0, yields.len()].map(|it| parameters[it + position]));
            let Op::Elementwise(op) = node.op else { return None };
            op.identity(self[*result].element.widened())?;
            (node.operands == [old, new] || node.operands == [new, old]).then_some(op)
        };
        match yields.iter().enumerate().map(plain).collect() {
            Some(ops) => Fold::Plain(ops),
            None => Fold::Block { block, commutes: self.breaks_ties_by_position(block) },
        }
    }

    /// As `argmax` does: it selects a value and a position, and compares the positions.
    fn breaks_ties_by_position(&self, block: BlockId) -> bool {
        let &[_, first, _, second] = &self[block].parameters[..] else { return false };
        let is_choice = |op: &Op| {
            matches!(op, Op::Elementwise(ScalarOp::Compare(_) | ScalarOp::And | ScalarOp::Or | ScalarOp::Select))
        };
        let nodes = || self[block].nodes.iter().map(|node| &self[*node]);
        let is_less = Op::Elementwise(ScalarOp::Compare(Direction::Lt));
        nodes().all(|node| is_choice(&node.op))
            && nodes().any(|node| node.op == is_less && node.operands == [first, second])
    }

    pub fn reduce(&mut self, inputs: &[Value], starts: &[Value], axes: &[usize], fold: Fold) -> Vec<Value> {
        let Fold::Plain(ops) = fold else { return self.reduce_in_parts(inputs, starts, axes, fold, 1) };
        let each = inputs.iter().zip(starts).zip(ops);
        each.map(|((input, start), op)| self.reduce_by(op, *input, *start, axes)).collect()
    }

    /// Narrow floats are folded in f32. The parts depend on the shape alone, and so does the result.
    pub fn reduce_by(&mut self, op: ScalarOp, input: Value, start: Value, axes: &[usize]) -> Value {
        let (element, shape) = (self[input].element, self[input].shape.clone());
        let op = match (op, element) {
            (ScalarOp::Add, Element::Bool) => ScalarOp::Or,
            _ => op,
        };
        let [input, start] = [input, start].map(|it| self.convert(it, element.widened()));
        let (count, terms) = (self[input].count(), axes.iter().map(|axis| shape[*axis]).product::<usize>());
        let walks_columns = shape.iter().rposition(|length| *length > 1).is_some_and(|last| !axes.contains(&last));
        let parts = (count / ELEMENTS_IN_A_PART).min(terms / TERMS_IN_A_PART).min(MOST_PARTS);
        let fold = Fold::Plain(vec![op]);
        let folded = if parts > 1 && (count / terms < MANY_RESULTS || walks_columns) {
            let nothing = self.scalar(element.widened(), op.identity(element.widened()).expect("the fold is plain"));
            let partial = self.reduce_in_parts(&[input], &[nothing], axes, fold.clone(), parts);
            self.reduce_in_parts(&partial, &[start], &[0], fold, 1)
        } else {
            self.reduce_in_parts(&[input], &[start], axes, fold, 1)
        };
        self.convert(folded[0], element)
    }

    pub(crate) fn reduce_in_parts(
        &mut self,
        inputs: &[Value],
        starts: &[Value],
        axes: &[usize],
        fold: Fold,
        parts: usize,
    ) -> Vec<Value> {
        let whole = self[inputs[0]].clone();
        let kept = (0..whole.shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| whole.shape[axis]);
        let shape = Vec::from_iter((parts > 1).then_some(parts).into_iter().chain(kept));
        if whole.count() == 0 {
            return starts.iter().map(|start| self.spread(*start, &shape)).collect();
        }
        let results = Vec::from_iter(starts.iter().map(|start| Type::new(self[*start].element, &shape)));
        let (operands, mut axes) = ([inputs, starts, &self.captures(Some(&fold))].concat(), axes.to_vec());
        axes.sort_unstable();
        self.pure_results(Op::Reduce { axes, fold, parts }, &operands, &results)
    }

    /// `array` with `update`, of its rank, from the element at the scalar `offset` on.
    pub fn overwrite(&mut self, array: Value, update: Value, offset: Value) -> Value {
        if self[array].shape == self[update].shape {
            return update;
        }
        let (always, apart) = (self.scalar(Element::Bool, 1), strides(&self[array].shape));
        self.update(&[array], &[update], [offset, always], &apart, None, true)[0]
    }

    /// See [`Op::Update`]. Without a fold, the updates replace what is there.
    pub fn update(
        &mut self,
        arrays: &[Value],
        updates: &[Value],
        places: [Value; 2],
        apart: &[i64],
        fold: Option<Fold>,
        is_disjoint: bool,
    ) -> Vec<Value> {
        let shape = self[updates[0]].shape.clone();
        if shape.contains(&0) || self[arrays[0]].count() == 0 || self.integer(places[1]) == Some(0) {
            return arrays.to_vec();
        }
        let arrays = Vec::from_iter(arrays.iter().map(|array| self.private(*array)));
        let strides = apart.iter().zip(&*shape).map(|(stride, length)| stride * i64::from(*length > 1)).collect();
        let places = places.map(|it| self.spread(it, &shape));
        let operands = [&arrays, updates, &places, &self.captures(fold.as_ref())].concat();
        self.pure_results(Op::Update { strides, fold, is_disjoint }, &operands, &self.types(&arrays))
    }

    /// For a user that overwrites it. A fill or the like is made for that user, and not copied from one that is shared.
    pub(crate) fn private(&mut self, value: Value) -> Value {
        let is_made =
            self.definition(value).is_some_and(|node| matches!(node.op, Op::View(_) | Op::Iota) && !self.renames(node));
        if is_made && !self[value].fits_registers() {
            self.pinned(Op::Private, &[value], &[self[value].clone()])[0]
        } else {
            value
        }
    }

    /// The scalars from outside that a fold's block uses.
    fn captures(&self, fold: Option<&Fold>) -> Vec<Value> {
        let Some(&Fold::Block { block, .. }) = fold else { return Vec::new() };
        let used = self[block].nodes.iter().flat_map(|node| &self[*node].operands).chain(&self[block].yields);
        used.copied().filter(|value| self.is_visible(*value)).collect()
    }

    /// Whether a block that has just ended does nothing but elementwise ops on scalars, as a fold's must.
    pub fn is_on_scalars(&self, block: BlockId) -> bool {
        let mut nodes = self[block].nodes.iter().map(|node| &self[*node]);
        nodes.all(|node| matches!(node.op, Op::Elementwise(_)) && self[node.results[0]].shape.is_empty())
    }
}
