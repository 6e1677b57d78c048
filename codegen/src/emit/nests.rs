//! One nest: its units, its loops, and what it does with each tile.

use super::{
    elements::Evaluator,
    loops::Loops,
    memory::{Array, Offsets},
    reductions::reduce,
    updates::{for_own_windows, loops_over_rows, write_update},
    writer::{BOOL, Lanes},
};
use crate::{
    graph::Graph,
    plan::{Nest, Part},
    view::strides,
};

/// Outer loops become one until that has this many trips, for workers to share.
const ENOUGH_UNITS: usize = 192;
/// With fewer, even the innermost loop is shared.
const FEWEST_UNITS: usize = 8;
const MOST_STRETCHES: usize = 1024;

/// How the outermost loops of a nest make up units that do not depend on each other.
pub struct Units {
    parts: usize,
    /// Positions among the nest's loops.
    loops: Vec<usize>,
    pub count: usize,
    /// If the units are stretches of a scatter's array, their length. The loops then list its windows.
    pub stretch: Option<usize>,
}

impl Units {
    pub fn of(graph: &Graph, nest: &Nest, is_shared: bool) -> Self {
        let parts = nest.reduction(graph).map_or(1, |reduction| reduction.parts);
        if let Some(update) = nest.update(graph).filter(|update| is_shared && !update.is_disjoint)
            && let Some(loops) = loops_over_rows(graph, nest, update)
        {
            let elements = graph[update.arrays[0]].count();
            let stretch = elements.div_ceil(MOST_STRETCHES);
            return Self { parts, loops, count: elements.div_ceil(stretch), stretch: Some(stretch) };
        }
        let most_loops = match nest.update(graph) {
            Some(update) if update.is_disjoint => 1,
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
    if let (Some(stretch), Some(update)) = (units.stretch, nest.update(graph)) {
        let owned = range.map(|unit| unit * writer.index(stretch as i64));
        for_own_windows(&mut loops, update, &units.loops, owned, &mut |loops| {
            loops.run(&inner, None, &mut |loops| write_update(loops, update, outputs))
        });
        return results;
    }
    // The test for a part comes within the last loop that it depends on.
    let is_restricted =
        |it: &usize| nest.part.as_ref().is_some_and(|part| part.trips[*it].len() < nest.loops[*it].trips());
    let (outer, inner) = inner.split_at(inner.iter().rposition(is_restricted).map_or(0, |last| last + 1));
    let mut unit = |number: Lanes<'w>| {
        let part = loops.enter_all(&units.loops, number, units.parts > 1);
        let mut tile = |loops: &mut Loops<'a, 'w>| {
            let (values, offsets) = match (nest.reduction(graph), nest.update(graph)) {
                (Some(reduction), _) => reduce(loops, reduction, part),
                (_, Some(update)) => return write_update(loops, update, outputs),
                _ => map(loops),
            };
            outputs.iter().zip(&values).for_each(|(output, value)| output.store(&offsets, *value));
            results = values;
        };
        loops.run(outer, None, &mut |loops| match &nest.part {
            Some(part) => writer.only_if(is_in_part(loops, part), || loops.run(inner, None, &mut tile)),
            None => loops.run(inner, None, &mut tile),
        });
    };
    if units.count == 1 {
        unit(writer.index(0))
    } else {
        writer.count(range, unit)
    }
    results
}

fn is_in_part<'w>(loops: &Loops<'_, 'w>, part: &Part) -> Lanes<'w> {
    let writer = loops.evaluator.writer;
    let mut is_inside = writer.constant(BOOL, 1);
    for ((it, trip), taken) in loops.nest.loops.iter().zip(&loops.trips).zip(&part.trips) {
        if taken.len() < it.trips() {
            let [first, count] = [taken.start, taken.len()].map(|it| writer.index(it as i64));
            is_inside = is_inside & (*trip - first).compare("ult", count);
        }
    }
    is_inside.compare("eq", writer.constant(BOOL, part.is_interior.into()))
}

/// All is read before anything is written, since an output may take a leaf's place.
fn map<'w>(loops: &mut Loops<'_, 'w>) -> (Vec<Lanes<'w>>, Offsets<'w>) {
    let (nest, index) = (loops.nest, loops.index(&loops.nest.loops));
    let values = nest.outputs.iter().map(|output| loops.evaluator.element(*output, &index)).collect();
    (values, loops.evaluator.offsets(&index, &strides(nest.shape(loops.evaluator.graph))))
}
