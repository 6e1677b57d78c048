//! A sum of doubles, block by block, whose error does not grow with the number of blocks.

/// It never falls when a term is positive.
#[derive(Clone, Copy, Default)]
pub struct CompensatedSum {
    earlier_blocks: f64,
    this_block: f64,
}

impl CompensatedSum {
    /// Gives the total so far.
    #[inline]
    pub fn add(&mut self, term: f64) -> f64 {
        self.this_block += term;
        self.earlier_blocks + self.this_block
    }

    /// The next block starts from what rounding has lost here (Knuth's two-sum).
    #[inline]
    pub fn end_block(&mut self) {
        let total = self.earlier_blocks + self.this_block;
        let taken = total - self.earlier_blocks;
        let lost = (self.earlier_blocks - (total - taken)) + (self.this_block - taken);
        *self = Self { earlier_blocks: total, this_block: if lost.is_finite() { lost } else { 0.0 } };
    }

    /// Adds the sum of a whole block.
    pub(crate) fn add_block(&mut self, sum: f64) -> f64 {
        let total = self.add(sum);
        self.end_block();
        total
    }
}
