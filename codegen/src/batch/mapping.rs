//! Recognises a loop whose trips share only a counter, and each fill one row of its results, as `lax.map`'s do.

use super::{
    demands::Source,
    region::{Region, Surroundings},
};
use crate::{
    analysis::{Counter, counter_of},
    graph::{Graph, NodeId, Op, Value},
    scalar_op::ScalarOp,
};

/// The row of each is checked.
const MOST_TRIPS: usize = 1 << 20;
/// Of the expression for a row's offset.
const DEEPEST: usize = 8;

pub struct Mapping {
    pub trips: usize,
    pub counter: Value,
    /// Whether the first trip fills the last row.
    pub is_reversed: bool,
    /// Each result that is used, with a trip's row of it.
    rows: Vec<(Value, Value)>,
}

impl Mapping {
    pub fn of(graph: &Graph, block: &Surroundings, id: NodeId) -> Option<Self> {
        let node = &graph[id];
        let Counter { position, first: start, trips } =
            counter_of(graph, node).filter(|it| (2..=MOST_TRIPS).contains(&it.trips))?;
        let body = &graph[node.op.blocks()[0]];
        let counter = body.parameters[position];
        let (mut rows, mut directions) = (Vec::new(), Vec::new());
        for (position, &result) in node.results.iter().enumerate().filter(|(_, it)| block.users(**it) > 0) {
            let update = graph.definition(body.yields[position])?.as_update()?;
            let (row, shape) = (update.updates[0], &graph[result].shape);
            let fills_a_row = update.arrays == [body.parameters[position]]
                && update.fold.is_none()
                && graph.integer(update.is_inside) == Some(1)
                && shape.first() == Some(&trips)
                && graph[row].count() > 0
                && *graph[row].shape == [&[1], &shape[1..]].concat()
                && update.strides == crate::view::strides(&graph[row].shape);
            (fills_a_row && start == 0).then_some(())?;
            let fills = |trip: usize, number: usize| {
                evaluate(graph, update.offsets, (counter, trip), DEEPEST) == Some((number * graph[row].count()) as i128)
            };
            let is_reversed = !fills(0, 0);
            (0..trips).all(|trip| fills(trip, if is_reversed { trips - 1 - trip } else { trip })).then_some(())?;
            rows.push((result, row));
            directions.push(is_reversed);
        }
        let is_reversed = *directions.first()?;
        directions.iter().all(|it| *it == is_reversed).then_some(Self { trips, counter, is_reversed, rows })
    }

    /// Makes the region that of one trip, if that needs nothing from an earlier one.
    pub fn fill(&self, region: &mut Region, id: NodeId) -> Option<()> {
        let (graph, demands) = (region.demands.batch.graph, &mut region.demands);
        demands.refused.extend(&graph[graph[id].op.blocks()[0]].parameters);
        demands.add(self.counter, None, Source::Carried);
        (!demands.batch.facts.has_effects(id) && demands.meet(self.rows.iter().map(|(_, row)| (*row, None)).collect()))
            .then_some(())?;
        region.nodes.push(id);
        region.results.extend(self.rows.iter().map(|&(result, row)| (result, row, Some(0))));
        Some(())
    }
}

/// Every element of an integer that depends on the counter alone.
fn evaluate(graph: &Graph, value: Value, counter: (Value, usize), depth: usize) -> Option<i128> {
    let value = graph.source(value);
    if value == counter.0 {
        return Some(counter.1 as i128);
    }
    let (node, element) = (graph.definition(value)?, graph[value].element);
    let Op::Elementwise(op) = node.op else { return graph.integer(value) };
    let depth = depth.checked_sub(1).filter(|_| !element.is_float())?;
    let operands = node.operands.iter().map(|it| evaluate(graph, *it, counter, depth)).collect::<Option<Vec<_>>>()?;
    let number = match (op, &operands[..]) {
        (ScalarOp::Select, &[0, _, chosen] | &[_, chosen, _]) => chosen,
        _ => op.on_integers(&operands)?,
    };
    Some(element.decode(element.encode(number)))
}
