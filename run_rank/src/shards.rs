//! The lists of `--inputs` and `--outputs`: one path for each rank, or one pattern for all.

use anyhow::{Result, bail};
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

/// A shell sorts `in*.npy` as text, which would give `in10.npy` to rank 2.
pub fn refuse_text_order(flag: &str, list: &[PathBuf]) -> Result<()> {
    let names = Vec::from_iter(list.iter().map(|path| path.to_string_lossy()));
    let Some(first) = names.first() else { return Ok(()) };
    let is_common = |end: &usize| names.iter().all(|name| name.starts_with(&first[..*end]));
    let common = first.char_indices().map(|(start, _)| start).take_while(is_common).last().unwrap_or(0);
    let stem = first[..common].trim_end_matches(|it: char| it.is_ascii_digit());
    let numbers =
        names.iter().map(|name| name[stem.len()..].split(|it: char| !it.is_ascii_digit()).next().unwrap_or(""));
    let numbers = Vec::from_iter(numbers);
    // Locales differ on whether 1 or 10 comes first, but not on the first digits.
    let is_text_order = !numbers.contains(&"") && numbers.is_sorted_by_key(|number| number.as_bytes()[0]);
    let Some(longer) = numbers.windows(2).position(|pair| is_text_order && pair[0].len() > pair[1].len()) else {
        return Ok(());
    };
    let rank = numbers.iter().position(|number| number.len() == numbers[longer].len()).unwrap_or(longer);
    let (name, suffix) = (&names[rank], &first[stem.len() + numbers[0].len()..]);
    bail!(
        "{flag} lists numbered files in the order of their text, so rank {rank} would get {name}; pass '{stem}{PLACEHOLDER}{suffix}'"
    )
}
