//! Products and triangular solves in tiles, which workers share. The tiles depend on the shapes alone.

use super::problem::Field;
use faer::{
    Accum, Conj, MatMut, MatRef, Par,
    linalg::{matmul::matmul_with_conj, triangular_solve as faer_solve},
    reborrow::{Reborrow, ReborrowMut},
};
use workers::Workers;

/// The rows and the columns of a tile.
pub const SIDE: usize = 128;
const SIDES_SOLVED_AT_ONCE: usize = 32;
const MULTIPLICATIONS_IN_A_CYCLE: usize = 8;

/// A matrix, or its conjugate.
pub type Factor<'a, T> = (MatRef<'a, T>, Conj);

#[derive(Clone, Copy)]
pub struct Triangular<'a, T> {
    pub matrix: Factor<'a, T>,
    pub lower: bool,
    pub unit_diagonal: bool,
}

pub fn cycles_for(multiplications: usize) -> u64 {
    (multiplications / MULTIPLICATIONS_IN_A_CYCLE) as u64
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

/// `target -= left * right`, in the tiles for whose first row and column `is_wanted` holds.
pub fn subtract_product<T: Field>(
    workers: Workers,
    target: MatMut<T>,
    [(left, left_conj), (right, right_conj)]: [Factor<T>; 2],
    is_wanted: fn(usize, usize) -> bool,
) {
    let cycles = cycles_for(target.nrows() * target.ncols() * left.ncols());
    let mut tiles = Vec::new();
    for (column, strip) in strips(target, SIDE) {
        let own = strips(strip.transpose_mut(), SIDE).into_iter().filter(|(row, _)| is_wanted(*row, column));
        tiles.extend(own.map(|(row, tile)| (row, column, tile.transpose_mut())));
    }
    workers.for_each(&mut tiles, cycles, |(row, column, tile)| {
        let (left, right) = (left.subrows(*row, tile.nrows()), right.subcols(*column, tile.ncols()));
        matmul_with_conj(tile.rb_mut(), Accum::Add, left, left_conj, right, right_conj, T::real(-1.0), Par::Seq)
    });
}

/// Where to divide so many rows, so that the tiles of the first part are whole.
pub fn half_of(rows: usize) -> usize {
    if rows > SIDE { (rows / 2).next_multiple_of(SIDE) } else { rows / 2 }
}

impl<T: Field> Triangular<'_, T> {
    /// Replaces the right-hand sides by the solutions.
    pub fn solve(self, workers: Workers, sides: MatMut<T>) {
        let Self { matrix: (matrix, conj), lower, unit_diagonal } = self;
        if matrix.nrows() > SIDE {
            let half = half_of(matrix.nrows());
            let ((top_left, top_right, bottom_left, bottom_right), (top, bottom)) =
                (matrix.split_at(half, half), sides.split_at_row_mut(half));
            let ([first, between, second], mut known, mut rest) = match lower {
                true => ([top_left, bottom_left, bottom_right], top, bottom),
                false => ([bottom_right, top_right, top_left], bottom, top),
            };
            Triangular { matrix: (first, conj), ..self }.solve(workers, known.rb_mut());
            subtract_product(workers, rest.rb_mut(), [(between, conj), (known.rb(), Conj::No)], |_, _| true);
            return Triangular { matrix: (second, conj), ..self }.solve(workers, rest);
        }
        let solve = match (lower, unit_diagonal) {
            (true, false) => faer_solve::solve_lower_triangular_in_place_with_conj,
            (true, true) => faer_solve::solve_unit_lower_triangular_in_place_with_conj,
            (false, false) => faer_solve::solve_upper_triangular_in_place_with_conj,
            (false, true) => faer_solve::solve_unit_upper_triangular_in_place_with_conj,
        };
        let cycles = cycles_for(matrix.nrows().pow(2) * sides.ncols());
        workers.for_each(&mut strips(sides, SIDES_SOLVED_AT_ONCE), cycles, |(_, strip)| {
            solve(matrix, conj, strip.rb_mut(), Par::Seq)
        });
    }
}
