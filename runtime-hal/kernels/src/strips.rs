//! Divides tensors of the shape `[_, length, lanes]` into strips of a few lanes, which workers can write side by side.

use ndarray::{ArrayViewMut2, Axis};

pub struct Strip<'a, T> {
    /// Where its first element is in the whole.
    pub offset: usize,
    pub rows: ArrayViewMut2<'a, T>,
}

pub fn strips<T>(data: &mut [T], [length, lanes]: [usize; 2], width: usize) -> Vec<Strip<'_, T>> {
    let mut strips = Vec::new();
    for (number, block) in data.chunks_exact_mut(length * lanes).enumerate() {
        let mut rest = ArrayViewMut2::from_shape((length, lanes), block).expect("it has that size");
        for lane in (0..lanes).step_by(width) {
            let rows;
            (rows, rest) = rest.split_at(Axis(1), width.min(lanes - lane));
            strips.push(Strip { offset: number * length * lanes + lane, rows });
        }
    }
    strips
}

impl<T> Strip<'_, T> {
    pub fn rows(&mut self) -> impl DoubleEndedIterator<Item = &mut [T]> + ExactSizeIterator {
        self.rows.outer_iter_mut().map(|row| row.into_slice().expect("its lanes are adjacent"))
    }
}
