//! One trace of all ranks, in the JSON format that Perfetto opens, and a summary.

use hal::{Computation, Computations, Job, Limits, MAX_SPANS, Patience, Profile};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::{
    collections::BTreeMap,
    io::{self, Write},
    ops::Add,
    path::Path,
    time::{Duration, SystemTime},
};

const ROWS_SHOWN: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RankProfile {
    pub collectives: Profile,
    pub computations: Computations,
    /// The time in calls of the function.
    pub busy: Duration,
    /// The last program's name and its fastest call, less what a projection saves. Page faults and interruptions make the
    /// others longer, the more so the more pieces they have.
    pub fastest_call: Option<(String, Duration)>,
}

impl RankProfile {
    /// Adds the profile of a later call, which may be of another program.
    pub fn add(&mut self, Self { collectives: later, computations, busy, fastest_call }: Self) {
        let ours = &mut self.collectives;
        ours.events.extend(later.events.into_iter().take(MAX_SPANS.saturating_sub(ours.events.len())));
        ours.collectives += later.collectives;
        ours.waiting += later.waiting;
        ours.moving += later.moving;
        self.computations.add(computations);
        self.busy += busy;
        self.fastest_call = match (self.fastest_call.take(), fastest_call) {
            (Some(earlier), Some(later)) if earlier.0 == later.0 => Some(earlier.min(later)),
            (_, later) => later,
        };
    }

    /// The slowest rank is the one with the most of this: the others wait for it.
    fn working(&self) -> Duration {
        self.busy.saturating_sub(self.collectives.waiting)
    }
}

/// Every process must call this, with its own ranks' profiles. Process 0 writes the trace to `path`, and the `summary`.
pub fn write_profile(job: &Job, ours: Vec<RankProfile>, path: &Path, summary: impl Write) -> hal::Result<()> {
    let ranks = job.gather_on_first("send its profile", Patience::WhileAlive, &ours)?.concat();
    if job.process() != 0 {
        return Ok(());
    }
    files::write_whole(path, |out| write_trace(&ranks, out)).map_err(|it| hal::Error::Runtime(format!("{it:#}")))?;
    write_table(&ranks, summary).map_err(|error| hal::Error::Runtime(error.to_string()))
}

fn write_trace(ranks: &[RankProfile], mut out: impl Write) -> io::Result<()> {
    let starts = ranks.iter().filter_map(|rank| rank.collectives.events.first()).map(|event| event.start);
    let starts = starts.chain(ranks.iter().flat_map(|rank| &rank.computations.spans).map(|span| span.1));
    let origin = starts.min().unwrap_or(SystemTime::UNIX_EPOCH);
    let microseconds = |duration: Duration| duration.as_nanos() as f64 / 1e3;
    write!(out, "{{\"traceEvents\":[")?;
    for (rank, profile) in ranks.iter().enumerate() {
        let name = json!({"ph": "M", "name": "process_name", "pid": rank, "tid": rank, "args": {"name": format!("rank {rank}")}});
        write!(out, "{}\n{name}", if rank == 0 { "" } else { "," })?;
        for event in &profile.collectives.events {
            let slice = json!({
                "ph": "X", "cat": "collective", "name": event.name, "pid": rank, "tid": rank,
                "ts": microseconds(event.start.duration_since(origin).unwrap_or_default()),
                "dur": microseconds(event.waiting + event.moving + event.hidden),
                "args": {
                    "location": event.location, "bytes": event.bytes,
                    "waiting_us": microseconds(event.waiting), "moving_us": microseconds(event.moving),
                    "hidden_us": microseconds(event.hidden),
                },
            });
            write!(out, ",\n{slice}")?;
        }
        // These may overlap, which only asynchronous slices can show.
        for (id, &(index, start, time)) in profile.computations.spans.iter().enumerate() {
            let Computation { name, location, caller, .. } = &profile.computations.totals[index];
            let start = start.duration_since(origin).unwrap_or_default();
            for (phase, moment) in [("b", start), ("e", start + time)] {
                let edge = json!({
                    "ph": phase, "cat": "computation", "name": name, "pid": rank, "tid": rank, "id2": {"local": id},
                    "ts": microseconds(moment), "args": {"location": location, "caller": caller},
                });
                write!(out, ",\n{edge}")?;
            }
        }
    }
    writeln!(out, "\n]}}")?;
    out.flush()
}

fn write_table(ranks: &[RankProfile], mut out: impl Write) -> io::Result<()> {
    let mut rows: Vec<_> = ranks.iter().enumerate().collect();
    rows.sort_by_key(|(_, profile)| std::cmp::Reverse(profile.working()));
    let slowest = rows[0].0;
    rows.truncate(ROWS_SHOWN);
    rows.sort_by_key(|(rank, _)| *rank);
    writeln!(out, "rank  collectives  computing_ms  moving_ms  waiting_ms")?;
    for (rank, profile) in rows {
        let Profile { collectives, moving, waiting, .. } = profile.collectives;
        let [computing, moving, waiting] =
            [profile.working().saturating_sub(moving), moving, waiting].map(|it| it.as_secs_f64() * 1e3);
        writeln!(out, "{rank:>4}  {collectives:>11}  {computing:>12.3}  {moving:>9.3}  {waiting:>10.3}")?;
    }
    let traced = ranks[slowest].collectives.events.len();
    if (traced as u64) < ranks[slowest].collectives.collectives {
        writeln!(out, "the trace has the first {traced} collectives of each rank")?;
    }
    write_overlap(&ranks[slowest].collectives, &mut out)?;
    write_computations(&ranks[slowest], &mut out)?;
    write_projection(&ranks[slowest], &mut out)?;
    writeln!(out, "slowest: rank {slowest}")
}

