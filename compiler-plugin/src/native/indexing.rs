//! Ops that move elements to places that are computed. Each place becomes an offset in elements.

use super::values::Parts;
use crate::{ir::Op, legalize};
use codegen::{Builder, Direction, Element, ScalarOp::*, Value, View, strides};
use manifest::Windows;

/// The type of the offsets into an array of this shape.
fn offset_type(shape: &[usize]) -> Element {
    if shape.iter().product::<usize>() < 1 << 31 { Element::I32 } else { Element::I64 }
}

/// An index of any type, brought into a range that `element` has.
pub fn clamped(builder: &mut Builder, mut index: Value, [least, greatest]: [i128; 2], element: Element) -> Value {
    let own = builder[index].element;
    for (op, bound) in [(Maximum, least.max(own.range().0)), (Minimum, greatest.min(own.range().1))] {
        let bound = builder.whole_number(own, bound);
        index = builder.apply(op, &[index, bound]);
    }
    builder.convert(index, element)
}

/// The offset of the element at `starts` along `axes`.
fn offset(builder: &mut Builder, starts: &[Value], axes: &[usize], shape: &[usize]) -> Value {
    let (element, apart) = (offset_type(shape), strides(shape));
    starts.iter().zip(axes).filter(|(_, axis)| shape[**axis] > 1).fold(
        builder.scalar(element, 0),
        |sum, (start, axis)| {
            let stride = builder.whole_number(element, apart[*axis].into());
            let term = builder.apply(Multiply, &[*start, stride]);
            builder.apply(Add, &[sum, term])
        },
    )
}

/// Where a window of `lengths` starts along each of `axes`, once it has been moved inside the array.
fn inside(builder: &mut Builder, starts: &[Value], axes: &[usize], lengths: &[usize], shape: &[usize]) -> Vec<Value> {
    let start = |(start, &axis): (&Value, &usize)| match shape[axis].saturating_sub(lengths[axis]) {
        0 => builder.scalar(offset_type(shape), 0),
        room => clamped(builder, *start, [0, room as i128], offset_type(shape)),
    };
    starts.iter().zip(axes).map(start).collect()
}

pub fn dynamic_slice(builder: &mut Builder, array: &[Value], starts: &[Value], lengths: &[usize]) -> Parts {
    let (shape, axes) = (builder[array[0]].shape.clone(), Vec::from_iter(0..lengths.len()));
    let starts = inside(builder, starts, &axes, lengths, &shape);
    if let Some(origin) = starts.iter().map(|start| Some(builder.integer(*start)? as i64)).collect::<Option<Vec<_>>>() {
        return array
            .iter()
            .map(|part| builder.view(*part, View { origin: origin.clone(), ..View::identity(axes.len()) }, lengths))
            .collect();
    }
    let start = offset(builder, &starts, &axes, &shape);
    let offsets = builder.spread(start, lengths);
    array.iter().map(|part| builder.take(*part, offsets, &strides(&shape))).collect()
}

pub fn dynamic_update_slice(builder: &mut Builder, array: &[Value], update: &[Value], starts: &[Value]) -> Parts {
    let [shape, lengths] = [array[0], update[0]].map(|it| builder[it].shape.clone());
    let axes = Vec::from_iter(0..shape.len());
    let starts = inside(builder, starts, &axes, &lengths, &shape);
    let start = offset(builder, &starts, &axes, &shape);
    array.iter().zip(update).map(|(array, update)| builder.overwrite(*array, *update, start)).collect()
}

/// How the slices of a gather, or the updates of a scatter, lie in the array.
struct Layout {
    /// Each entry of the index vectors.
    starts: Vec<Value>,
    /// The axes of the slices along which the windows are listed.
    listed: Vec<usize>,
    /// For each axis of the slices, the array's that it runs along.
    along: Vec<Option<usize>>,
    /// A window's, for each axis of the array.
    lengths: Vec<usize>,
}

impl Layout {
    fn of(builder: &mut Builder, windows: &Windows, indices: Value, array_rank: usize, slices: &[usize]) -> Self {
        let is_implicit = windows.vector_axis == builder[indices].shape.len();
        let entry = |entry| if is_implicit { indices } else { builder.pick(indices, windows.vector_axis, entry) };
        let starts = (0..windows.indexed_axes.len()).map(entry).collect();
        let listed = Vec::from_iter((0..slices.len()).filter(|axis| !windows.window_axes.contains(axis)));
        let (mut along, mut lengths) = (vec![None; slices.len()], vec![1; array_rank]);
        let spanned =
            (0..array_rank).filter(|it| !windows.collapsed_axes.contains(it) && !windows.array_batch_axes.contains(it));
        for (axis, &own) in spanned.zip(&windows.window_axes) {
            (along[own], lengths[axis]) = (Some(axis), slices[own]);
        }
        for (&axis, &of_indices) in windows.array_batch_axes.iter().zip(&windows.index_batch_axes) {
            along[listed[of_indices - usize::from(of_indices > windows.vector_axis)]] = Some(axis);
        }
        Self { starts, listed, along, lengths }
    }

