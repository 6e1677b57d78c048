//! Discrete Fourier transforms of any length and rank, an axis at a time.

// Each paragraph imports only from those above it.
mod lanes;

mod transform;

mod columns;
mod row_groups;

mod long;

mod rows;

use crate::{
    scratch::Scratch,
    tensor::{Operand, Output},
};
use bytemuck::Pod;
use manifest::ElementType;
use num_complex::Complex;
use rustfft::{FftDirection, FftNum};
use transform::{DOUBLE, SINGLE, Transform};
use workers::Workers;

const BYTES_IN_CACHE: usize = 256 << 10;

/// `rows` is their number in the whole call, of which this may be a share.
pub fn transform(inverse: bool, rows: usize, operand: &Operand, result: &mut Output, workers: Workers) {
    if operand.bytes.is_empty() {
        return result.bytes.fill(0);
    }
    let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
    match operand.element {
        ElementType::F32 | ElementType::Complex64 => {
            Transform::<f32, 16> { planners: &SINGLE, direction, rows, workers }.run(operand, result)
        }
        _ => Transform::<f64, 8> { planners: &DOUBLE, direction, rows, workers }.run(operand, result),
    }
}

impl<T: FftNum + Pod, const N: usize> Transform<'_, T, N> {
    /// One worker takes a few items through all their axes, while those are in its cache.
    fn run(&self, operand: &Operand, result: &mut Output) {
        let items = result.shape[0];
        let [each_given, each_wanted] = [operand.bytes.len(), result.bytes.len()].map(|bytes| bytes / items.max(1));
        if self.workers.count() > 1 || result.shape.len() == 2 || each_wanted == 0 {
            return self.all_axes(operand, result);
        }
        let at_once = BYTES_IN_CACHE.div_ceil(each_wanted);
        for (given, bytes) in
            operand.bytes.chunks(at_once * each_given).zip(result.bytes.chunks_mut(at_once * each_wanted))
        {
            let [of_given, of_wanted] =
                [operand.shape, result.shape].map(|it| [&[given.len() / each_given], &it[1..]].concat());
            let some = Operand { bytes: given, shape: &of_given, element: operand.element };
            self.all_axes(&some, &mut Output { bytes, shape: &of_wanted, element: result.element });
        }
    }

    fn all_axes(&self, operand: &Operand, result: &mut Output) {
        let is_real = |element: ElementType| element.bytes() == size_of::<T>();
        let (shape, last) = (result.shape, result.shape.len() - 1);
        let share = T::one() / T::from_usize(shape[1..].iter().product()).expect("a float takes any count");
        if is_real(operand.element) {
            self.real_rows(operand.values(), result.values(), operand.shape[last]);
            self.outer_axes(None, result.values(), shape);
        } else if is_real(result.element) && last == 1 {
            self.rows_to_real(operand.values(), result.values(), shape[last], share);
        } else if is_real(result.element) {
            let mut halves = Scratch::new(operand.values::<Complex<T>>().len());
            self.outer_axes(Some(operand.values()), &mut halves, operand.shape);
            self.rows_to_real(&halves, result.values(), shape[last], share);
        } else {
            let factor = if self.is_inverse() { share } else { T::one() };
            self.complex_rows(operand.values(), result.values(), shape[last], factor);
            self.outer_axes(None, result.values(), shape);
        }
    }

    /// Those between the batch and the last. Without a `source`, it is the data itself.
    fn outer_axes(&self, mut source: Option<&[Complex<T>]>, data: &mut [Complex<T>], shape: &[usize]) {
        for axis in 1..shape.len() - 1 {
            self.columns(source.take(), data, shape[axis], shape[axis + 1..].iter().product());
        }
    }
}
