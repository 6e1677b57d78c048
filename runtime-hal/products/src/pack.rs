//! Copies part of an operand into words, eight lines by eight words at a time. A line is a row or a column.

use crate::block::is_run;
use cpu::{Element, Vector, Word, prefetch};

type Square<W> = [[W; 8]; 8];

const RUNS_FETCHED_AHEAD: usize = 4;
/// In a word.
const MOST_TERMS: usize = 4;

/// Where the copy goes. It must have room for multiples of eight lines and words.
#[derive(Clone, Copy)]
pub enum Order {
    /// One line after another, each this many words apart.
    Lines(usize),
    /// Panels of `width` lines, `apart` words apart. In a panel, one word of each line comes before the next.
    Panels { width: usize, apart: usize },
}

/// Packs an operand of one element type, from the offsets of its lines and terms.
pub type Pack<W> = unsafe fn(source: *const u8, offsets: [&[usize]; 2], target: *mut W, order: Order);

/// # Safety
/// Each line's offset plus each term's must be readable as an `E`, and `V` must suit this CPU.
pub unsafe fn pack<V: Vector, E: Element<V::Word>>(
    source: *const u8,
    [lines, terms]: [&[usize]; 2],
    target: *mut V::Word,
    order: Order,
) {
    let (source, depth) = (source.cast::<E>(), 8 * V::Word::TERMS);
    let runs = |offsets: &[usize], length| {
        Vec::from_iter((0..offsets.len()).step_by(length).map(|at| is_run(offsets, at, length)))
    };
    // SAFETY: guaranteed by the caller.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                if V::Word::TERMS == 1 && copy_runs::<V, E>(source, [lines, terms], target, order) {
                    return;
                }
                let (line_runs, term_runs) = (runs(lines, 8), runs(terms, depth));
                // The inner loop follows the source's memory.
                let is_by_line = term_runs[0] && !line_runs[0];
                let [outer, inner] =
                    if is_by_line { [line_runs.len(), term_runs.len()] } else { [term_runs.len(), line_runs.len()] };
                for outer in 0..outer {
                    for inner in 0..inner {
                        let [line, term] = if is_by_line { [outer, inner] } else { [inner, outer] };
                        let lines = &lines[8 * line..lines.len().min(8 * line + 8)];
                        let terms = &terms[depth * term..terms.len().min(depth * term + depth)];
                        let (place, stride, wants_lines) = match order {
                            Order::Lines(apart) => (8 * (line * apart + term), apart, true),
                            Order::Panels { width, apart } => {
                                let shift = width.trailing_zeros();
                                (
                                    ((8 * line) >> shift) * apart + ((8 * line) & (width - 1)) + 8 * term * width,
                                    width,
                                    false,
                                )
                            }
                        };
                        let place = target.add(place);
                        if line_runs[line] && terms.len() == depth && !(wants_lines && term_runs[term]) {
                            write::<V>(across_lines(source.add(lines[0]), terms), wants_lines, place, stride);
                        } else if term_runs[term] {
                            write::<V>(along_lines(source.add(terms[0]), lines), !wants_lines, place, stride);
                        } else {
                            gather(source, [lines, terms], place, if wants_lines { [stride, 1] } else { [1, stride] });
                        }
                    }
                }
            },
        )
    }
}

/// Does the whole copy, if it only moves adjacent elements, and says whether it did.
#[inline(always)]
unsafe fn copy_runs<V: Vector, E: Element<V::Word>>(
    source: *const E,
    [lines, terms]: [&[usize]; 2],
    target: *mut V::Word,
    order: Order,
) -> bool {
    let (runs, along, runs_apart, pieces_apart) = match order {
        Order::Lines(apart) => (lines, terms, apart, V::WIDTH * V::LANES),
        Order::Panels { width, apart } => (terms, lines, width, apart),
    };
    let (whole, rest) = (along.len() / V::LANES, along.len() % V::LANES);
    if (rest > 0 && size_of::<E>() != size_of::<V::Word>()) || !is_run(along, 0, along.len()) {
        return false;
    }
    for (index, run) in runs.iter().enumerate() {
        // The runs are too short for the CPU to see what comes next.
        let later = runs.get(index + RUNS_FETCHED_AHEAD).unwrap_or(run);
        let place =
            |vector: usize| index * runs_apart + vector / V::WIDTH * pieces_apart + vector % V::WIDTH * V::LANES;
        for vector in 0..whole {
            let from = source.wrapping_add(along[0] + vector * V::LANES);
            prefetch(from.wrapping_add(*later));
            // SAFETY: the run is the operand's, and the target has room for it.
            unsafe { target.add(place(vector)).cast::<V>().write_unaligned(V::load(from.add(*run))) };
        }
        if rest > 0 {
            // A panel has whole vectors, and stale words in one could be subnormal, which is slow.
            let stored = if matches!(order, Order::Panels { .. }) { V::LANES } else { rest };
            // SAFETY: as above, and its elements are words.
            unsafe {
                let from = source.add(along[0] + whole * V::LANES + run);
                V::load_first(from.cast(), rest).store_first(target.add(place(whole)), stored)
            };
        }
    }
    true
}

#[inline(always)]
unsafe fn write<V: Vector>(square: Square<V::Word>, transposes: bool, place: *mut V::Word, stride: usize) {
    // SAFETY: the target has room for the square.
    unsafe {
        let square = if transposes { V::transpose(square) } else { square };
        for (index, words) in square.into_iter().enumerate() {
            place.add(index * stride).cast::<[V::Word; 8]>().write_unaligned(words);
        }
    }
}

/// By word, from eight adjacent lines.
#[inline(always)]
unsafe fn across_lines<W: Word, E: Element<W>>(source: *const E, terms: &[usize]) -> Square<W> {
    let mut square = Square::default();
    for (index, words) in square.iter_mut().enumerate() {
        let mut rows = [[E::default(); 8]; MOST_TERMS];
        for term in 0..W::TERMS {
            // SAFETY: the lines are adjacent.
            rows[term] = unsafe { source.add(terms[W::TERMS * index + term]).cast::<[E; 8]>().read_unaligned() };
        }
        for (line, word) in words.iter_mut().enumerate() {
            *word = E::word(|term| rows[term][line]);
        }
    }
    square
}

/// By line, from adjacent terms. The last line stands in for any that are missing.
#[inline(always)]
unsafe fn along_lines<W: Word, E: Element<W>>(source: *const E, lines: &[usize]) -> Square<W> {
    let mut square = Square::default();
    for (index, words) in square.iter_mut().enumerate() {
        let line = source.wrapping_add(lines[index.min(lines.len() - 1)]);
        for (at, word) in words.iter_mut().enumerate() {
            // SAFETY: the terms are adjacent.
            *word = E::word(|term| unsafe { line.add(W::TERMS * at + term).read() });
        }
    }
    square
}

#[inline(always)]
unsafe fn gather<W: Word, E: Element<W>>(
    source: *const E,
    [lines, terms]: [&[usize]; 2],
    place: *mut W,
    strides: [usize; 2],
) {
    for (at, terms) in terms.chunks(W::TERMS).enumerate() {
        for (index, line) in lines.iter().enumerate() {
            // SAFETY: the offsets are the operand's, and the place is within the square.
            unsafe {
                let word =
                    E::word(|number| terms.get(number).map_or(E::default(), |term| source.add(line + term).read()));
                place.add(index * strides[0] + at * strides[1]).write(word);
            }
        }
    }
}
