//! The lists of `--inputs` and `--outputs`: one path for each rank, or one pattern for all.

use hal::Rank;
use std::path::PathBuf;

const PLACEHOLDER: &str = "{rank}";

fn pattern(list: &[PathBuf]) -> Option<&str> {
    let [only] = list else { return None };
    only.to_str().filter(|text| text.contains(PLACEHOLDER))
}

pub fn path_of(list: &[PathBuf], rank: Rank) -> PathBuf {
    pattern(list)
        .map_or_else(|| list[rank.0].clone(), |pattern| pattern.replace(PLACEHOLDER, &rank.0.to_string()).into())
}

/// How many ranks a list is for, unless it is empty or a pattern.
pub fn listed(list: &[PathBuf]) -> Option<usize> {
    Some(list.len()).filter(|count| *count > 0 && pattern(list).is_none())
}

/// How many consecutive ranks a pattern finds a file for.
pub fn found(list: &[PathBuf]) -> usize {
    (0..).take_while(|rank| pattern(list).is_some() && path_of(list, Rank(*rank)).exists()).count()
}