/// Only if some collective has run beside the rank's computation.
fn write_overlap(Profile { events, .. }: &Profile, mut out: impl Write) -> io::Result<()> {
    #[derive(Default)]
    struct Row {
        runs: usize,
        in_flight: Duration,
        waited: Duration,
    }
    if events.iter().all(|event| event.hidden.is_zero()) {
        return Ok(());
    }
    let mut rows = BTreeMap::<_, Row>::new();
    for event in events {
        let row = rows.entry((&event.name, &event.location)).or_default();
        row.runs += 1;
        row.in_flight += event.waiting + event.moving + event.hidden;
        row.waited += event.waiting + event.moving;
    }
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, row)| std::cmp::Reverse((row.waited, row.in_flight)));
    writeln!(out, "\nin_flight_ms  waited_ms      runs  the slowest rank's collectives")?;
    for ((name, location), Row { runs, in_flight, waited }) in rows.into_iter().take(ROWS_SHOWN) {
        let [in_flight, waited] = [in_flight, waited].map(|it| it.as_secs_f64() * 1e3);
        let place = location.as_ref().map(|it| format!(" at {it}")).unwrap_or_default();
        writeln!(out, "{in_flight:>12.3}  {waited:>9.3}  {runs:>8}  {name}{place}")?;
    }
    Ok(())
}

fn write_computations(RankProfile { computations, busy, .. }: &RankProfile, mut out: impl Write) -> io::Result<()> {
    let mut rows: Vec<&Computation> = computations.totals.iter().filter(|it| it.runs > 0).collect();
    rows.sort_by_key(|it| std::cmp::Reverse(it.time));
    if rows.is_empty() {
        return Ok(());
    }
    let heads = "  total_ms   share  first_ms      runs  cores    GB/s  GFLOP/s";
    writeln!(out, "\n{heads}  the slowest rank's longest computations")?;
    for row @ Computation { runs, time, first_time, help, .. } in rows.iter().take(ROWS_SHOWN) {
        let [total, first] = [time, first_time].map(|it| it.as_secs_f64() * 1e3);
        let (share, cores) = (100.0 * time.div_duration_f64(*busy), 1.0 + help.div_duration_f64(*time));
        let [bytes, operations] = [row.bytes, row.operations].map(|each| match each * row.runs_on_all_workers as f64 {
            0.0 => String::new(),
            all => format!("{:.1}", all / time.as_nanos() as f64),
        });
        write!(
            out,
            "{total:>10.3}  {share:>5.1}%  {first:>8.3}  {runs:>8}  {cores:>5.1}  {bytes:>6}  {operations:>7}"
        )?;
        writeln!(out, "  {}", title(row))?;
    }
    let Limits { bytes, operations } = Limits::of_one_core();
    writeln!(
        out,
        "one core here reads memory at {bytes:.0} GB/s, and multiplies f32 matrices at {operations:.0} GFLOP/s"
    )
}

fn write_projection(
    RankProfile { computations, busy, fastest_call, .. }: &RankProfile,
    mut out: impl Write,
) -> io::Result<()> {
    let mut rows: Vec<&Computation> = computations.totals.iter().filter(|it| it.runs > 0).collect();
    let Some(all) = rows.iter().map(|it| it.projected).reduce(Add::add).filter(|it| it.span > 0.0) else {
        return Ok(());
    };
    let (projected, left) =
        (busy.saturating_sub(all.time_saved), |it: &Computation| it.time.saturating_sub(it.projected.time_saved));
    rows.sort_by_key(|it| std::cmp::Reverse(left(it)));
    writeln!(out, "\n  total_ms   share   workers  a projection of those, with the workers that each keeps busy")?;
    for row in rows.iter().take(ROWS_SHOWN) {
        let (milliseconds, share) = (left(row).as_secs_f64() * 1e3, 100.0 * left(row).div_duration_f64(projected));
        let workers = row.time.div_duration_f64(left(row));
        writeln!(out, "{milliseconds:>10.3}  {share:>5.1}%  {workers:>8.1}  {}", title(row))?;
    }
    let (workers, estimate) = (busy.div_duration_f64(projected), all.work / all.span);
    writeln!(out, "projected time: {:.3} ms", projected.as_secs_f64() * 1e3)?;
    if let Some((name, time)) = fastest_call {
        writeln!(out, "projected time of {name}, in its fastest call: {:.3} ms", time.as_secs_f64() * 1e3)?;
    }
    writeln!(out, "projected workers busy: {workers:.2} by the clock, {estimate:.2} by estimated cycles")
}

fn title(Computation { name, location, caller, .. }: &Computation) -> String {
    match (caller, location) {
        (Some(caller), Some(location)) => {
            let in_package = location.rsplit_once("-packages/").map_or(&location[..], |(_, rest)| rest);
            format!("{name} at {caller}, in {in_package}")
        }
        (_, Some(location)) => format!("{name} at {location}"),
        _ => name.clone(),
    }
}
