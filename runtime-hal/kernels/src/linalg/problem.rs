//! One matrix problem of a batch: reads its operands in double precision, and writes its results.

use crate::{
    number::Number,
    tensor::{Operand, Output},
};
use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use faer::{Mat, MatMut, MatRef, traits::ComplexField};
use manifest::ElementType;
use num_complex::{Complex32, Complex64, ComplexFloat};
use std::ops::{AddAssign, DivAssign, MulAssign, SubAssign};
use workers::Workers;

/// To convert one entry.
const CYCLES: u64 = 4;
/// Rows and columns are copied so many at a time, since one side of the copy is transposed.
const LINES_AT_ONCE: usize = 16;

/// `f64` or `Complex64`.
pub trait Field:
    ComplexField<Real = f64> + ComplexFloat<Real = f64> + From<f64> + AddAssign + SubAssign + MulAssign + DivAssign + Pod
{
    const IS_COMPLEX: bool;

    /// A real field drops the imaginary part.
    fn of(z: Complex64) -> Self;

    fn real(x: f64) -> Self {
        x.into()
    }

    fn complex(self) -> Complex64 {
        Complex64::new(self.re(), self.im())
    }

    /// Does not square the divisor, which could overflow.
    fn over(self, divisor: Self) -> Self {
        let size = divisor.l1_norm();
        let shrunk = |value: Self| Self::of(value.complex() / size);
        if Self::IS_COMPLEX { shrunk(self) / shrunk(divisor) } else { self / divisor }
    }
}

impl Field for f64 {
    const IS_COMPLEX: bool = false;

    fn of(z: Complex64) -> Self {
        z.re
    }
}

impl Field for Complex64 {
    const IS_COMPLEX: bool = true;

    fn of(z: Complex64) -> Self {
        z
    }
}

/// `a` with entries near 1, whose squares neither overflow nor vanish, and the power of two that restores
/// it. `None` if an entry is not finite, on which the iterations would not converge.
pub fn normalized<T: Field>(a: Mat<T>) -> Option<(Mat<T>, f64)> {
    let exponent = libm::frexp(a.is_all_finite().then(|| a.norm_max())?).1.clamp(-1000, 1000);
    let shrink = T::real(libm::ldexp(1.0, -exponent));
    Some((Mat::from_fn(a.nrows(), a.ncols(), |row, column| a[(row, column)] * shrink), libm::ldexp(1.0, exponent)))
}

pub struct Problem<'a, 'o, 'r> {
    pub operands: &'a [Operand<'o>],
    pub results: &'a mut [Output<'r>],
    pub index: usize,
    pub workers: Workers<'a>,
}

/// A tensor's shape less its batch axis, with a vector as a column.
fn size(shape: &[usize]) -> (usize, usize) {
    (shape.get(1).copied().unwrap_or(1), shape.get(2).copied().unwrap_or(1))
}

/// A matrix whose memory is first touched by those who fill it.
pub struct Columns<T> {
    entries: Vec<T>,
    rows: usize,
    columns: usize,
    apart: usize,
}

/// One matrix of an operand.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    element: ElementType,
    bytes: &'a [u8],
    rows: usize,
    columns: usize,
}

impl Given<'_> {
    #[inline(always)]
    pub fn at<T: Field>(self, row: usize, column: usize) -> T {
        let bytes = |size: usize| &self.bytes[(row * self.columns + column) * size..][..size];
        match self.element {
            ElementType::F32 => pod_read_unaligned::<f32>(bytes(size_of::<f32>())).widen().into(),
            ElementType::F64 => pod_read_unaligned::<f64>(bytes(size_of::<f64>())).into(),
            ElementType::Complex64 => T::of(pod_read_unaligned::<Complex32>(bytes(size_of::<Complex32>())).widen()),
            _ => T::of(pod_read_unaligned(bytes(size_of::<Complex64>()))),
        }
    }

    pub fn to_columns<T: Field>(self, workers: Workers) -> Columns<T> {
        let Self { rows, columns, .. } = self;
        // Columns that are a power of two apart would evict each other.
        let apart = if rows.is_multiple_of(64) { rows + 8 } else { rows };
        let mut entries = bytemuck::zeroed_vec(apart * columns);
        let (lines, offset) = ([apart, rows], move |row: usize, column: usize| row * columns + column);
        match self.element {
            _ if self.bytes.is_empty() => {}
            ElementType::F32 => {
                let singles = cast_slice::<u8, f32>(self.bytes);
                fill_lines(workers, &mut entries, lines, |column, row| T::real(singles[offset(row, column)].into()))
            }
            ElementType::F64 => {
                let doubles = cast_slice::<u8, f64>(self.bytes);
                fill_lines(workers, &mut entries, lines, |column, row| T::real(doubles[offset(row, column)]))
            }
            _ => fill_lines(workers, &mut entries, lines, |column, row| self.at(row, column)),
        }
        Columns { entries, rows, columns, apart }
    }
}

