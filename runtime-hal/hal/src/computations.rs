//! A record of the time that one rank spends in each of a program's computations.

use collectives::lock;
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    mem,
    ops::{Add, Sub},
    sync::Mutex,
    time::{Duration, Instant, SystemTime},
};
use workers::Projected;

/// Bounds the memory of a long run. The totals go on counting.
pub const MAX_SPANS: usize = 200_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Computations {
    pub totals: Vec<Computation>,
    /// The first runs, up to a limit: each one's index in the totals, its start by the host's clock, and its length.
    pub spans: Vec<(usize, SystemTime, Duration)>,
}

/// Some ops that the compiler has fused, or a kernel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Computation {
    pub name: String,
    /// Of one of its ops, as `file:line`.
    pub location: Option<String>,
    /// If that is in an installed library, the user's own line that led there.
    pub caller: Option<String>,
    /// What one run reads and writes, and its arithmetic. They are zero where that is not known.
    pub bytes: f64,
    pub operations: f64,
    pub runs: u64,
    /// With those of the tiles that other workers ran meanwhile, as an estimate.
    pub runs_on_all_workers: u64,
    pub time: Duration,
    /// The part of that which was in the first call of its program.
    pub first_time: Duration,
    /// For how long other workers shared it, added over them.
    pub help: Duration,
    /// Nothing, unless the program was loaded [for a projection](crate::SessionOptions::projected_workers).
    pub projected: Projected,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub time: Duration,
    pub help: Duration,
    pub projected: Projected,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { time: self.time + other.time, help: self.help + other.help, projected: self.projected + other.projected }
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let (time, help) = (self.time.saturating_sub(other.time), self.help.saturating_sub(other.help));
        Self { time, help, projected: self.projected - other.projected }
    }
}

/// Computations with the same count as one.
type Identity = (String, Option<String>, Option<String>, [u64; 2]);

impl Computation {
    pub(crate) fn new(name: String, location: Option<String>) -> Self {
        Self { name, location, ..Self::default() }
    }

    fn identity(&self) -> Identity {
        (self.name.clone(), self.location.clone(), self.caller.clone(), [self.bytes, self.operations].map(f64::to_bits))
    }

    fn unused(&self) -> Self {
        let Self { name, location, caller, bytes, operations, .. } = self.clone();
        Self { name, location, caller, bytes, operations, ..Self::default() }
    }

    fn charge(&mut self, Cost { time, help, projected }: Cost) {
        (self.time, self.help, self.projected) = (self.time + time, self.help + help, self.projected + projected);
    }
}

impl Computations {
    pub fn add(&mut self, later: Self) {
        let mut known = HashMap::<_, _>::from_iter(self.totals.iter().map(Computation::identity).zip(0..));
        let mut places = Vec::new();
        for computation in later.totals {
            let place = self.place_of(&computation, &mut known);
            let (ours, Computation { time, help, projected, .. }) = (&mut self.totals[place], &computation);
            ours.charge(Cost { time: *time, help: *help, projected: *projected });
            ours.runs += computation.runs;
            ours.runs_on_all_workers += computation.runs_on_all_workers;
            ours.first_time += computation.first_time;
            places.push(place);
        }
        let spans = later.spans.into_iter().take(MAX_SPANS - self.spans.len());
        self.spans.extend(spans.map(|(index, start, time)| (places[index], start, time)));
    }

    fn place_of(&mut self, computation: &Computation, known: &mut HashMap<Identity, usize>) -> usize {
        *known.entry(computation.identity()).or_insert_with(|| {
            self.totals.push(computation.unused());
            self.totals.len() - 1
        })
    }
}

#[derive(Default)]
pub struct Log(Mutex<State>);

#[derive(Default)]
struct State {
    /// By the executable's address and the function's ordinal.
    indices: HashMap<[usize; 2], Option<usize>>,
    known: HashMap<Identity, usize>,
    record: Computations,
    /// One moment by both clocks, while the log is recording.
    origin: Option<(Instant, SystemTime)>,
}

impl Log {
    /// `describe` is called the first time. It gives `None` for what is not to be recorded.
    pub fn index_of(&self, key: [usize; 2], describe: impl FnOnce() -> Option<Computation>) -> Option<usize> {
        let State { indices, known, record, .. } = &mut *lock(&self.0);
        *indices.entry(key).or_insert_with(|| Some(record.place_of(&describe()?, known)))
    }

    /// So many `copies` of the computation ran side by side.
    pub fn record(&self, index: usize, start: Instant, cost: Cost, is_first_call: bool, copies: u32) {
        let state = &mut *lock(&self.0);
        let Some((instant, clock)) = state.origin else { return };
        let Computations { totals, spans } = &mut state.record;
        let total = &mut totals[index];
        total.charge(cost);
        total.runs += 1;
        total.runs_on_all_workers += u64::from(copies);
        total.first_time += if is_first_call { cost.time } else { Duration::ZERO };
        spans.extend((spans.len() < MAX_SPANS).then(|| (index, clock + (start - instant), cost.time)));
    }

    pub fn start(&self) {
        self.finish();
        lock(&self.0).origin = Some((Instant::now(), SystemTime::now()));
    }

    pub fn finish(&self) -> Computations {
        let state = &mut *lock(&self.0);
        let unused = state.record.totals.iter().map(Computation::unused);
        let fresh = Computations { totals: unused.collect(), spans: Vec::new() };
        state.origin = None;
        mem::replace(&mut state.record, fresh)
    }
}
