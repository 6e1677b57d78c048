//! Sorts a product's loops into batches, rows, columns and terms.

use manifest::{ElementType, Loop};
use std::{cmp::Reverse, ops::Range};

pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;
pub const RESULT: usize = 2;
/// With no more rows than this, reading the right operand is most of the work.
pub const FEW_ROWS: usize = 16;
/// So many take as long as reading and packing an element.
const MULTIPLICATIONS_FOR_A_READ: usize = 16;

/// Dense and row-major.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub element: ElementType,
    pub shape: &'a [usize],
    pub start: *mut u8,
}

/// One of `count` parts of a product, which write to different elements.
#[derive(Clone, Copy)]
pub struct Share {
    pub index: usize,
    pub count: usize,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub length: usize,
    /// In elements, in the left operand, the right one and the result.
    pub strides: [usize; 3],
}

/// Terms that are further apart than this would each evict the last from the caches.
pub const NEAR_BYTES: usize = 512;

/// Loops that act as one index, with the innermost last.
#[derive(Clone, Default)]
pub struct Group(Vec<Axis>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Copies blocks into the order in which the registers want them.
    Packed,
    /// Few rows, and a right operand whose columns are adjacent.
    Streamed,
    /// Few rows, and a right operand whose terms are adjacent.
    Dots,
    /// The batches are adjacent everywhere, as in a depthwise convolution with channels last.
    Lanes,
}

/// The result's element at a batch, a row and a column is the sum, over the terms, of left times right.
#[derive(Clone)]
pub struct Nest<'a> {
    pub tensors: [Tensor<'a>; 3],
    pub batches: Group,
    pub rows: Group,
    pub columns: Group,
    pub terms: Group,
    pub method: Method,
}

impl Group {
    pub fn count(&self) -> usize {
        self.0.iter().map(|axis| axis.length).product()
    }

    pub fn innermost(&self) -> Axis {
        self.0.last().copied().unwrap_or(Axis { length: 1, strides: [0; 3] })
    }

    /// Puts the least `stride` innermost, and joins the loops that continue each other.
    fn arrange(&mut self, stride: impl Fn([usize; 3]) -> usize) {
        self.0.sort_by_key(|axis| Reverse(stride(axis.strides)));
        self.0.dedup_by(|inner, outer| {
            let continues = outer.strides == inner.strides.map(|stride| stride * inner.length);
            if continues {
                *outer = Axis { length: outer.length * inner.length, ..*inner };
            }
            continues
        });
    }

    /// Where each of `indices` is in one of the tensors.
    pub fn offsets(&self, tensor: usize, indices: Range<usize>) -> Vec<usize> {
        let (mut offsets, inner) = (Vec::with_capacity(indices.len()), self.innermost());
        while offsets.len() < indices.len() {
            let index = indices.start + offsets.len();
            let place =
                |(offset, rest), axis: &Axis| (offset + rest % axis.length * axis.strides[tensor], rest / axis.length);
            let (first, _) = self.0.iter().rev().fold((0, index), place);
            let run = (inner.length - index % inner.length).min(indices.end - index);
            offsets.extend((0..run).map(|step| first + step * inner.strides[tensor]));
        }
        offsets
    }
}

impl<'a> Nest<'a> {
    /// Panics unless every loop stays within the tensors, and the loops reach each element of the result once.
    pub fn new(loops: &[Loop], tensors: [Tensor<'a>; 3]) -> Self {
        let [batches, rows, columns, terms] = Default::default();
        let (mut nest, mut last) = (Self { tensors, batches, rows, columns, terms, method: Method::Packed }, [0; 3]);
        let stride = |tensor: usize, axis: usize| tensors[tensor].shape[axis + 1..].iter().product::<usize>();
        for &Loop { left, step, right, result } in loops {
            let length = match result {
                Some(axis) => tensors[RESULT].shape[axis],
                None => tensors[RIGHT].shape[right.expect("a term runs along the right operand")],
            };
            let strides = [(LEFT, left, step), (RIGHT, right, 1), (RESULT, result, 1)]
                .map(|(tensor, axis, step)| axis.map_or(0, |axis| step * stride(tensor, axis)));
            (0..3).for_each(|tensor| last[tensor] += length.saturating_sub(1) * strides[tensor]);
            let group = match (left, right, result) {
                (_, _, None) => &mut nest.terms,
                (_, None, _) => &mut nest.rows,
                (None, _, _) => &mut nest.columns,
                _ => &mut nest.batches,
            };
            group.0.extend((length > 1).then_some(Axis { length, strides }));
        }
        let mut written: Vec<usize> = loops.iter().filter_map(|it| it.result).collect();
        written.sort_unstable();
        assert!(written.into_iter().eq(0..tensors[RESULT].shape.len()));
        assert!(tensors.iter().zip(last).all(|(tensor, last)| last < tensor.shape.iter().product()));
        nest
    }

    pub fn has_adjacent_rows_in_result(&self) -> bool {
        self.rows.0.iter().any(|axis| axis.strides[RESULT] == 1)
    }

    /// The same product, with the operands' roles exchanged if it `swaps`, and its loops in their best order.
    pub fn oriented(mut self, swaps: bool) -> Self {
        if swaps {
            self.tensors.swap(LEFT, RIGHT);
            std::mem::swap(&mut self.rows, &mut self.columns);
            let groups = [&mut self.batches, &mut self.rows, &mut self.columns, &mut self.terms];
            groups.into_iter().flat_map(|group| &mut group.0).for_each(|axis| axis.strides.swap(LEFT, RIGHT));
        }
        let has_few_rows = self.rows.count() <= FEW_ROWS;
        self.batches.arrange(|strides| strides[RESULT]);
        self.rows.arrange(|strides| strides[LEFT]);
        self.columns.arrange(|strides| strides[if has_few_rows { RIGHT } else { RESULT }]);
        self.terms.arrange(|strides| if has_few_rows { strides[RIGHT] } else { strides[LEFT].min(strides[RIGHT]) });
        self
    }

    /// The batches, rows and columns of one share.
    pub fn part(&self, Share { mut index, count }: Share) -> [Range<usize>; 3] {
        let lengths = [&self.batches, &self.rows, &self.columns].map(Group::count);
        let units = [if self.method == Method::Lanes { 64 } else { 1 }, FEW_ROWS, 64];
        let pieces = |group: usize| lengths[group].div_ceil(units[group]);
        // Each share reads all the terms of its own rows and columns.
        let cost = |grid: &[usize; 3]| {
            let [batches, rows, columns] =
                [0, 1, 2].map(|it| (pieces(it).div_ceil(grid[it]) * units[it]).min(lengths[it]));
            batches * (rows * columns + MULTIPLICATIONS_FOR_A_READ * (rows + columns))
        };
        let up_to = |group: usize, most: usize| (1..=most.min(pieces(group))).rev();
        let grids = up_to(0, count).flat_map(|batches| {
            let left = count / batches;
            up_to(1, left).map(move |rows| [batches, rows, (left / rows).min(pieces(2))])
        });
        let grid = grids.min_by_key(cost).unwrap_or([1; 3]);
        if index >= grid.iter().product() {
            return Default::default();
        }
        [0, 1, 2].map(|group| {
            let own = index % grid[group];
            index /= grid[group];
            let [start, end] =
                [own, own + 1].map(|it| (pieces(group) * it / grid[group] * units[group]).min(lengths[group]));
            start..end
        })
    }
}
