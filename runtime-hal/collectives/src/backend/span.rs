//! Bytes that one rank works on for others, or that MPI moves, while a collective lasts.

use crate::reduce::{Stores, accumulator_of, copy_raw, finish, fold_raw, fold_widening};
use manifest::{Reducer, Scalar};
use std::{ops::Range, slice};

/// Borrows cannot describe these: they belong to other ranks, and MPI holds them from one step to the next.
#[derive(Clone, Copy)]
pub struct Span {
    start: *mut u8,
    length: usize,
}

/// What a member lends to a collective.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub operand: Span,
    /// Empty if it gets none.
    pub result: Span,
}

impl Buffers {
    /// # Safety
    /// As for [`Span::new`].
    #[inline]
    pub unsafe fn of(operand: &[u8], result: &mut [u8]) -> Self {
        // SAFETY: guaranteed by the caller.
        unsafe {
            Self {
                operand: Span::new(operand.as_ptr(), operand.len()),
                result: Span::new(result.as_mut_ptr(), result.len()),
            }
        }
    }
}

impl Span {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), length: 0 };

    /// # Safety
    /// The bytes must be valid wherever the span is used. Its users must write to no operand, and give each byte
    /// one writer, which is done before anyone reads it.
    #[inline]
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        Self { start: start.cast_mut(), length }
    }

    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub fn len(self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    #[inline]
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.length);
        Self { start: self.start.wrapping_add(range.start), length: range.len() }
    }

    #[inline]
    pub fn at(self, start: usize, length: usize) -> Self {
        self.part(start..start + length)
    }

    /// Both as one, if `next` starts where this ends.
    #[inline]
    pub fn joined_with(self, next: Self) -> Option<Self> {
        let is_next = self.start.wrapping_add(self.length) == next.start;
        is_next.then_some(Self { start: self.start, length: self.length + next.length })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: guaranteed by whoever made the span.
        unsafe { slice::from_raw_parts(self.start, self.length) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { slice::from_raw_parts_mut(self.start, self.length) }
    }

    /// Does nothing if `source` is this span. [`Stores::finish`] must follow.
    #[inline]
    pub fn copy_from(self, source: Self, stores: Stores) {
        assert_eq!(self.length, source.length);
        if self.start != source.start {
            // SAFETY: as in `bytes`. Spans that differ do not overlap.
            unsafe { copy_raw(source.start, self.start, self.length, stores) };
        }
    }

    /// This span may be one of the sources.
    pub fn fold_from(self, scalar: Scalar, reducer: Reducer, sources: impl Iterator<Item = Self>) {
        let sources: Vec<_> = sources.map(|span| span.at(0, self.length).start.cast_const()).collect();
        assert!(!sources.is_empty());
        // SAFETY: as in `bytes`, and the lengths were checked.
        unsafe { fold_raw(scalar, reducer, &sources, &[self.start], self.length, Stores::Cached) }
    }

    /// The sources are of `scalar`, and this span of its [accumulator](accumulator_of).
    pub fn accumulate_from(mut self, scalar: Scalar, reducer: Reducer, sources: impl Iterator<Item = Self>) {
        if accumulator_of(scalar) == scalar {
            return self.fold_from(scalar, reducer, sources);
        }
        let sources: Vec<Self> = sources.collect();
        fold_widening(scalar, reducer, sources.iter().map(Self::bytes), self.bytes_mut());
    }

    /// Divides an accumulated `total`, and converts it to `scalar`.
    pub fn finish_from(mut self, scalar: Scalar, total: Self, divisor: usize) {
        finish(scalar, total.bytes(), divisor, self.bytes_mut());
    }
}
