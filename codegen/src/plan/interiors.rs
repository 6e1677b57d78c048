//! Finds the part of a nest that needs nothing from the collectives in flight, as the interior of a stencil does not.

use super::steps::{Nest, Root};
use crate::{
    graph::{Graph, Node, Op, Value},
    view::View,
};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Some indices along each axis. `None` stands for no element at all.
pub type Region = Option<Vec<Range<usize>>>;

pub struct Interior {
    /// Of each loop.
    pub trips: Vec<Range<usize>>,
    /// What those trips make of each output.
    pub region: Region,
}

/// `unfinished` says what there is so far of the leaves that are not whole. `None` if that gives less than half.
pub fn interior_of(graph: &Graph, nest: &Nest, unfinished: impl Fn(Value) -> Option<Region>) -> Option<Interior> {
    (nest.root == Root::Map && !nest.is_inline).then_some(())?;
    let mut known = FxHashMap::from_iter(nest.leaves.iter().filter_map(|it| Some((it.value, unfinished(it.value)?))));
    for node in nest.fused(graph).into_iter().map(|node| &graph[node]) {
        if node.operands.iter().any(|it| known.contains_key(it)) {
            let of = |value: &Value| known.get(value).cloned().unwrap_or_else(|| whole(&graph[*value].shape));
            known.insert(node.results[0], through(graph, node, node.operands.iter().map(of).collect()));
        }
    }
    let shape = nest.shape(graph);
    let mut region = nest.outputs.iter().filter_map(|it| known.get(it).cloned()).fold(whole(shape), intersection)?;

    let (mut trips, mut first_axis) = (Vec::new(), 0);
    for it in &nest.loops {
        // Of the axes that a loop joins, only the first can be restricted.
        let axis = (first_axis..=it.axis).find(|axis| shape[*axis] > 1)?;
        (axis + 1..=it.axis).all(|inner| region[inner].len() == shape[inner]).then_some(())?;
        let each = it.length / shape[axis];
        let (low, high) = (region[axis].start * each, region[axis].end * each);
        (low + it.tile <= high).then_some(())?;
        let taken = low.div_ceil(it.tile)..if high == it.length { it.trips() } else { high / it.tile };
        let first = (taken.start * it.tile).min(it.length - it.tile);
        region[axis] = first.div_ceil(each)..(taken.end * it.tile).min(it.length) / each;
        trips.push(taken);
        first_axis = it.axis + 1;
    }
    let all: usize = nest.loops.iter().map(|it| it.trips()).product();
    (2 * volume(&trips) >= all).then_some(Interior { trips, region: Some(region) })
}

pub fn volume(ranges: &[Range<usize>]) -> usize {
    ranges.iter().map(Range::len).product()
}

fn whole(shape: &[usize]) -> Region {
    Some(shape.iter().map(|length| 0..*length).collect())
}

fn intersection(one: Region, other: Region) -> Region {
    let common = |(one, other): (Range<usize>, Range<usize>)| one.start.max(other.start)..one.end.min(other.end);
    Some(Vec::from_iter(one?.into_iter().zip(other?).map(common))).filter(|it| volume(it) > 0)
}

/// What there is of a node's result, given what there is of its operands.
fn through(graph: &Graph, node: &Node, operands: Vec<Region>) -> Region {
    let shape = &graph[node.results[0]].shape;
    match &node.op {
        Op::Elementwise(_) | Op::Private => operands.into_iter().fold(whole(shape), intersection),
        Op::View(view) => viewed(view, operands[0].as_ref()?, &graph[node.operands[0]].shape, shape),
        Op::Concatenate(axis) => {
            let (mut joined, mut first) = (Vec::<Vec<Range<usize>>>::new(), 0);
            for (piece, region) in node.operands.iter().zip(operands) {
                if let Some(mut region) = region {
                    region[*axis] = first + region[*axis].start..first + region[*axis].end;
                    let continues = |last: &mut Vec<Range<usize>>| {
                        let agrees = |at: usize| {
                            if at == *axis { last[at].end == region[at].start } else { last[at] == region[at] }
                        };
                        (0..shape.len()).all(agrees)
                    };
                    if let Some(last) = joined.pop_if(continues) {
                        region[*axis].start = last[*axis].start;
                    }
                    joined.push(region);
                }
                first += graph[*piece].shape[*axis];
            }
            joined.into_iter().max_by_key(|region| volume(region))
        }
        _ => None,
    }
}

fn viewed(view: &View, region: &[Range<usize>], from: &[usize], to: &[usize]) -> Region {
    let mut result = whole(to);
    for (axis, range) in region.iter().enumerate().filter(|(axis, range)| range.len() < from[*axis]) {
        let (least, greatest) = view.reach(axis, to);
        if range.contains(&(least as usize)) && range.contains(&(greatest as usize)) {
            continue;
        }
        let [moving] = Vec::from_iter((0..to.len()).filter(|it| view.steps[*it][axis] != 0))[..] else { return None };
        let is_inside =
            |index: &usize| range.contains(&((view.origin[axis] + view.steps[moving][axis] * *index as i64) as usize));
        let mut restricted = whole(to)?;
        restricted[moving] = (0..to[moving]).find(is_inside)?..(0..to[moving]).rfind(is_inside)? + 1;
        result = intersection(result, Some(restricted));
    }
    result
}
