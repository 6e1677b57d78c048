//! One matrix problem of a batch: reads its operands, and writes its results.

use super::{
    blocked::strips,
    field::{Double, Field, with_field},
};
use crate::{
    scratch::Scratch,
    tensor::{Operand, Output},
};
use bytemuck::Pod;
use faer::{Mat, MatMut, MatRef, reborrow::ReborrowMut};
use manifest::ElementType;
use num_complex::Complex64;
use workers::{BYTES_COPIED_IN_A_CYCLE, Workers};

/// To move one entry.
const CYCLES: u64 = 4;
/// A transpose reads so many lines side by side.
const LINES_AT_ONCE: usize = 8;
const ROWS_TRANSPOSED_AT_ONCE: usize = 64;

/// `a` with entries near 1, whose squares neither overflow nor vanish, and the power of two that restores
/// it. `None` if an entry is not finite, on which the iterations would not converge.
pub fn normalized<T: Double>(a: Mat<T>) -> Option<(Mat<T>, f64)> {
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

/// Room for a matrix whose columns are adjacent, which the problems of a batch use in turn.
pub struct Columns<T>(Scratch<T>);

impl<T: Field> Columns<T> {
    pub fn new() -> Self {
        Self(Scratch::new(0))
    }

    /// With any entries.
    pub fn matrix(&mut self, (rows, columns): (usize, usize)) -> MatMut<'_, T> {
        // Columns that are a power of two apart would evict each other.
        let apart = if rows.is_multiple_of(64) { rows + 16 } else { rows };
        if self.0.len() < apart * columns {
            self.0 = Scratch::new(apart * columns);
        }
        MatMut::from_column_major_slice_with_stride_mut(&mut self.0[..apart * columns], rows, columns, apart)
    }

    pub fn copy(&mut self, workers: Workers, given: MatRef<T>) -> MatMut<'_, T> {
        let mut matrix = self.matrix(given.shape());
        transpose(workers, given.transpose(), matrix.rb_mut());
        matrix
    }
}

/// Between matrices whose columns are adjacent.
pub fn transpose<T: Field>(workers: Workers, from: MatRef<T>, to: MatMut<T>) {
    let cycles = CYCLES * (to.nrows() * to.ncols()) as u64;
    workers.for_each(&mut strips(to.transpose_mut(), ROWS_TRANSPOSED_AT_ONCE), cycles, |(first, strip)| {
        let mut rows = strip.rb_mut().transpose_mut();
        for start in (0..rows.nrows()).step_by(LINES_AT_ONCE) {
            let last = rows.nrows() - 1;
            let lines: [&[T]; LINES_AT_ONCE] = std::array::from_fn(|it| column_of(from, *first + last.min(start + it)));
            for column in 0..rows.ncols() {
                let stretch = &mut column_of_mut(rows.rb_mut(), column)[start..];
                stretch.iter_mut().zip(lines).for_each(|(entry, line)| *entry = line[column]);
            }
        }
    });
}

/// Of a matrix whose columns are adjacent.
#[inline(always)]
pub fn column_of<T>(matrix: MatRef<'_, T>, column: usize) -> &[T] {
    matrix.col(column).try_as_col_major().expect("its rows are adjacent").as_slice()
}

#[inline(always)]
pub fn column_of_mut<T>(matrix: MatMut<'_, T>, column: usize) -> &mut [T] {
    matrix.col_mut(column).try_as_col_major_mut().expect("its rows are adjacent").as_slice_mut()
}

impl<'o> Problem<'_, 'o, '_> {
    /// Of an operand whose elements are `T`, row by row.
    pub fn entries<T: Pod>(&self, operand: usize) -> &'o [T] {
        let (rows, columns) = size(self.operands[operand].shape);
        &self.operands[operand].values()[self.index * rows * columns..][..rows * columns]
    }

    /// An operand whose elements are `T`.
    pub fn given<T: Pod>(&self, operand: usize) -> MatRef<'o, T> {
        let (rows, columns) = size(self.operands[operand].shape);
        MatRef::from_row_major_slice(self.entries(operand), rows, columns)
    }

    /// An operand of any type, converted.
    pub fn matrix<T: Field>(&self, operand: usize) -> Mat<T> {
        with_field!(self.operands[operand].element, Own => {
            let given = self.given::<Own>(operand);
            Mat::from_fn(given.nrows(), given.ncols(), |row, column| T::of(given[(row, column)].complex()))
        })
    }

    /// The first result, as a copy of an operand whose elements are `T`.
    pub fn working_copy<T: Field>(&mut self, operand: usize) -> MatMut<'_, T> {
        let (given, (rows, columns)) = (self.entries::<T>(operand), self.result_size(0));
        let entries = &mut self.results[0].values()[self.index * given.len()..][..given.len()];
        let cycles = (size_of_val(given) / BYTES_COPIED_IN_A_CYCLE) as u64;
        self.workers.share_rows(entries, 1, cycles, |first, run| run.copy_from_slice(&given[first..][..run.len()]));
        MatMut::from_row_major_slice_mut(entries, rows, columns)
    }

    /// The Hermitian matrix that has the operand's lower or upper triangle.
    pub fn hermitian<T: Double>(&self, operand: usize, lower: bool) -> Mat<T> {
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
    pub fn write_with(&mut self, result: usize, entry: &impl Fn(usize, usize) -> Complex64) {
        match self.results[result].element {
            ElementType::I32 => self.write_as(result, |row, column| entry(row, column).re as i32),
            ElementType::I64 => self.write_as(result, |row, column| entry(row, column).re as i64),
            element => with_field!(element, T => self.write_as(result, |row, column| T::of(entry(row, column)))),
        }
    }

    fn write_as<T: Pod>(&mut self, result: usize, entry: impl Fn(usize, usize) -> T) {
        let (rows, columns) = self.result_size(result);
        let entries = &mut self.results[result].values()[self.index * rows * columns..][..rows * columns];
        for (row, line) in entries.chunks_mut(columns.max(1)).enumerate() {
            line.iter_mut().enumerate().for_each(|(column, it)| *it = entry(row, column));
        }
    }

    /// The first result, whose elements are `T`, from a matrix whose columns are adjacent.
    pub fn write_columns<T: Field>(&mut self, matrix: MatRef<T>) {
        let (rows, columns) = matrix.shape();
        let entries = &mut self.results[0].values()[self.index * rows * columns..][..rows * columns];
        transpose(self.workers, matrix, MatMut::from_column_major_slice_mut(entries, columns, rows));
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
