//! Reductions, and updates of an array.

use super::{scopes::Builder, selections};
use crate::{
    element::Element,
    graph::{BlockId, Fold, Op, Reduction, Type, Update, Value},
    scalar_op::ScalarOp,
    view::{View, strides},
};
use rustc_hash::FxHashMap;

/// A reduction of fewer elements is not worth dividing.
const ELEMENTS_IN_A_PART: usize = 1 << 14;
const TERMS_IN_A_PART: usize = 128;
const MOST_PARTS: usize = 64;
/// With this many results, workers can share those instead.
const MANY_RESULTS: usize = 32;

/// How many parts of a reduction's terms workers should fold side by side.
fn parts_for(count: usize, shape: &[usize], axes: &[usize]) -> usize {
    let terms = axes.iter().map(|axis| shape[*axis]).product::<usize>();
    let walks_columns = shape.iter().rposition(|length| *length > 1).is_some_and(|last| !axes.contains(&last));
    let parts = (count / ELEMENTS_IN_A_PART).min(terms / TERMS_IN_A_PART).min(MOST_PARTS);
    if parts > 1 && (count / terms < MANY_RESULTS || walks_columns) { parts } else { 1 }
}

impl Builder {
    /// The simplest fold that does what a block on scalars does.
    pub fn fold_of(&self, block: BlockId) -> Fold {
        let yields = &self[block].yields;
        let (accumulators, elements) = self[block].parameters.split_at(yields.len());
        let plain = |position: usize| {
            let (node, old, new) = (self.definition(yields[position])?, accumulators[position], elements[position]);
            let Op::Elementwise(op) = node.op else { return None };
            op.identity(self[old].element.widened())?;
            (node.operands == [old, new] || node.operands == [new, old]).then_some(op)
        };
        match (0..yields.len()).map(plain).collect() {
            Some(ops) => Fold::Plain(ops),
            None => {
                selections::leader(self, block).map_or(Fold::Ordered(block), |leader| Fold::Selection { block, leader })
            }
        }
    }

    pub fn reduce(&mut self, inputs: &[Value], starts: &[Value], axes: &[usize], fold: &Fold) -> Vec<Value> {
        let whole = Reduction { inputs, starts, axes, fold, parts: 1 };
        let Fold::Plain(ops) = fold else {
            return self.selection_in_parts(whole).unwrap_or_else(|| self.reduction(whole));
        };
        let each = inputs.iter().zip(starts).zip(ops);
        each.map(|((input, start), op)| self.reduce_by(*op, *input, *start, axes)).collect()
    }

    /// Chooses from each stretch of one long axis, and then among those. It does not matter that the stretches overlap,
    /// nor that each begins with the starts, since what comes again is not taken.
    fn selection_in_parts(&mut self, whole: Reduction) -> Option<Vec<Value>> {
        let (&Fold::Selection { block, leader }, &[axis]) = (whole.fold, whole.axes) else { return None };
        let (count, mut shape) = (self[whole.inputs[0]].count(), self[whole.inputs[0]].shape.to_vec());
        let parts = Some(parts_for(count, &shape, whole.axes)).filter(|parts| *parts > 1)?;
        selections::keeps_the_first(self, block, leader).then_some(())?;
        let mut view = View::along((0..shape.len()).map(|it| Some(it + 1)), shape.len() + 1);
        let step = shape[axis] / parts;
        view.steps[0][axis] = step as i64;
        shape[axis] -= (parts - 1) * step;
        shape.insert(0, parts);
        let stretches = Vec::from_iter(whole.inputs.iter().map(|input| self.view(*input, view.clone(), &shape)));
        let partial = self.reduction(Reduction { inputs: &stretches, axes: &[axis + 1], ..whole });
        let fold = &Fold::Selection { block: self.copy_of(block), leader };
        Some(self.reduction(Reduction { inputs: &partial, axes: &[0], fold, ..whole }))
    }

    /// Each node has a fold's block of its own.
    fn copy_of(&mut self, block: BlockId) -> BlockId {
        let old = self[block].clone();
        let parameters = self.begin(&self.types(&old.parameters));
        let mut renamed = FxHashMap::from_iter(old.parameters.iter().copied().zip(parameters));
        for &node in &old.nodes {
            let node = self[node].clone();
            let operands = Vec::from_iter(node.operands.iter().map(|it| renamed[it]));
            renamed.insert(node.results[0], self.pure(node.op, &operands, self[node.results[0]].clone()));
        }
        self.end(old.yields.iter().map(|it| renamed[it]).collect())
    }

