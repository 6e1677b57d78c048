//! A kernel's temporary arrays.

use bytemuck::Pod;
use memmap2::{Advice, MmapMut};
use std::ops::{Deref, DerefMut};

/// From here on, faults on small pages would take as long as most kernels do.
const FEWEST_BYTES_IN_HUGE_PAGES: usize = 4 << 20;

/// It starts as zeros, and is first touched by those who fill it.
pub enum Scratch<T> {
    Small(Vec<T>),
    Large(MmapMut),
}

impl<T: Pod> Scratch<T> {
    pub fn new(length: usize) -> Self {
        let bytes = length * size_of::<T>();
        if bytes < FEWEST_BYTES_IN_HUGE_PAGES {
            return Self::Small(bytemuck::zeroed_vec(length));
        }
        let pages = MmapMut::map_anon(bytes).unwrap_or_else(|error| panic!("cannot allocate {bytes} bytes: {error}"));
        // Small pages will do.
        let _ = pages.advise(Advice::HugePage);
        Self::Large(pages)
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Small(values) => values,
            Self::Large(pages) => bytemuck::cast_slice(pages),
        }
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Small(values) => values,
            Self::Large(pages) => bytemuck::cast_slice_mut(pages),
        }
    }
}
