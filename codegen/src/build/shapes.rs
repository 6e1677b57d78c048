//! Ops that only move elements.

use super::scopes::Builder;
use crate::{
    element::Element,
    graph::{LONGEST_AXIS_OF_LANES, Op, Type, Value},
    view::{View, dot, strides},
};
use std::ops::Range;

/// A reader of a concatenation evaluates every piece for each element. More pieces are written in turn instead.
const MOST_PIECES_FUSED: usize = 4;

impl Builder {
    pub fn iota(&mut self, element: Element, shape: &[usize], axis: usize) -> Value {
        if shape[axis] == 1 {
            let zero = self.number(element, 0.0);
            return self.spread(zero, shape);
        }
        let counter = if element.is_float() { Element::I64 } else { element };
        let counter = if element.is_float() && shape[axis] <= i32::MAX as usize { Element::I32 } else { counter };
        let line = self.pure(Op::Iota, &[], Type::new(counter, &[shape[axis]]));
        let line = self.convert(line, element);
        self.broadcast(line, shape, &[axis])
    }

    pub fn view(&mut self, operand: Value, mut view: View, shape: &[usize]) -> Value {
        let (from, result) = (self[operand].shape.clone(), Type::new(self[operand].element, shape));
        if result.count() == 0 {
            return self.undefined(result);
        }
        for (step, length) in view.steps.iter_mut().zip(shape) {
            step.iter_mut().zip(&*from).filter(|(_, far)| *length == 1 || **far == 1).for_each(|(step, _)| *step = 0);
        }
        let start = view.start_of_run(&from, shape);
        if *from == *shape && start == Some(0) {
            return operand;
        }
        if let Some(node) = self.definition(operand).cloned() {
            match node.op {
                Op::View(inner) => return self.view(node.operands[0], view.through(&inner), shape),
                Op::Reshape if start == Some(0) && result.count() == self[operand].count() => {
                    return self.reshape(node.operands[0], shape);
                }
                Op::Constant(index) if result.count() == 1 => {
                    let (data, bytes) = (self.constants[index].clone(), result.bytes());
                    return self
                        .constant(result, &data[dot(&view.origin, &strides(&from)) as usize * bytes..][..bytes]);
                }
                Op::Concatenate(axis) => {
                    let ((low, high), mut first) = (view.reach(axis, shape), 0);
                    for piece in node.operands {
                        let end = first + self[piece].shape[axis] as i64;
                        if first <= low && high < end {
                            view.origin[axis] -= first;
                            return self.view(piece, view, shape);
                        }
                        first = end;
                    }
                }
                _ => {}
            }
        }
        self.pure(Op::View(view), &[operand], result)
    }

    /// The operand's axes become `axes` of `shape`.
    pub fn broadcast(&mut self, operand: Value, shape: &[usize], axes: &[usize]) -> Value {
        self.view(operand, View::along(axes.iter().copied().map(Some), shape.len()), shape)
    }

    /// A scalar in this shape. Anything else has it already.
    pub fn spread(&mut self, value: Value, shape: &[usize]) -> Value {
        if self[value].shape.is_empty() && !shape.is_empty() { self.broadcast(value, shape, &[]) } else { value }
    }

    pub fn transpose(&mut self, operand: Value, order: &[usize]) -> Value {
        let shape = Vec::from_iter(order.iter().map(|axis| self[operand].shape[*axis]));
        let axes = (0..order.len()).map(|axis| order.iter().position(|it| *it == axis));
        self.view(operand, View::along(axes, order.len()), &shape)
    }

    pub fn slice(&mut self, operand: Value, axis: usize, range: Range<usize>) -> Value {
        let mut shape = self[operand].shape.to_vec();
        let mut view = View::identity(shape.len());
        (view.origin[axis], shape[axis]) = (range.start as i64, range.len());
        self.view(operand, view, &shape)
    }

    /// One position along an axis, without that axis.
    pub fn pick(&mut self, operand: Value, axis: usize, position: usize) -> Value {
        let row = self.slice(operand, axis, position..position + 1);
        let mut shape = self[row].shape.to_vec();
        shape.remove(axis);
        self.reshape(row, &shape)
    }

    pub fn reshape(&mut self, operand: Value, shape: &[usize]) -> Value {
        let (from, result) = (self[operand].shape.clone(), Type::new(self[operand].element, shape));
        if result.count() == 0 {
            return self.undefined(result);
        }
        let view = View::of_reshape(&from, shape);
        let only_splits = (0..from.len()).all(|axis| view.reach(axis, shape).1 < from[axis] as i64);
        match self.definition(operand).cloned() {
            Some(node) if matches!(node.op, Op::View(_) | Op::Reshape) && self.renames(&node) => {
                self.reshape(node.operands[0], shape)
            }
            _ if only_splits || self[self.source(operand)].count() == 1 => self.view(operand, view, shape),
            _ => self.pure(Op::Reshape, &[operand], result),
        }
    }

