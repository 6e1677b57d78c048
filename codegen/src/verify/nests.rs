//! A nest's loops cover its shape, and its index means the same to all that it reads.

use super::fault::{Result, require};
use crate::{
    graph::{Graph, Op, Value},
    plan::Nest,
    view::{dot, strides},
};
use rustc_hash::FxHashSet;

pub fn check(graph: &Graph, nest: &Nest) -> Result {
    let (inputs, shape, mut next_axis) = (nest.inputs(graph), nest.shape(graph), 0);
    require(inputs.iter().all(|input| *graph[*input].shape == *shape), "a nest has several shapes")?;
    let reduced = nest.reduction(graph).map_or(&[][..], |reduction| reduction.axes);
    let mut carries = Vec::new();
    for it in &nest.loops {
        let axes = Vec::from_iter((next_axis..=it.axis).filter(|axis| shape[*axis] > 1));
        let covers = it.length == axes.iter().map(|axis| shape[*axis]).product::<usize>()
            && (1..=it.length).contains(&it.tile)
            && axes.iter().all(|axis| reduced.contains(axis) == it.is_reduced);
        require(covers, "a loop does not cover its axes")?;
        require(!(it.is_reduced && nest.is_ordered(graph)) || it.tile == 1, "an ordered fold has lanes")?;
        for carry in axes.windows(2).map(|pair| carry(shape, [pair[0], pair[1]])) {
            require(nest.update(graph).is_none_or(|it| dot(it.strides, &carry) == 0), "an update's axes are joined")?;
            carries.extend(inputs.iter().map(|input| (*input, carry.clone())));
        }
        next_axis = it.axis + 1;
    }
    require(shape[next_axis..].iter().all(|length| *length == 1), "an axis has no loop")?;
    for node in nest.fused(graph).into_iter().map(|node| &graph[node]).filter(|node| node.op == Op::Reshape) {
        let (operand, view) = (node.operands[0], graph.view_of(node).expect("it is a reshape"));
        let shape = &graph[operand].shape;
        carries.extend(view.joined_axes(shape).into_iter().map(|pair| (operand, carry(shape, pair))));
    }
    require(change_nothing(graph, nest, carries), "axes are joined that are not one in memory")
}

/// The difference between an index that has run past the end of `inner`, and the one that it stands for.
fn carry(shape: &[usize], [outer, inner]: [usize; 2]) -> Vec<i64> {
    let mut step = vec![0; shape.len()];
    (step[outer], step[inner]) = (1, -(shape[inner] as i64));
    step
}

/// Whether each value's element stays the same when its index takes the step that comes with it.
fn change_nothing(graph: &Graph, nest: &Nest, mut pending: Vec<(Value, Vec<i64>)>) -> bool {
    let mut seen = FxHashSet::default();
    while let Some((value, mut step)) = pending.pop() {
        if step.iter().all(|far| *far == 0) || !seen.insert((value, step.clone())) {
            continue;
        }
        let Some(node) = graph.definition(value).filter(|_| !nest.reads(value)) else {
            if dot(&strides(&graph[value].shape), &step) != 0 {
                return false;
            }
            continue;
        };
        match &node.op {
            Op::Iota => return false,
            Op::Concatenate(axis) if step[*axis] != 0 => return false,
            Op::Take(strides) if dot(strides, &step) != 0 => return false,
            Op::View(_) | Op::Reshape => step = graph.view_of(node).expect("it is one").moved(&step),
            Op::Reduce { axes, .. } => axes.iter().for_each(|axis| step.insert(*axis, 0)),
            _ => {}
        }
        let (_, evaluated) = node.arrays_and_elements();
        pending.extend(evaluated.iter().filter(|it| !graph[**it].shape.is_empty()).map(|it| (*it, step.clone())));
    }
    true
}

/// Whether the nest reads each element of `leaf` once, just before it writes the same element of its outputs.
pub fn reads_in_step(graph: &Graph, nest: &Nest, leaf: Value) -> bool {
    let mut elsewhere = FxHashSet::default();
    for node in nest.fused(graph).into_iter().rev().map(|node| &graph[node]) {
        let (arrays, evaluated) = node.arrays_and_elements();
        let keeps_index = matches!(node.op, Op::Elementwise(_) | Op::Take(_) | Op::Private | Op::Barrier);
        elsewhere.extend(arrays);
        if !keeps_index || elsewhere.contains(&node.results[0]) {
            elsewhere.extend(evaluated.iter().copied());
        }
    }
    !elsewhere.contains(&leaf) && nest.loops.iter().all(|it| !it.overlaps())
}
