//! `--benchmark`: times calls, without file I/O.

use anyhow::Result;
use hal::{Function, Job, LocalRank, Patience, Tensor};
use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

const WARM_UP_CALLS: usize = 3;

/// The last call's results, and how long each took on this rank.
pub fn time_calls(
    rank: &mut LocalRank,
    function: &Function,
    originals: &[Tensor],
    calls: usize,
    profiles: bool,
) -> Result<(Vec<Tensor>, Vec<Duration>)> {
    let (mut results, mut times) = (Vec::new(), Vec::new());
    for call in 0..WARM_UP_CALLS.saturating_add(calls) {
        if profiles && call == WARM_UP_CALLS {
            rank.start_profile();
        }
        results.clear();
        // Written afresh, as a kernel would leave them. Otherwise the peers' caches would hold them.
        let rewrite = |original: &Tensor| {
            let mut copy = rank.allocate(original.element(), original.shape())?;
            copy.copy_from_slice(original.bytes());
            copy.freeze()
        };
        let arguments = originals.iter().map(rewrite).collect::<hal::Result<Vec<_>>>()?;
        rank.barrier()?;
        let start = Instant::now();
        results = rank.call(function, &arguments)?;
        times.push(start.elapsed());
    }
    Ok((results, times.split_off(WARM_UP_CALLS)))
}

/// Prints one line from process 0. A call counts as long as its slowest rank.
pub fn report(job: &Job, function: &Function, by_local_rank: Vec<Vec<Duration>>) -> Result<()> {
    let slowest =
        |all: Vec<Vec<Duration>>| all.into_iter().reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect());
    let ranks = by_local_rank.len() * job.processes();
    let by_process =
        job.gather_on_first("finish the benchmark", Patience::WhileAlive, &slowest(by_local_rank).unwrap_or_default())?;
    let Some(mut times) = slowest(by_process) else { return Ok(()) };
    times.sort();
    let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|index| times[index].as_secs_f64() * 1e6);
    let (name, calls) = (&function.name, times.len());
    Ok(writeln!(
        io::stdout(),
        "{name}: ranks={ranks} calls={calls} median_us={median:.2} min_us={least:.2} max_us={most:.2}"
    )?)
}
