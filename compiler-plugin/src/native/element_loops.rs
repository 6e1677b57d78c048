//! Reductions, scatters and maps whose regions compute with arrays, or branch. They go one element at a time.

use super::{
    indexing::{Placement, clamped},
    values::Parts,
};
use crate::ir::Result;
use codegen::{Builder, Direction, Element, ScalarOp::*, Type, Value};

/// Adds a region's ops for these arguments, and gives what it returns.
pub type Region<'a> = &'a mut dyn FnMut(&mut Builder, &[Value]) -> Result<Parts>;

pub fn map(builder: &mut Builder, inputs: &[Value], results: &[Type], region: Region) -> Result<Parts> {
    each_element(builder, results, |builder, offset| {
        let elements = elements_at(builder, inputs, offset);
        region(builder, &elements)
    })
}

pub fn reduce(
    builder: &mut Builder,
    inputs: &[Value],
    starts: &[Value],
    axes: &[usize],
    region: Region,
) -> Result<Parts> {
    let shape = builder[inputs[0]].shape.clone();
    let (folded, kept): (Vec<_>, Vec<_>) = (0..shape.len()).partition(|axis| axes.contains(axis));
    let (terms, lengths) =
        (folded.iter().map(|it| shape[*it]).product(), Vec::from_iter(kept.iter().map(|it| shape[*it])));
    let order = [kept, folded].concat();
    let rows = Vec::from_iter(inputs.iter().map(|input| builder.transpose(*input, &order)));
    let results = Vec::from_iter(starts.iter().map(|start| Type::new(builder[*start].element, &lengths)));
    each_element(builder, &results, |builder, row| {
        let first = builder.apply_with(Multiply, row, terms as f64);
        counted_loop(builder, terms, starts, |builder, term, accumulators| {
            let offset = builder.apply(Add, &[first, term]);
            let elements = elements_at(builder, &rows, offset);
            region(builder, &[accumulators, &elements].concat())
        })
    })
}

pub fn scatter(builder: &mut Builder, arrays: &[Value], placement: &Placement, region: Region) -> Result<Parts> {
    let shape = builder[placement.offsets].shape.clone();
    let mut offsets = builder.convert(placement.offsets, Element::I64);
    for (axis, stride) in placement.strides.iter().enumerate() {
        let position = builder.iota(Element::I64, &shape, axis);
        let step = builder.apply_with(Multiply, position, *stride as f64);
        offsets = builder.apply(Add, &[offsets, step]);
    }
    // An update that is outside rewrites the nearest element with what it has.
    counted_loop(builder, shape.iter().product(), arrays, |builder, number, arrays| {
        let [offset, is_inside] = [offsets, placement.is_inside].map(|it| element_at(builder, it, number));
        let (old, updates) = (elements_at(builder, arrays, offset), elements_at(builder, &placement.updates, number));
        let folded = region(builder, &[&old[..], &updates].concat())?;
        let new =
            Vec::from_iter(folded.iter().zip(old).map(|(new, old)| builder.apply(Select, &[is_inside, *new, old])));
        Ok(with_elements_at(builder, arrays, &new, offset))
    })
}

/// Arrays of these types, whose elements `compute` gives from their offset.
fn each_element(
    builder: &mut Builder,
    types: &[Type],
    mut compute: impl FnMut(&mut Builder, Value) -> Result<Parts>,
) -> Result<Parts> {
    let empty = Vec::from_iter(types.iter().map(|it| builder.undefined(it.clone())));
    counted_loop(builder, types[0].count(), &empty, |builder, offset, arrays| {
        let elements = compute(builder, offset)?;
        Ok(with_elements_at(builder, arrays, &elements, offset))
    })
}

/// `step` gets the trip, from 0, and the state.
fn counted_loop(
    builder: &mut Builder,
    trips: usize,
    starts: &[Value],
    mut step: impl FnMut(&mut Builder, Value, &[Value]) -> Result<Parts>,
) -> Result<Parts> {
    if trips == 0 {
        return Ok(starts.to_vec());
    }
    let starts = [&[builder.whole_number(Element::I64, 0)], starts].concat();
    let parameters = builder.begin(&Vec::from_iter(starts.iter().map(|start| builder[*start].clone())));
    let (trip, state) = (parameters[0], &parameters[1..]);
    let goes_on = builder.apply_with(Compare(Direction::Lt), trip, trips as f64);
    builder.exit_unless(goes_on);
    let next = [vec![builder.apply_with(Add, trip, 1.0)], step(builder, trip, state)?].concat();
    let body = builder.end_with_state(&next);
    Ok(builder.repeat(&starts, body).split_off(1))
}

fn elements_at(builder: &mut Builder, arrays: &[Value], offset: Value) -> Parts {
    arrays.iter().map(|array| element_at(builder, *array, offset)).collect()
}

fn element_at(builder: &mut Builder, array: Value, offset: Value) -> Value {
    let offset = inside(builder, array, offset);
    builder.take(array, offset, &[])
}

/// The verifier knows an offset's range only from the ops that clamp it.
fn inside(builder: &mut Builder, array: Value, offset: Value) -> Value {
    let last = builder[array].count() as i128 - 1;
    clamped(builder, offset, [0, last], Element::I64)
}

fn with_elements_at(builder: &mut Builder, arrays: &[Value], elements: &[Value], offset: Value) -> Parts {
    let replace = |(array, element): (&Value, &Value)| {
        let element = builder.reshape(*element, &vec![1; builder[*array].shape.len()]);
        let offset = inside(builder, *array, offset);
        builder.overwrite(*array, element, offset)
    };
    arrays.iter().zip(elements).map(replace).collect()
}
