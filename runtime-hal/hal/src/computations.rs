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
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Computation {
    pub name: String,
    /// Of one of its ops, as `file:line`.
    pub location: Option<String>,
    pub runs: u64,
    pub time: Duration,
    /// Nothing, unless the program was loaded [for a projection](crate::SessionOptions::projected_workers).
    pub projected: Projected,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub time: Duration,
    pub projected: Projected,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { time: self.time + other.time, projected: self.projected + other.projected }
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { time: self.time - other.time, projected: self.projected - other.projected }
    }
}

impl Computation {
    fn unused(name: String, location: Option<String>) -> Self {
        Self { name, location, runs: 0, time: Duration::ZERO, projected: Projected::default() }
    }

    fn charge(&mut self, runs: u64, Cost { time, projected }: Cost) {
        (self.runs, self.time, self.projected) = (self.runs + runs, self.time + time, self.projected + projected);
    }
}

impl Computations {
    /// Those with one name and location count as one.
    pub fn add(&mut self, later: Self) {
        let known = self.totals.iter().enumerate().map(|(index, it)| ((&it.name, &it.location), index));
        let known: HashMap<_, _> = known.collect();
        let found = Vec::from_iter(later.totals.iter().map(|it| known.get(&(&it.name, &it.location)).copied()));
        let mut places = Vec::new();
        for (computation, found) in later.totals.into_iter().zip(found) {
            places.push(found.unwrap_or(self.totals.len()));
            match found.map(|index| &mut self.totals[index]) {
                Some(ours) => {
                    ours.charge(computation.runs, Cost { time: computation.time, projected: computation.projected })
                }
                None => self.totals.push(computation),
            }
        }
        let spans = later.spans.into_iter().take(MAX_SPANS - self.spans.len());
        self.spans.extend(spans.map(|(index, start, time)| (places[index], start, time)));
    }
}

#[derive(Default)]
pub struct Log(Mutex<State>);

#[derive(Default)]
struct State {
    /// By the executable's address and the function's ordinal.
    indices: HashMap<[usize; 2], usize>,
    record: Computations,
    /// One moment by both clocks, while the log is recording.
    origin: Option<(Instant, SystemTime)>,
}

impl Log {
    /// `describe` gives the name and the location, the first time.
    pub fn index_of(&self, key: [usize; 2], describe: impl FnOnce() -> (String, Option<String>)) -> usize {
        let State { indices, record, .. } = &mut *lock(&self.0);
        *indices.entry(key).or_insert_with(|| {
            let (name, location) = describe();
            record.totals.push(Computation::unused(name, location));
            record.totals.len() - 1
        })
    }

    pub fn record(&self, index: usize, start: Instant, cost: Cost) {
        let state = &mut *lock(&self.0);
        let Some((instant, clock)) = state.origin else { return };
        let Computations { totals, spans } = &mut state.record;
        totals[index].charge(1, cost);
        spans.extend((spans.len() < MAX_SPANS).then(|| (index, clock + (start - instant), cost.time)));
    }

    pub fn start(&self) {
        self.finish();
        lock(&self.0).origin = Some((Instant::now(), SystemTime::now()));
    }

    pub fn finish(&self) -> Computations {
        let state = &mut *lock(&self.0);
        let unused = state.record.totals.iter().map(|it| Computation::unused(it.name.clone(), it.location.clone()));
        let fresh = Computations { totals: unused.collect(), spans: Vec::new() };
        state.origin = None;
        mem::replace(&mut state.record, fresh)
    }
}
