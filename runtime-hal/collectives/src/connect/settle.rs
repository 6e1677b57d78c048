//! Puts a process's pools where its ranks are, and shows the placement on request.

use super::census::Census;
use crate::{
    job::{Job, host_name},
    memory::Segment,
    model::{Result, Setting},
    mpi,
    system::numa,
};
use std::io::{self, Write};

pub fn settle(job: &Job, census: &Census, mut segment: Segment) -> Result<Segment> {
    segment.allowance = census.allowance;
    let share = match census.placement.cores_for_each(0..census.local.len()) {
        0 => "less than 1".into(),
        cores => cores.to_string(),
    };
    let place = |(index, rank): (usize, usize)| {
        let area = census.placement.area(index);
        let pool = match area.node.map(|node| (node, segment.prefer_node(census.seats[rank], node))) {
            None => String::new(),
            Some((node, Ok(()))) => format!(" on node {node}, with its pool"),
            Some((node, Err(reason))) => format!(" on node {node}, without its pool: {reason}"),
        };
        format!("  rank {rank}: {share} of cores {}{pool}\n", numa::format_list(&area.cores))
    };
    let ranks: String = census.local.clone().enumerate().map(place).collect();
    if Setting("SHOW_PLACEMENT").choose(&["0", "1"])? == "1" {
        let library = job.watch().transport.as_ref().and_then(|_| mpi::library().ok());
        let library = library.map_or(String::new(), |library| format!(", using {library}"));
        let limit = census.allowance.map_or(String::new(), |it| format!(", limited to {} MiB", it.bytes >> 20));
        let text = format!("process {} on {}{library}{limit}\n{ranks}", job.process(), host_name());
        // One write, so that it stays in one piece among the other processes'.
        let _ = io::stderr().write_all(text.as_bytes());
    }
    Ok(segment)
}
