//! One nest: its units, its loops, and what it does with each tile.

use super::{
    elements::Evaluator,
    loops::Loops,
    memory::{Array, Offsets},
    reductions::reduce,
    writer::{I64, Lanes},
};
use crate::{
    graph::{Graph, Op, Update, Value},
    plan::Nest,
    scalar_op::ScalarOp,
    view::strides,
};

/// Outer loops become one until that has this many trips, for workers to share.
const ENOUGH_UNITS: usize = 48;
/// With fewer, even the innermost loop is shared.
const FEWEST_UNITS: usize = 8;
/// Of a scatter. For a shorter one, asking whose it is takes as long as applying it.
const SHORTEST_WINDOW_SHARED: usize = 16;
const MOST_STRETCHES: usize = 1024;
/// Bounds the search through an offset's sum.
const DEEPEST_OFFSET: usize = 8;

/// How the outermost loops of a nest make up units that do not depend on each other.
pub struct Units {
    parts: usize,
    /// Positions among the nest's loops.
    loops: Vec<usize>,
    pub count: usize,
    /// If the units are stretches of a scatter's array, their length. Each worker then goes through all the updates,
    /// in their order, and applies those that start in its own stretches.
    pub stretch: Option<usize>,
}

/// Whether two of its windows are either apart, or in the same place.
fn has_aligned_windows(graph: &Graph, update: Update) -> bool {
    let axes = update.strides.iter().zip(&*graph[update.offsets].shape);
    let extent = 1 + axes.map(|(stride, length)| stride.unsigned_abs() as usize * (length - 1)).sum::<usize>();
    let is_row =
        |step: i128| step >= extent as i128 && strides(&graph[update.arrays[0]].shape).contains(&(step as i64));
    extent >= SHORTEST_WINDOW_SHARED && least_step(graph, update.offsets, DEEPEST_OFFSET).is_some_and(is_row)
}

/// A number of which every element is a multiple.
fn least_step(graph: &Graph, value: Value, depth: usize) -> Option<i128> {
    let node = graph.definition(graph.source(value)).filter(|_| depth > 0)?;
    match (&node.op, &node.operands[..]) {
        (Op::Elementwise(ScalarOp::Multiply), &[_, by]) => graph.integer(by).filter(|by| *by > 0),
        (Op::Elementwise(ScalarOp::Add), &[left, right]) => {
            let [left, right] = [least_step(graph, left, depth - 1)?, least_step(graph, right, depth - 1)?];
            (left.max(right) % left.min(right) == 0).then_some(left.min(right))
        }
        _ => None,
    }
}

impl Units {
    pub fn of(graph: &Graph, nest: &Nest, is_shared: bool) -> Self {
        let parts = nest.reduction(graph).map_or(1, |reduction| reduction.parts);
        let most_loops = match nest.update(graph) {
            Some(update) if update.is_disjoint => 1,
            Some(update) if is_shared && has_aligned_windows(graph, update) => {
                let (elements, loops) = (graph[update.arrays[0]].count(), Vec::new());
                let stretch = elements.div_ceil(MOST_STRETCHES);
                return Self { parts, loops, count: elements.div_ceil(stretch), stretch: Some(stretch) };
            }
            Some(_) => 0,
            None => usize::MAX,
        };
        let mut units = Self { parts, loops: Vec::new(), count: parts, stretch: None };
        for (position, it) in nest.loops.iter().enumerate().filter(|(_, it)| !it.is_reduced).take(most_loops) {
            let is_innermost = position + 1 == nest.loops.len();
            if is_shared && units.count < if is_innermost { FEWEST_UNITS } else { ENOUGH_UNITS } {
                units.loops.push(position);
                units.count *= it.trips();
            }
        }
        units
    }
}

/// Writes a nest, for some of its units. If there are no `outputs` to store to, it gives the results in registers.
pub fn write_nest<'a, 'w>(
    evaluator: Evaluator<'a, 'w>,
    nest: &'a Nest,
    outputs: &[Array<'w>],
    units: &Units,
    range: [Lanes<'w>; 2],
) -> Vec<Lanes<'w>> {
    let (graph, writer) = (evaluator.graph, evaluator.writer);
    let (mut loops, mut results) = (Loops::new(evaluator, nest), Vec::new());
    let inner =
        Vec::from_iter((0..nest.loops.len()).filter(|it| !nest.loops[*it].is_reduced && !units.loops.contains(it)));
    let owned = units.stretch.map(|stretch| range.map(|it| it * writer.index(stretch as i64)));
    let mut unit = |mut rest: Lanes<'w>| {
        for (number, &position) in units.loops.iter().enumerate().rev() {
            let trips = writer.index(nest.loops[position].trips() as i64);
            loops.enter(position, if number == 0 && units.parts == 1 { rest } else { rest.binary("urem", trips) });
            rest = rest / trips;
        }
        loops.run(&inner, None, &mut |loops| {
            let (values, offsets) = match (nest.reduction(graph), nest.update(graph)) {
                (Some(reduction), _) => reduce(loops, reduction, rest),
                (_, Some(update)) => return write_update(loops, update, outputs, owned),
                _ => map(loops),
            };
            outputs.iter().zip(&values).for_each(|(output, value)| output.store(&offsets, *value));
            results = values;
        });
    };
    if units.count == 1 || owned.is_some() {
        unit(writer.index(0))
    } else {
        writer.count(range, unit)
    }
    results
}

/// All is read before anything is written, since an output may take a leaf's place.
fn map<'w>(loops: &mut Loops<'_, 'w>) -> (Vec<Lanes<'w>>, Offsets<'w>) {
    let (nest, index) = (loops.nest, loops.index(&loops.nest.loops));
    let values = nest.outputs.iter().map(|output| loops.evaluator.element(*output, &index)).collect();
    (values, loops.evaluator.offsets(&index, &strides(nest.shape(loops.evaluator.graph))))
}

/// A known start is in the outputs' addresses already.
fn write_update<'w>(loops: &mut Loops<'_, 'w>, update: Update, outputs: &[Array<'w>], owned: Option<[Lanes<'w>; 2]>) {
    let (nest, index) = (loops.nest, loops.index(&loops.nest.loops));
    let (graph, writer, evaluator) = (loops.evaluator.graph, loops.evaluator.writer, &mut loops.evaluator);
    // The tile has no axis along which these change.
    let [start, mut is_inside] =
        [update.offsets, update.is_inside].map(|it| evaluator.element(it, &index).shuffle(None, &[0]));
    if let Some([first, end]) = owned {
        is_inside = is_inside & (start.resize(I64, true) - first).compare("ult", end - first);
    }
    let mut write = || {
        let mut offsets = evaluator.offsets(&index, update.strides);
        if nest.known_start(graph).is_none() {
            offsets = offsets.after(start);
        }
        let mut values = Vec::from_iter(update.updates.iter().map(|update| evaluator.element(*update, &index)));
        if let Some(fold) = update.fold {
            let (elements, old): (Vec<_>, Vec<_>) = outputs.iter().map(|it| (it.element, it.load(&offsets))).unzip();
            values = evaluator.fold(fold, &elements, &old, &values);
        }
        outputs.iter().zip(values).for_each(|(output, value)| output.store(&offsets, value));
    };
    if is_inside.known() == Some(1) { write() } else { writer.only_if(is_inside, write) }
}
