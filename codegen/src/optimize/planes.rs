//! Computes pairwise terms of points one coordinate after another, as C programmers do with a structure of arrays.
//!
//! In `[n, 3]` the coordinates are interleaved, so each pair would cost shuffles. Points that are read many times get a copy
//! as `[3, n]`, and what is computed from them has its last two axes exchanged too. Its users see it through a view.

use crate::{
    build::Builder,
    graph::{Fold, Graph, Node, Op, Reduction, Value},
};
use rustc_hash::FxHashSet;

const MOST_COORDINATES: usize = 4;
const FEWEST_POINTS: usize = 64;
const FEWEST_READS: usize = 16;

/// The views of the values that are in planes.
#[derive(Default)]
pub struct Planes(FxHashSet<Value>);

/// Whether the node repeats a list of points, along its own last two axes.
pub fn repeats_points(graph: &Graph, node: &Node) -> bool {
    let (Op::View(view), Some(&points), Some(&pairs)) = (&node.op, node.operands.first(), node.results.first()) else {
        return false;
    };
    let (&[.., count, coordinates], &[.., shown, columns]) = (&graph[points].shape[..], &graph[pairs].shape[..]) else {
        return false;
    };
    let runs_along = |from_end: usize| view.steps[view.steps.len() - from_end][view.origin.len() - from_end] == 1;
    (shown, columns) == (count, coordinates)
        && (2..=MOST_COORDINATES).contains(&coordinates)
        && count >= FEWEST_POINTS
        && graph[pairs].count() >= FEWEST_READS * graph[points].count()
        && runs_along(1)
        && runs_along(2)
}

fn exchanged(builder: &mut Builder, value: Value) -> Value {
    let rank = builder[value].shape.len();
    builder.transpose(value, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
}

impl Planes {
    /// The result of a node whose operands have been built anew, if it is for this pass to build.
    pub fn build(&mut self, builder: &mut Builder, node: &Node) -> Option<Value> {
        let (is_in_planes, &[result]) = (node.operands.iter().any(|it| self.0.contains(it)), &node.results[..]) else {
            return None;
        };
        let built = match &node.op {
            Op::View(view) if repeats_points(builder, node) => {
                let planes = exchanged(builder, node.operands[0]);
                let stored = builder.barrier(planes);
                let (points, shape) = (exchanged(builder, stored), builder[result].shape.clone());
                builder.view(points, view.clone(), &shape)
            }
            Op::Elementwise(op) if is_in_planes => {
                let operands = Vec::from_iter(node.operands.iter().map(|operand| exchanged(builder, *operand)));
                let planes = builder.elementwise(*op, &operands, builder[result].element);
                exchanged(builder, planes)
            }
            Op::Reduce { fold: Fold::Plain(_), .. } if is_in_planes => {
                let reduction = node.as_reduction()?;
                let (input, last) =
                    (exchanged(builder, reduction.inputs[0]), builder[reduction.inputs[0]].shape.len() - 1);
                let moved = |axis: &usize| if *axis >= last - 1 { 2 * last - 1 - axis } else { *axis };
                let axes = Vec::from_iter(reduction.axes.iter().map(moved));
                let folded = builder.reduction(Reduction { inputs: &[input], axes: &axes, ..reduction })[0];
                if axes.iter().any(|axis| *axis >= last - 1) {
                    return Some(folded);
                }
                exchanged(builder, folded)
            }
            _ => return None,
        };
        self.0.insert(built);
        Some(built)
    }
}
