//! Triangular solves. All but thin blocks on the diagonal are matrix products.

use super::{
    blocked::{Factor, cycles_for, half_of, strips, subtract_product},
    field::{Field, divide, subtract_multiple},
    problem::{Problem, column_of, column_of_mut},
};
use cpu::vectorized;
use faer::{
    Conj, MatMut,
    reborrow::{Reborrow, ReborrowMut},
};
use workers::Workers;

/// The rows of a block on the diagonal, and the right-hand sides that substitution takes at once.
pub const BLOCK: usize = 32;
/// Fewer right-hand sides would leave most lanes empty.
const FEWEST_SIDES_IN_VECTORS: usize = 4;
/// Each worker solves strips of so many right-hand sides by itself, if there are two and the matrix fits its cache.
const SIDES_IN_A_STRIP: usize = 64;
const MOST_ROWS_FOR_STRIPS: usize = 256;

/// How a problem uses its matrix.
#[derive(Clone, Copy)]
pub struct Triangle {
    pub left: bool,
    pub lower: bool,
    pub transpose: bool,
    pub conjugate: bool,
    pub unit_diagonal: bool,
}

#[derive(Clone, Copy)]
pub struct Triangular<'a, T> {
    pub matrix: Factor<'a, T>,
    pub lower: bool,
    pub unit_diagonal: bool,
}

pub fn solve<T: Field>(problem: &mut Problem, form: Triangle) {
    let (workers, a) = (problem.workers, problem.given::<T>(0));
    let x = problem.working_copy(1);
    // X A = B is Aᵀ Xᵀ = Bᵀ.
    let is_transposed = form.transpose == form.left;
    let matrix = (if is_transposed { a.transpose() } else { a }, if form.conjugate { Conj::Yes } else { Conj::No });
    Triangular { matrix, lower: form.lower != is_transposed, unit_diagonal: form.unit_diagonal }
        .solve(workers, if form.left { x } else { x.transpose_mut() });
}

impl<T: Field> Triangular<'_, T> {
    /// Replaces the right-hand sides by the solutions.
    pub fn solve(self, workers: Workers, sides: MatMut<T>) {
        let Self { matrix: (matrix, conj), lower, .. } = self;
        if matrix.nrows() <= MOST_ROWS_FOR_STRIPS && sides.ncols() > SIDES_IN_A_STRIP {
            let cycles = cycles_for(matrix.nrows().pow(2) * sides.ncols() / 2);
            let mut strips = strips(sides, SIDES_IN_A_STRIP);
            return workers.for_each(&mut strips, cycles, |(_, strip)| self.solve(Workers::Alone, strip.rb_mut()));
        } else if matrix.nrows() <= BLOCK {
            return match sides.ncols() {
                ..FEWEST_SIDES_IN_VECTORS => substitute::<T, 1>(self, sides),
                _ => substitute::<T, BLOCK>(self, sides),
            };
        }
        let half = half_of(matrix.nrows());
        let ((top_left, top_right, bottom_left, bottom_right), (top, bottom)) =
            (matrix.split_at(half, half), sides.split_at_row_mut(half));
        let ([first, between, second], mut known, mut rest) = match lower {
            true => ([top_left, bottom_left, bottom_right], top, bottom),
            false => ([bottom_right, top_right, top_left], bottom, top),
        };
        Triangular { matrix: (first, conj), ..self }.solve(workers, known.rb_mut());
        subtract_product(workers, rest.rb_mut(), [(between, conj), (known.rb(), Conj::No)]);
        Triangular { matrix: (second, conj), ..self }.solve(workers, rest);
    }
}

vectorized! {
    /// For one block, `SIDES` at a time.
    fn substitute<T: Field, const SIDES: usize>(triangular: Triangular<T>, sides: MatMut<T>) {
        let Triangular { matrix: (matrix, conj), lower, unit_diagonal } = triangular;
        let (last, mut sides) = (matrix.nrows().saturating_sub(1), sides);
        let place = |step: usize| if lower { step } else { last - step };
        let entry = |row: usize, column: usize| if conj == Conj::Yes { matrix[(row, column)].conj() } else { matrix[(row, column)] };
        let mut tile = [[T::ZERO; SIDES]; BLOCK];
        for first in (0..sides.ncols()).step_by(SIDES) {
            let count = SIDES.min(sides.ncols() - first);
            let mut strip = sides.rb_mut().subcols_mut(first, count);
            // The sides are copied in the order of their memory, since their lines may evict each other.
            let is_by_rows = strip.col_stride() == 1;
            if is_by_rows {
                for (row, line) in tile[..strip.nrows()].iter_mut().enumerate() {
                    line[..count].copy_from_slice(column_of(strip.rb().transpose(), row));
                }
            } else {
                for side in 0..count {
                    tile.iter_mut().zip(strip.rb().col(side).iter()).for_each(|(line, it)| line[side] = *it);
                }
            }
            for step in 0..matrix.nrows() {
                let (row, mut rest) = (place(step), tile[place(step)]);
                for known in (0..step).map(place) {
                    subtract_multiple(&mut rest, entry(row, known), &tile[known]);
                }
                if !unit_diagonal {
                    divide(&mut rest, entry(row, row));
                }
                tile[row] = rest;
            }
            if is_by_rows {
                for (row, line) in tile[..strip.nrows()].iter().enumerate() {
                    column_of_mut(strip.rb_mut().transpose_mut(), row).copy_from_slice(&line[..count]);
                }
            } else {
                for side in 0..count {
                    strip.rb_mut().col_mut(side).iter_mut().zip(&tile).for_each(|(it, line)| *it = line[side]);
                }
            }
        }
    }
}