    /// What `value` joins axes of.
    pub fn reshaped(&self, value: Value) -> Option<Value> {
        self.definition(value).filter(|node| node.op == Op::Reshape).map(|node| node.operands[0])
    }

    pub fn reinterpret(&mut self, operand: Value, result: Type) -> Value {
        self.pure(Op::Reinterpret, &[operand], result)
    }

    pub fn concatenate(&mut self, pieces: &[Value], axis: usize) -> Value {
        let mut shape = self[pieces[0]].shape.to_vec();
        shape[axis] = pieces.iter().map(|piece| self[*piece].shape[axis]).sum();
        let result = Type::new(self[pieces[0]].element, &shape);
        let pieces = Vec::from_iter(pieces.iter().copied().filter(|piece| self[*piece].count() > 0));
        let is_in_lanes = shape[axis..].iter().product::<usize>() <= LONGEST_AXIS_OF_LANES || result.fits_registers();
        if let Some((source, view)) = self.common_view(&pieces, axis) {
            return self.view(source, view, &shape);
        }
        match pieces[..] {
            [only] => only,
            _ if pieces.len() <= MOST_PIECES_FUSED || is_in_lanes => self.pure(Op::Concatenate(axis), &pieces, result),
            _ => {
                let (apart, mut first, mut whole) = (strides(&shape), 0, self.undefined(result));
                for piece in pieces {
                    let offset = self.whole_number(Element::I64, (first * apart[axis]).into());
                    whole = self.overwrite(whole, piece, offset);
                    first += self[piece].shape[axis] as i64;
                }
                whole
            }
        }
    }

    /// The view that single layers are, if they are evenly spaced in one tensor, as a complex one's parts are.
    fn common_view(&self, pieces: &[Value], axis: usize) -> Option<(Value, View)> {
        let view_of = |piece: &Value| {
            let node = self.definition(*piece).filter(|_| self[*piece].shape[axis] == 1)?;
            if let Op::View(view) = &node.op { Some((node.operands[0], view)) } else { None }
        };
        let views = pieces.iter().map(view_of).collect::<Option<Vec<_>>>()?;
        let (&(source, first), second) = (views.first()?, views.get(1)?.1);
        let step = Vec::from_iter(second.origin.iter().zip(&first.origin).map(|(to, from)| to - from));
        let continues = |(number, (other, view)): (i64, &(Value, &View))| {
            let expected = first.origin.iter().zip(&step).map(|(origin, step)| origin + number * step);
            *other == source && view.steps == first.steps && expected.eq(view.origin.iter().copied())
        };
        let mut whole = (0..).zip(&views).all(continues).then(|| first.clone())?;
        whole.steps[axis] = step;
        Some((source, whole))
    }

    /// Puts `gap` elements after each along an axis.
    pub fn spread_out(&mut self, value: Value, fill: Value, axis: usize, gap: usize) -> Value {
        let mut shape = self[value].shape.to_vec();
        let rows = self.reshape(value, &[&shape[..=axis], &[1], &shape[axis + 1..]].concat());
        let gaps = self.broadcast(fill, &[&shape[..=axis], &[gap], &shape[axis + 1..]].concat(), &[]);
        let spaced = self.concatenate(&[rows, gaps], axis + 1);
        shape[axis] *= 1 + gap;
        self.reshape(spaced, &shape)
    }

    /// Adds `low` and `high` elements at the ends of each axis, or takes as many away if they are negative.
    pub fn pad(&mut self, mut value: Value, fill: Value, edges: &[[i64; 2]]) -> Value {
        for (axis, &[low, high]) in edges.iter().enumerate().filter(|(_, edges)| **edges != [0, 0]) {
            let mut shape = self[value].shape.to_vec();
            let (length, mut border) = (shape[axis] as i64, |width: i64| {
                shape[axis] = width.max(0) as usize;
                self.broadcast(fill, &shape, &[])
            });
            let pieces = [border(low), value, border(high)];
            let (wide, first) = (self.concatenate(&pieces, axis), (-low).max(0) as usize);
            value = self.slice(wide, axis, first..first + (low + length + high) as usize);
        }
        value
    }

    /// `offsets` has the result's shape, and keeps every element inside the array.
    pub fn take(&mut self, array: Value, offsets: Value, apart: &[i64]) -> Value {
        let result = Type { element: self[array].element, shape: self[offsets].shape.clone() };
        let apart = Vec::from_iter(apart.iter().zip(&*result.shape).map(|(it, length)| it * i64::from(*length > 1)));
        match (self[array].count(), self[self.source(array)].count()) {
            (0, _) => {
                let zero = self.scalar(result.element, 0);
                self.spread(zero, &result.shape)
            }
            (_, 1) => self.view(array, View::along(self[array].shape.iter().map(|_| None), apart.len()), &result.shape),
            _ => self.pure(Op::Take(apart), &[array, offsets], result),
        }
    }
}
