//! Matrix products in tiles, which workers share. The tiles depend on the shapes alone.

use super::field::Field;
use faer::{
    Accum, Conj, MatMut, MatRef, Par,
    linalg::matmul::{
        matmul_with_conj,
        triangular::{self, BlockStructure::*},
    },
    reborrow::ReborrowMut,
};
use workers::Workers;

/// The rows and the columns of a tile.
const SIDE: usize = 128;
const MULTIPLICATIONS_IN_A_CYCLE: usize = 8;

/// A matrix, or its conjugate.
pub type Factor<'a, T> = (MatRef<'a, T>, Conj);

pub fn cycles_for(multiplications: usize) -> u64 {
    (multiplications / MULTIPLICATIONS_IN_A_CYCLE) as u64
}

/// Where a recursion divides more than 16 rows, so that the tiles and the blocks of the first part are whole.
pub fn half_of(rows: usize) -> usize {
    (rows / 2).next_multiple_of([SIDE, 32].into_iter().find(|unit| *unit < rows).unwrap_or(16))
}

/// Each with the number of its first column.
pub fn strips<T>(mut rest: MatMut<'_, T>, width: usize) -> Vec<(usize, MatMut<'_, T>)> {
    let (mut strips, columns) = (Vec::new(), rest.ncols());
    for first in (0..columns).step_by(width) {
        let strip;
        (strip, rest) = rest.split_at_col_mut(width.min(columns - first));
        strips.push((first, strip));
    }
    strips
}

/// Each with the numbers of its first row and column.
fn tiles<T>(matrix: MatMut<'_, T>) -> Vec<(usize, usize, MatMut<'_, T>)> {
    let mut tiles = Vec::new();
    for (row, strip) in strips(matrix.transpose_mut(), SIDE) {
        tiles.extend(strips(strip.transpose_mut(), SIDE).into_iter().map(|(column, tile)| (row, column, tile)));
    }
    tiles
}

/// `target -= left * right`.
pub fn subtract_product<T: Field>(workers: Workers, target: MatMut<T>, [left, right]: [Factor<T>; 2]) {
    let subtract = |row: usize, column: usize, tile: MatMut<T>| {
        let (rows, columns) = (left.0.subrows(row, tile.nrows()), right.0.subcols(column, tile.ncols()));
        matmul_with_conj(tile, Accum::Add, rows, left.1, columns, right.1, -T::ONE, Par::Seq)
    };
    if target.nrows().max(target.ncols()) <= SIDE {
        return subtract(0, 0, target);
    }
    let cycles = cycles_for(target.nrows() * target.ncols() * left.0.ncols());
    workers.for_each(&mut tiles(target), cycles, |(row, column, tile)| subtract(*row, *column, tile.rb_mut()));
}

/// `target -= factor * factorᴴ`, in the lower triangle alone.
pub fn subtract_square<T: Field>(workers: Workers, target: MatMut<T>, factor: MatRef<T>) {
    let (cycles, mut tiles) = (cycles_for(target.nrows().pow(2) * factor.ncols() / 2), tiles(target));
    tiles.retain(|(row, column, _)| row >= column);
    workers.for_each(&mut tiles, cycles, |(row, column, tile)| {
        let (left, right) = (factor.subrows(*row, tile.nrows()), factor.subrows(*column, tile.ncols()).adjoint());
        let part = if row == column { TriangularLower } else { Rectangular };
        triangular::matmul(tile.rb_mut(), part, Accum::Add, left, Rectangular, right, Rectangular, -T::ONE, Par::Seq)
    });
}