impl<T> Columns<T> {
    pub fn view(&mut self) -> MatMut<'_, T> {
        MatMut::from_column_major_slice_with_stride_mut(&mut self.entries, self.rows, self.columns, self.apart)
    }
}

/// Sets the first `length` entries of each line. `entry` gets the line's number, and the position in it.
fn fill_lines<T: Send>(
    workers: Workers,
    lines: &mut [T],
    [apart, length]: [usize; 2],
    entry: impl Fn(usize, usize) -> T + Sync,
) {
    let cycles = CYCLES * lines.len() as u64;
    workers.share_rows(lines, apart, cycles, |first, run| {
        for (first, lines) in (first..).step_by(LINES_AT_ONCE).zip(run.chunks_mut(LINES_AT_ONCE * apart)) {
            for start in (0..length).step_by(LINES_AT_ONCE) {
                for (number, line) in (first..).zip(lines.chunks_mut(apart)) {
                    let stretch = &mut line[start..length.min(start + LINES_AT_ONCE)];
                    (start..).zip(stretch).for_each(|(at, it)| *it = entry(number, at));
                }
            }
        }
    });
}

impl<'o> Problem<'_, 'o, '_> {
    pub fn matrix<T: Field>(&self, operand: usize) -> Mat<T> {
        let given = self.given(operand);
        Mat::from_fn(given.rows, given.columns, |row, column| given.at(row, column))
    }

    pub fn given(&self, operand: usize) -> Given<'o> {
        let Operand { element, shape, bytes } = self.operands[operand];
        let (rows, columns) = size(shape);
        let length = rows * columns * element.bytes();
        Given { element, bytes: &bytes[self.index * length..][..length], rows, columns }
    }

    pub fn vector<T: Field>(&self, operand: usize) -> Vec<T> {
        self.matrix(operand).col(0).iter().copied().collect()
    }

    /// The Hermitian matrix that has the operand's lower or upper triangle.
    pub fn hermitian<T: Field>(&self, operand: usize, lower: bool) -> Mat<T> {
        let given = self.matrix::<T>(operand);
        Mat::from_fn(given.nrows(), given.ncols(), |row, column| match (row == column, (row > column) == lower) {
            (true, _) => given[(row, row)].re().into(),
            (false, true) => given[(row, column)],
            (false, false) => given[(column, row)].conj(),
        })
    }

    pub fn result_size(&self, result: usize) -> (usize, usize) {
        size(self.results[result].shape)
    }

    /// A real result takes the real parts.
    pub fn write_with(&mut self, result: usize, entry: &(impl Fn(usize, usize) -> Complex64 + Sync)) {
        match self.results[result].element {
            ElementType::I32 => self.write_as(result, |row, column| entry(row, column).re as i32),
            ElementType::I64 => self.write_as(result, |row, column| entry(row, column).re as i64),
            ElementType::F32 => self.write_as(result, |row, column| entry(row, column).re as f32),
            ElementType::F64 => self.write_as(result, |row, column| entry(row, column).re),
            ElementType::Complex64 => self.write_as(result, |row, column| Complex32::narrow(entry(row, column))),
            _ => self.write_as(result, entry),
        }
    }

    fn write_as<T: Pod + Send>(&mut self, result: usize, entry: impl Fn(usize, usize) -> T + Sync) {
        let (rows, columns) = self.result_size(result);
        let entries = &mut self.results[result].values()[self.index * rows * columns..][..rows * columns];
        fill_lines(self.workers, entries, [columns; 2], entry);
    }

    pub fn write<T: Field>(&mut self, result: usize, matrix: MatRef<T>) {
        self.write_with(result, &|row, column| matrix[(row, column)].complex());
    }

    pub fn write_vector<T: Field>(&mut self, result: usize, vector: &[T]) {
        self.write_with(result, &|row, _| vector[row].complex());
    }

    /// LAPACK counts from 1.
    pub fn write_positions(&mut self, result: usize, positions: &[usize]) {
        self.write_with(result, &|row, _| (positions[row] as f64 + 1.0).into());
    }

    /// Sets `info`, the last result, to say that step `step` failed. JAX then gives NaN, except for LU.
    pub fn fail_at(&mut self, step: usize) {
        self.write_positions(self.results.len() - 1, &[step]);
    }
}