    fn strides(&self, array: &[usize]) -> Vec<i64> {
        self.along.iter().map(|axis| axis.map_or(0, |axis| strides(array)[axis])).collect()
    }

    /// What there is one of for each window, or for all, in the shape of the slices.
    fn for_each_element(&self, builder: &mut Builder, value: Value, slices: &[usize]) -> Value {
        builder.broadcast(value, slices, &self.listed[..builder[value].shape.len()])
    }
}

pub fn gather(builder: &mut Builder, op: Op, array: &[Value], indices: Value, slices: &[usize]) -> Parts {
    let (windows, shape) = (legalize::windows_of(op), builder[array[0]].shape.clone());
    let layout = Layout::of(builder, &windows, indices, shape.len(), slices);
    let starts = inside(builder, &layout.starts, &windows.indexed_axes, &layout.lengths, &shape);
    let offsets = offset(builder, &starts, &windows.indexed_axes, &shape);
    let offsets = layout.for_each_element(builder, offsets, slices);
    array.iter().map(|part| builder.take(*part, offsets, &layout.strides(&shape))).collect()
}

/// Where a scatter's updates go, in the order in which they are applied. It has the fields of a [`codegen::Update`].
pub struct Placement {
    pub updates: Parts,
    pub offsets: Value,
    pub is_inside: Value,
    pub strides: Vec<i64>,
    pub is_disjoint: bool,
}

/// `None` if no update can reach an element of an array of this `shape`.
pub fn place_updates(
    builder: &mut Builder,
    op: Op,
    shape: &[usize],
    indices: Value,
    updates: &[Value],
) -> Option<Placement> {
    let (windows, slices) = (legalize::windows_of(op), builder[updates[0]].shape.clone());
    if shape.contains(&0) || slices.contains(&0) {
        return None;
    }
    let (layout, element) = (Layout::of(builder, &windows, indices, shape.len(), &slices), offset_type(shape));
    let (least, greatest) = element.range();
    let starts = Vec::from_iter(layout.starts.iter().map(|start| clamped(builder, *start, [least, greatest], element)));
    let mut is_inside = builder.scalar(Element::Bool, 1);
    for (&start, &axis) in starts.iter().zip(&windows.indexed_axes) {
        let (mut position, mut limit) = (start, shape[axis] - layout.lengths[axis]);
        let own = layout.along.iter().position(|it| *it == Some(axis));
        if let Some(own) = own.filter(|_| layout.lengths[axis] > 1 && !op.flag(legalize::DROPS_WHOLE_WINDOWS)) {
            let terms = [layout.for_each_element(builder, start, &slices), builder.iota(element, &slices, own)];
            (position, limit) = (builder.apply(Add, &terms), shape[axis] - 1);
        }
        // As an unsigned number, a negative one is too large.
        let unsigned = builder.bitcast(position, Element::Unsigned(element.bits() as u8));
        let mut fits = builder.apply_with(Compare(Direction::Le), unsigned, limit as f64);
        if position == start {
            fits = layout.for_each_element(builder, fits, &slices);
        }
        is_inside = builder.apply(And, &[is_inside, fits]);
    }
    let offsets = offset(builder, &starts, &windows.indexed_axes, shape);
    let places = [layout.for_each_element(builder, offsets, &slices), builder.spread(is_inside, &slices)];

    // Windows that overlap must be applied one after the other.
    let is_shifted = |own: &usize| layout.along[*own].is_some_and(|axis| windows.indexed_axes.contains(&axis));
    let (last, first): (Vec<_>, Vec<_>) = (0..slices.len()).partition(is_shifted);
    let (order, apart) = ([first, last].concat(), layout.strides(shape));
    let updates = Vec::from_iter(updates.iter().map(|update| builder.transpose(*update, &order)));
    let [offsets, is_inside] = places.map(|it| builder.transpose(it, &order));
    let strides = order.iter().map(|it| apart[*it]).collect();
    let is_disjoint = order.iter().find(|own| slices[**own] > 1).is_some_and(|own| layout.along[*own].is_some());
    Some(Placement { updates, offsets, is_inside, strides, is_disjoint })
}
