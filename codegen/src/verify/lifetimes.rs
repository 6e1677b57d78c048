//! Buffers that are in use at one time have different bytes of the scratch.

use super::fault::{Result, require};
use crate::plan::{Home, Layout};
use std::{collections::BTreeMap, ops::RangeInclusive};

/// `times` has, by buffer, when it is first and last used, if it is.
pub fn check(layout: &Layout, times: &[Option<RangeInclusive<usize>>]) -> Result {
    let mut extents = Vec::new();
    for (buffer, time) in layout.buffers.iter().zip(times).filter(|(buffer, _)| buffer.bytes > 0) {
        if let (Home::Scratch { offset }, Some(time)) = (buffer.home, time) {
            require(offset + buffer.bytes <= layout.scratch_bytes, "a buffer leaves the scratch")?;
            extents.push((time, offset..offset + buffer.bytes));
        }
    }
    extents.sort_by_key(|(time, _)| time.start());
    // By offset, the last buffers to have begun: where each ends, and when.
    let mut present = BTreeMap::<usize, (usize, usize)>::new();
    for (time, bytes) in extents {
        while let Some((&offset, &(_, last_use))) =
            present.range(..bytes.end).next_back().filter(|(_, (end, _))| *end > bytes.start)
        {
            require(last_use < *time.start(), "live buffers overlap")?;
            present.remove(&offset);
        }
        present.insert(bytes.start, (bytes.end, *time.end()));
    }
    Ok(())
}
