//! Cuts a share of a product into blocks, so that the tables of offsets and the copies stay small.

use crate::{
    compensated::CompensatedSum,
    nest::{LEFT, Nest, RESULT, RIGHT, Share},
};
use manifest::ElementType;
use std::{cell::RefCell, ops::Range};

/// Every sum of one offset from each table that a tensor has is within that tensor.
pub struct Block {
    pub starts: [*mut u8; 3],
    /// In the left operand, the right one and the result.
    pub batches: [Vec<usize>; 3],
    /// In the left operand and the result.
    pub rows: [Vec<usize>; 2],
    /// In the right operand and the result.
    pub columns: [Vec<usize>; 2],
    /// In the left operand and the right one.
    pub terms: [Vec<usize>; 2],
    /// Whether the result already holds the sum of earlier terms.
    pub adds: bool,
}

const MOST_BATCHES: usize = 1024;
const MOST_ROWS: usize = 768;
/// In a longer sum of floats, the sums of the blocks are added with more digits than the result has.
const LONGEST_PLAIN_SUM: usize = 1 << 15;
/// In a longer one still the blocks are small too, since equal terms err the same way in each.
const LONGEST_SUM_OF_LARGE_BLOCKS: usize = 1 << 20;
const SMALL_BLOCK_TERMS: usize = 512;

/// Pieces of about one size, which is a multiple of `unit`, and at most `most` if that is one too.
pub fn pieces(whole: Range<usize>, most: usize, unit: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let size = whole.len().div_ceil(whole.len().div_ceil(most).max(1)).next_multiple_of(unit).max(1);
    whole.clone().step_by(size).map(move |start| start..whole.end.min(start + size))
}

pub fn for_each_block(nest: &Nest, share: Share, [most_columns, most_terms]: [usize; 2], mut work: impl FnMut(&Block)) {
    let ([batches, rows, columns], starts) = (nest.part(share), nest.tensors.map(|tensor| tensor.start));
    let element = nest.tensors[RESULT].element;
    let is_long = nest.terms.count() > LONGEST_PLAIN_SUM && matches!(element, ElementType::F32 | ElementType::F64);
    let most_terms =
        if is_long && nest.terms.count() > LONGEST_SUM_OF_LARGE_BLOCKS { SMALL_BLOCK_TERMS } else { most_terms };
    let (terms, mut block, mut totals) =
        (pieces(0..nest.terms.count(), most_terms, 16), Block::empty(starts), Vec::new());
    for batches in pieces(batches, MOST_BATCHES, 64) {
        block.batches = [LEFT, RIGHT, RESULT].map(|it| nest.batches.offsets(it, batches.clone()));
        for rows in pieces(rows.clone(), MOST_ROWS, 24) {
            block.rows = [LEFT, RESULT].map(|it| nest.rows.offsets(it, rows.clone()));
            for columns in pieces(columns.clone(), most_columns, 64) {
                block.columns = [RIGHT, RESULT].map(|it| nest.columns.offsets(it, columns.clone()));
                for terms in terms.clone() {
                    block.terms = [LEFT, RIGHT].map(|it| nest.terms.offsets(it, terms.clone()));
                    block.adds = terms.start > 0 && !is_long;
                    work(&block);
                    match element {
                        ElementType::F32 if is_long => {
                            block.carry(&mut totals, |total, sum: f32| total.add(sum.into()) as f32)
                        }
                        ElementType::F64 if is_long => block.carry(&mut totals, CompensatedSum::add_block),
                        _ => {}
                    }
                }
                totals.clear();
            }
        }
    }
}

impl Block {
    fn empty(starts: [*mut u8; 3]) -> Self {
        let [rows, columns, terms] = Default::default();
        Self { starts, batches: Default::default(), rows, columns, terms, adds: false }
    }

    /// `add` takes each result, which is a `T`, into its total, and gives what replaces it.
    fn carry<T: Copy>(&self, totals: &mut Vec<CompensatedSum>, add: impl Fn(&mut CompensatedSum, T) -> T) {
        totals
            .resize(self.batches[RESULT].len() * self.rows[1].len() * self.columns[1].len(), CompensatedSum::default());
        let rows = (0..self.batches[RESULT].len())
            .flat_map(|batch| self.rows[1].iter().map(move |row| self.start::<T>(RESULT, batch).wrapping_add(*row)));
        for (row, totals) in rows.zip(totals.chunks_exact_mut(self.columns[1].len())) {
            for (column, total) in self.columns[1].iter().zip(totals) {
                // SAFETY: the offsets are the block's, and its results have just been written.
                let result = unsafe { &mut *row.add(*column) };
                *result = add(total, *result);
            }
        }
    }

    /// Where a tensor of `T` starts in one batch.
    pub fn start<T>(&self, tensor: usize, batch: usize) -> *mut T {
        self.starts[tensor].cast::<T>().wrapping_add(self.batches[tensor][batch])
    }
}

/// Whether there are `length` offsets from `start` on, and they are adjacent.
#[inline]
pub fn is_run(offsets: &[usize], start: usize, length: usize) -> bool {
    let differences =
        |run: &[usize]| run.iter().enumerate().fold(0, |all, (step, offset)| all | (offset ^ (run[0] + step)));
    offsets.get(start..start + length).is_some_and(|run| differences(run) == 0)
}

/// Lends two buffers of these many `T`, aligned to a cache line. They hold whatever was there before.
pub fn with_scratch<T>(lengths: [usize; 2], work: impl FnOnce([*mut T; 2])) {
    #[derive(Clone)]
    #[repr(align(64))]
    struct Line(#[expect(dead_code)] [u8; 64]);
    thread_local! {
        static SCRATCH: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) };
    }
    let [first, second] = lengths.map(|length| (length * size_of::<T>()).div_ceil(size_of::<Line>()));
    SCRATCH.with_borrow_mut(|lines| {
        lines.resize(lines.len().max(first + second), Line([0; 64]));
        let start = lines.as_mut_ptr();
        work([start, start.wrapping_add(first)].map(<*mut Line>::cast))
    })
}
