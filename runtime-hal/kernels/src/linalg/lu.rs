//! LU with partial pivoting, by halves. A column of zeros is passed over, so singular input has factors too.

use super::{
    blocked::{half_of, strips, subtract_product},
    field::{Field, divide, position_of_largest, subtract_multiple},
    problem::{Columns, Problem, column_of, column_of_mut, transpose},
    triangular::Triangular,
};
use cpu::vectorized;
use faer::{
    Conj, MatMut,
    reborrow::{Reborrow, ReborrowMut},
};
use workers::Workers;

/// So many columns are copied out, and eliminated one by one.
const PANEL: usize = 16;
const COLUMNS_SWAPPED_AT_ONCE: usize = 128;
const ENTRIES_SWAPPED_IN_A_CYCLE: usize = 2;

pub fn lu<T: Field>(problem: &mut Problem, panel: &mut Columns<T>) {
    let (workers, mut a) = (problem.workers, problem.working_copy::<T>(0));
    let mut pivots = vec![0; a.nrows().min(a.ncols())];
    eliminate(workers, a.rb_mut(), &mut pivots, panel);
    if let Some(step) = (0..pivots.len()).find(|&step| a[(step, step)] == T::ZERO) {
        problem.fail_at(step);
    }
    problem.write_positions(1, &pivots);
}

fn eliminate<T: Field>(workers: Workers, a: MatMut<T>, pivots: &mut [usize], panel: &mut Columns<T>) {
    if pivots.is_empty() {
        return;
    } else if a.ncols() <= PANEL {
        let mut columns = panel.copy(Workers::Alone, a.rb());
        eliminate_each(columns.rb_mut(), pivots);
        return transpose(Workers::Alone, columns.rb(), a.transpose_mut());
    }
    let half = if pivots.len() <= PANEL { pivots.len() } else { half_of(pivots.len()) };
    let ((mut left, mut right), (first, second)) = (a.split_at_col_mut(half), pivots.split_at_mut(half));
    eliminate(workers, left.rb_mut(), first, panel);
    swap_rows(workers, right.rb_mut(), first);
    let ((triangle, below), (mut top, mut rest)) = (left.split_at_row_mut(half), right.split_at_row_mut(half));
    Triangular { matrix: (triangle.rb(), Conj::No), lower: true, unit_diagonal: true }.solve(workers, top.rb_mut());
    subtract_product(workers, rest.rb_mut(), [(below.rb(), Conj::No), (top.rb(), Conj::No)]);
    eliminate(workers, rest, second, panel);
    swap_rows(workers, below, second);
    second.iter_mut().for_each(|pivot| *pivot += half);
}

vectorized! {
    /// Of a matrix whose columns are adjacent.
    fn eliminate_each<T: Field>(mut a: MatMut<T>, pivots: &mut [usize]) {
        for step in 0..a.ncols() {
            let (known, rest) = a.rb_mut().split_at_col_mut(step);
            let column = column_of_mut(rest, 0);
            for earlier in 0..step.min(pivots.len()) {
                let (head, tail) = column.split_at_mut(earlier + 1);
                subtract_multiple(tail, head[earlier], &column_of(known.rb(), earlier)[earlier + 1..]);
            }
            let Some(pivot) = pivots.get_mut(step) else { continue };
            *pivot = step + position_of_largest(&column[step..]);
            (0..a.ncols()).for_each(|column| column_of_mut(a.rb_mut(), column).swap(step, *pivot));
            let (head, tail) = column_of_mut(a.rb_mut(), step).split_at_mut(step + 1);
            if head[step] != T::ZERO {
                divide(tail, head[step]);
            }
        }
    }
}

/// Of a matrix whose rows are adjacent.
fn swap_rows<T: Field>(workers: Workers, block: MatMut<T>, pivots: &[usize]) {
    let cycles = (block.ncols() * pivots.len() / ENTRIES_SWAPPED_IN_A_CYCLE) as u64;
    workers.for_each(&mut strips(block, COLUMNS_SWAPPED_AT_ONCE), cycles, |(_, strip)| {
        for (row, &pivot) in pivots.iter().enumerate().filter(|(row, pivot)| row != *pivot) {
            let (above, below) = strip.rb_mut().transpose_mut().split_at_col_mut(pivot);
            column_of_mut(above, row).swap_with_slice(column_of_mut(below, 0));
        }
    });
}
