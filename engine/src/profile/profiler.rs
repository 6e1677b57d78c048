//! Records the calls that the devices make: all of them for a file, or those during a trace.

use super::report::{RankProfile, write_profile};
use crate::{
    failure::{Result, failure},
    program::compiled::Moves,
};
use collectives::lock;
use hal::{Job, LocalRank, MAX_SPANS};
use std::{
    io, mem,
    path::{self, Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

pub struct Profiler {
    path: Option<PathBuf>,
    is_tracing: AtomicBool,
    /// By local device: what is for the file, and what is for the trace.
    records: Box<[Mutex<(RankProfile, Timeline)>]>,
}

/// One device's part in a trace.
#[derive(Default)]
pub struct Timeline {
    pub calls: Vec<CallSpan>,
    pub profile: RankProfile,
}

pub struct CallSpan {
    pub program: Arc<str>,
    pub start: SystemTime,
    pub length: Duration,
}

impl Profiler {
    /// Fails at once if process 0 will not be able to write the file.
    pub fn new(path: Option<&Path>, job: &Job, local_devices: usize) -> Result<Self> {
        let path = path.map(path::absolute).transpose().map_err(failure)?;
        if let Some(path) = path.as_ref().filter(|_| job.process() == 0) {
            files::StagedFile::create(path).map_err(|error| failure(job.fail(format!("{error:#}"))))?;
        }
        Ok(Self { path, is_tracing: false.into(), records: (0..local_devices).map(|_| Mutex::default()).collect() })
    }

    pub fn has_file(&self) -> bool {
        self.path.is_some()
    }

    pub fn is_recording(&self) -> bool {
        self.has_file() || self.is_tracing.load(Relaxed)
    }

    pub fn start_trace(&self) {
        self.finish_trace();
        self.is_tracing.store(true, Relaxed);
    }

    /// By local device.
    pub fn finish_trace(&self) -> Vec<Timeline> {
        self.is_tracing.store(false, Relaxed);
        self.records.iter().map(|record| mem::take(&mut lock(record).1)).collect()
    }

    /// Puts `call` in the trace, if there is one. `index` is the device's among the process's.
    pub fn span<T>(&self, index: usize, program: &Arc<str>, call: impl FnOnce() -> T) -> T {
        if !self.is_tracing.load(Relaxed) {
            return call();
        }
        let (start, clock, value) = (SystemTime::now(), Instant::now(), call());
        let calls = &mut lock(&self.records[index]).1.calls;
        calls.extend((calls.len() < MAX_SPANS).then(|| CallSpan {
            program: program.clone(),
            start,
            length: clock.elapsed(),
        }));
        value
    }

    /// Records the collectives and computations of `call`.
    pub fn record<T>(
        &self,
        index: usize,
        (program, moves): (&str, &Moves),
        rank: &mut LocalRank,
        call: impl FnOnce(&mut LocalRank) -> T,
    ) -> T {
        rank.start_profile();
        let start = Instant::now();
        let value = call(rank);
        let busy = start.elapsed();
        let (collectives, mut computations) = (rank.finish_profile(), rank.finish_timing_computations());
        for location in computations.totals.iter_mut().flat_map(|it| [&mut it.location, &mut it.caller]).flatten() {
            moves.get(location).inspect(|moved| location.clone_from(moved));
        }
        let saved = computations.totals.iter().map(|it| it.projected.time_saved).sum();
        let fastest_call = Some((program.into(), busy.saturating_sub(saved)));
        let profile = RankProfile { collectives, computations, busy, fastest_call };
        let (whole, trace) = &mut *lock(&self.records[index]);
        if self.is_tracing.load(Relaxed) {
            trace.profile.add(profile.clone());
        }
        if self.has_file() {
            whole.add(profile);
        }
        value
    }

    /// Every process must call this. The summary goes to standard error, since the output is the program's.
    pub fn write_file(&self, job: &Job) -> Result {
        let Some(path) = &self.path else { return Ok(()) };
        let ours = self.records.iter().map(|record| mem::take(&mut lock(record).0)).collect();
        Ok(write_profile(job, ours, path, io::stderr())?)
    }
}
