//! What the runtime must know of a function.

use manifest::native::Storage;
use std::collections::BTreeSet;

pub struct Compiled {
    pub results: Vec<Storage>,
    /// The positions of the arguments that it writes to.
    pub overwritten: BTreeSet<usize>,
    pub scratch_bytes: usize,
    pub slots: usize,
}
