//! Which of a pool's huge pages take up memory, and when each was last used.

use super::segment::HUGE_PAGE;
use std::ops::Range;

pub struct Pages {
    /// The pool's first offset.
    start: usize,
    pages: Vec<Page>,
}

#[derive(Clone, Copy, Default)]
struct Page {
    /// A round of the pool's. `None` while the system has the page.
    last_used: Option<u32>,
    is_huge: bool,
}

impl Pages {
    pub fn new(start: usize) -> Self {
        Self { start, pages: Vec::new() }
    }

    fn overlapping(&self, offsets: &Range<usize>) -> Range<usize> {
        (offsets.start - self.start) / HUGE_PAGE..(offsets.end - self.start).div_ceil(HUGE_PAGE)
    }

    /// Gives the bytes of the pages that were not in use before.
    #[inline]
    pub fn touch(&mut self, offsets: &Range<usize>, round: u32) -> usize {
        let indices = self.overlapping(offsets);
        if self.pages.len() < indices.end {
            self.pages.resize(indices.end, Page::default());
        }
        self.pages[indices].iter_mut().map(|page| page.last_used.replace(round).map_or(HUGE_PAGE, |_| 0)).sum()
    }

    /// The touched pages among `offsets` that have yet to be made huge, which the caller then does.
    pub fn take_small(&mut self, offsets: &Range<usize>) -> Vec<Range<usize>> {
        self.runs(self.overlapping(offsets), |page| !std::mem::replace(&mut page.is_huge, true))
    }

    /// The whole pages within `free` that were last used before `round`, which the caller then releases.
    pub fn take_unused(&mut self, free: &Range<usize>, round: u32) -> Vec<Range<usize>> {
        let end = ((free.end - self.start) / HUGE_PAGE).min(self.pages.len());
        self.runs((free.start - self.start).div_ceil(HUGE_PAGE)..end, |page| {
            page.last_used.is_some_and(|used| used < round) && std::mem::take(page).last_used.is_some()
        })
    }

    /// Releasing a part of a huge page splits it.
    pub fn forget_huge(&mut self) {
        self.pages.iter_mut().for_each(|page| page.is_huge = false);
    }

    pub fn resident_bytes(&self) -> usize {
        self.pages.iter().filter(|page| page.last_used.is_some()).count() * HUGE_PAGE
    }

    fn runs(&mut self, indices: Range<usize>, mut is_taken: impl FnMut(&mut Page) -> bool) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for index in indices.filter(|index| is_taken(&mut self.pages[*index])) {
            let offset = self.start + index * HUGE_PAGE;
            match runs.last_mut().filter(|run| run.end == offset) {
                Some(run) => run.end += HUGE_PAGE,
                None => runs.push(offset..offset + HUGE_PAGE),
            }
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_pages_that_have_long_been_unused_are_taken() {
        let at = |page: usize| (page + 1) * HUGE_PAGE;
        let mut pages = Pages::new(at(0));
        assert_eq!(pages.touch(&(at(0)..at(5) + 1), 0), 6 * HUGE_PAGE);
        assert_eq!(pages.touch(&(at(3)..at(3) + 1), 2), 0);
        assert_eq!(pages.take_unused(&(at(0) + 1..at(9)), 2), [at(1)..at(3), at(4)..at(6)]);
        assert_eq!(pages.take_unused(&(at(0) + 1..at(9)), 2), []);
        assert_eq!(pages.resident_bytes(), 2 * HUGE_PAGE);
    }
}
