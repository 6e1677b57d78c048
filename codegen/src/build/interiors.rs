//! A stencil that updates its own interior. In place, it would store the new interior and then copy that back.

use super::scopes::Builder;
use crate::{
    graph::{Fold, Op, Update, Value},
    view::strides,
};
use rustc_hash::FxHashSet;
use std::ops::Range;

const FEWEST_ELEMENTS: usize = 4096;
/// Of the array. Below that, copying the border costs more than copying the interior.
const LEAST_SHARE: f64 = 0.7;
/// Bounds the search for a read of the array.
const MOST_NODES: usize = 100;

impl Builder {
    /// The updated array as a new one, of the old border and the new interior. `None` for any other update.
    pub(super) fn with_new_interior(&mut self, update: Update) -> Option<Value> {
        let (&[array], &[given]) = (update.arrays, update.updates) else { return None };
        let (count, shape) = (self[given].count(), self[array].shape.clone());
        let is_large = count >= FEWEST_ELEMENTS && count as f64 >= LEAST_SHARE * self[array].count() as f64;
        (is_large && self.integer(update.is_inside) == Some(1) && self[given].shape.len() == shape.len())
            .then_some(())?;
        let op = match update.fold {
            None => None,
            Some(Fold::Plain(ops)) if self[array].element.is_float() => Some(ops[0]),
            Some(_) => return None,
        };
        let (start, apart) = (usize::try_from(self.integer(update.offsets)?).ok()?, strides(&shape));
        let own_axis = |stride: &i64| update.strides.iter().position(|it| it == stride && *it > 0);
        let order = apart.iter().map(own_axis).collect::<Option<Vec<_>>>()?;
        let span = |axis: usize| {
            let first = start / apart[axis] as usize % shape[axis];
            first..first + self[given].shape[order[axis]]
        };
        let spans = Vec::from_iter((0..shape.len()).map(span));
        let fits = start < self[array].count() && spans.iter().zip(&*shape).all(|(span, length)| span.end <= *length);
        (fits && self.reads_neighbours(given, array)).then_some(())?;

        let mut new = self.transpose(given, &order);
        if let Some(op) = op {
            let old = self.block_of(array, &spans);
            new = self.apply(op, &[old, new]);
        }
        for axis in (0..shape.len()).rev() {
            let rows = self.block_of(array, &spans[..axis]);
            let [before, after] =
                [0..spans[axis].start, spans[axis].end..shape[axis]].map(|it| self.slice(rows, axis, it));
            new = self.concatenate(&[before, new, after], axis);
        }
        // It is stored, as the array was, so that its readers do not each choose among the pieces.
        Some(self.barrier(new))
    }

    /// The first axes are cut to these spans.
    fn block_of(&mut self, array: Value, spans: &[Range<usize>]) -> Value {
        spans.iter().enumerate().fold(array, |rest, (axis, span)| self.slice(rest, axis, span.clone()))
    }

    /// Whether `value` is computed, element by element, from two or more different views of `array`.
    fn reads_neighbours(&self, value: Value, array: Value) -> bool {
        let (mut pending, mut seen, mut views) = (vec![value], FxHashSet::default(), 0);
        while let Some(value) = pending.pop().filter(|_| seen.len() < MOST_NODES) {
            match self.definition(value).filter(|_| value != array && seen.insert(value)) {
                Some(node) if matches!(node.op, Op::View(_)) && node.operands[0] == array => views += 1,
                Some(node) if matches!(node.op, Op::View(_) | Op::Elementwise(_)) => pending.extend(&node.operands),
                _ => {}
            }
        }
        views > 1
    }
}
