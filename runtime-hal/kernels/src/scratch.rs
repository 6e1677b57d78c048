//! A kernel's temporary arrays.

use bytemuck::Pod;
use memmap2::{Advice, MmapMut};
use std::{
    cell::Cell,
    ops::{Deref, DerefMut},
};

/// From here on, faults on small pages would take as long as most kernels do.
const FEWEST_BYTES_IN_HUGE_PAGES: usize = 4 << 20;

/// A thread keeps its last mapping for its next kernel, up to this size.
const MOST_BYTES_KEPT: usize = 32 << 20;

thread_local! {
    static KEPT: Cell<Option<MmapMut>> = const { Cell::new(None) };
}

/// It starts with any values. New pages are first touched by those who fill them.
pub struct Scratch<T> {
    small: Vec<T>,
    large: Option<MmapMut>,
    bytes: usize,
}

impl<T: Pod> Scratch<T> {
    pub fn new(length: usize) -> Self {
        let bytes = length * size_of::<T>();
        if bytes < FEWEST_BYTES_IN_HUGE_PAGES {
            return Self { small: bytemuck::zeroed_vec(length), large: None, bytes };
        }
        let pages = KEPT.take().filter(|it| it.len() >= bytes).unwrap_or_else(|| {
            let pages =
                MmapMut::map_anon(bytes).unwrap_or_else(|error| panic!("cannot allocate {bytes} bytes: {error}"));
            // Small pages will do.
            let _ = pages.advise(Advice::HugePage);
            pages
        });
        Self { small: Vec::new(), large: Some(pages), bytes }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        if let Some(pages) = self.large.take().filter(|it| it.len() <= MOST_BYTES_KEPT) {
            KEPT.set(Some(pages));
        }
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.large.as_ref().map_or(&self.small, |pages| bytemuck::cast_slice(&pages[..self.bytes]))
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.large.as_mut().map_or(&mut self.small, |pages| bytemuck::cast_slice_mut(&mut pages[..self.bytes]))
    }
}
