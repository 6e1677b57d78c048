//! Products that are bound by arithmetic. Some panels of the right operand stay in L2 while the rows pass over them.

use crate::{
    block::{Block, is_run, pieces, with_scratch},
    nest::{LEFT, RESULT, RIGHT},
    pack::{Order, Pack},
    tile::{ROWS, Tile},
};
use cpu::{Vector, Word};

/// The most columns and terms in a block.
pub const LIMITS: [usize; 2] = [8192, 4096];
const MOST_WORDS: usize = 384;
/// Half of the smallest common L2.
const PANELS_BYTES: usize = 256 << 10;

/// One of the operands, with the size of its elements.
#[derive(Clone, Copy)]
pub struct Packer<W> {
    pub pack: Pack<W>,
    pub element_bytes: usize,
}

impl<W> Packer<W> {
    /// # Safety
    /// As for [`crate::pack::pack`], with `tensor` one of the block's operands.
    pub unsafe fn run(
        &self,
        block: &Block,
        [tensor, batch]: [usize; 2],
        offsets: [&[usize]; 2],
        target: *mut W,
        order: Order,
    ) {
        let source = block.starts[tensor].wrapping_add(block.batches[tensor][batch] * self.element_bytes);
        // SAFETY: guaranteed by the caller.
        unsafe { (self.pack)(source, offsets, target, order) }
    }
}

/// Without a packer, the left operand is read where it is.
///
/// # Safety
/// `V` must suit this CPU, and the packers the operands. A left operand without one must hold words.
pub unsafe fn multiply<V: Vector>(block: &Block, left: Option<Packer<V::Word>>, right: Packer<V::Word>) {
    let Block { rows: [left_rows, result_rows], columns: [right_columns, result_columns], terms, .. } = block;
    let (width, stretches) = (V::WIDTH * V::LANES, pieces(0..terms[0].len(), MOST_WORDS * V::Word::TERMS, 16));
    let words = stretches.clone().next().map_or(0, |it| it.len().div_ceil(V::Word::TERMS)).next_multiple_of(8);
    let panels = (PANELS_BYTES / (words * width * size_of::<V::Word>())).clamp(1, right_columns.len().div_ceil(width));
    let spaced = |count: usize, apart: usize| Vec::from_iter((0..count).map(|index| index * apart));
    let (packed_rows, packed_terms) = (spaced(left_rows.len(), words), spaced(words, 1));
    let is_dense = |at: usize| is_run(result_columns, at, (result_columns.len() - at).min(width));
    let is_dense: Vec<bool> = (0..result_columns.len()).step_by(width).map(is_dense).collect();

    let lengths = [left.map_or(0, |_| left_rows.len().next_multiple_of(8) * words), panels * words * width];
    with_scratch(lengths, |[left_copy, right_copy]| {
        for (batch, stretch) in
            (0..block.batches[0].len()).flat_map(|batch| stretches.clone().map(move |it| (batch, it)))
        {
            let (count, [left_terms, right_terms]) =
                (stretch.len().div_ceil(V::Word::TERMS), terms.each_ref().map(|it| &it[stretch.clone()]));
            let (left, left_rows, left_terms) = match left {
                Some(packer) => {
                    // SAFETY: guaranteed by the caller; the copy has room for whole squares.
                    unsafe {
                        packer.run(block, [LEFT, batch], [left_rows, left_terms], left_copy, Order::Lines(words))
                    };
                    (left_copy, &packed_rows, &packed_terms[..count])
                }
                None => (block.start(LEFT, batch), left_rows, left_terms),
            };
            let has_adjacent_terms = left_terms[0] == 0 && is_run(left_terms, 0, count);
            for columns in pieces(0..right_columns.len(), panels * width, width) {
                let (offsets, order) =
                    ([&right_columns[columns.clone()], right_terms], Order::Panels { width, apart: words * width });
                // SAFETY: as above.
                unsafe { right.run(block, [RIGHT, batch], offsets, right_copy, order) };
                for rows in left_rows.chunks(ROWS).zip(result_rows.chunks(ROWS)) {
                    for (panel, offsets) in result_columns[columns.clone()].chunks(width).enumerate() {
                        let tile = Tile::<V> {
                            left,
                            right: right_copy.wrapping_add(panel * words * width),
                            result: block.start(RESULT, batch),
                            rows: rows.into(),
                            columns: offsets,
                            is_dense: is_dense[columns.start / width + panel],
                            terms: left_terms,
                            has_adjacent_terms,
                            adds: block.adds || stretch.start > 0,
                        };
                        // SAFETY: the offsets are the block's, or those of the copies.
                        unsafe { tile.run() };
                    }
                }
            }
        }
    })
}