    /// Narrow floats are folded in f32. The parts depend on the shape alone, and so does the result.
    pub fn reduce_by(&mut self, op: ScalarOp, input: Value, start: Value, axes: &[usize]) -> Value {
        let (element, shape) = (self[input].element, self[input].shape.clone());
        let op = match (op, element) {
            (ScalarOp::Add, Element::Bool) => ScalarOp::Or,
            _ => op,
        };
        let [input, start] = [input, start].map(|it| self.convert(it, element.widened()));
        let parts = parts_for(self[input].count(), &shape, axes);
        let whole = Reduction { inputs: &[input], starts: &[start], axes, fold: &Fold::Plain(vec![op]), parts: 1 };
        let folded = if parts > 1 {
            let nothing = self.scalar(element.widened(), op.identity(element.widened()).expect("the fold is plain"));
            let partial = self.reduction(Reduction { starts: &[nothing], parts, ..whole });
            self.reduction(Reduction { inputs: &partial, axes: &[0], ..whole })
        } else {
            self.reduction(whole)
        };
        self.convert(folded[0], element)
    }

    pub(crate) fn reduction(&mut self, Reduction { inputs, starts, axes, fold, parts }: Reduction) -> Vec<Value> {
        let whole = self[inputs[0]].clone();
        let kept = (0..whole.shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| whole.shape[axis]);
        let shape = Vec::from_iter((parts > 1).then_some(parts).into_iter().chain(kept));
        if whole.count() == 0 {
            return starts.iter().map(|start| self.spread(*start, &shape)).collect();
        }
        let results = Vec::from_iter(starts.iter().map(|start| Type::new(self[*start].element, &shape)));
        let (operands, mut axes) = ([inputs, starts, &self.captures(Some(fold))].concat(), axes.to_vec());
        axes.sort_unstable();
        self.pure_results(Op::Reduce { axes, fold: fold.clone(), parts }, &operands, &results)
    }

    /// `array` with `update`, of its rank, from the element at the scalar `offset` on.
    pub fn overwrite(&mut self, array: Value, update: Value, offset: Value) -> Value {
        if self[array].shape == self[update].shape {
            return update;
        }
        let (is_inside, strides) = (self.scalar(Element::Bool, 1), &strides(&self[array].shape));
        let (arrays, updates) = (&[array], &[update]);
        self.update(Update { arrays, updates, offsets: offset, is_inside, strides, fold: None, is_disjoint: true })[0]
    }

    /// The offsets, and whether they are inside, may be scalars.
    pub fn update(&mut self, update: Update) -> Vec<Value> {
        let Update { arrays, updates, offsets, is_inside, strides, fold, is_disjoint } = update;
        let shape = self[updates[0]].shape.clone();
        if shape.contains(&0) || self[arrays[0]].count() == 0 || self.integer(is_inside) == Some(0) {
            return arrays.to_vec();
        }
        if let Some(whole) = self.with_new_interior(update) {
            return vec![whole];
        }
        let arrays = Vec::from_iter(arrays.iter().map(|array| self.private(*array)));
        let strides = strides.iter().zip(&*shape).map(|(stride, length)| stride * i64::from(*length > 1)).collect();
        let places = [offsets, is_inside].map(|it| self.spread(it, &shape));
        let operands = [&arrays, updates, &places, &self.captures(fold)].concat();
        self.pure_results(Op::Update { strides, fold: fold.cloned(), is_disjoint }, &operands, &self.types(&arrays))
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
        let Some(block) = fold.and_then(Fold::block) else { return Vec::new() };
        let used = self[block].nodes.iter().flat_map(|node| &self[*node].operands).chain(&self[block].yields);
        used.copied().filter(|value| self.is_visible(*value)).collect()
    }

    /// Whether a block that has just ended does nothing but elementwise ops on scalars, as a fold's must.
    pub fn is_on_scalars(&self, block: BlockId) -> bool {
        let mut nodes = self[block].nodes.iter().map(|node| &self[*node]);
        nodes.all(|node| matches!(node.op, Op::Elementwise(_)) && self[node.results[0]].shape.is_empty())
    }
}
