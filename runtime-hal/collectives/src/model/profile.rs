//! A record of one rank's collectives.

use super::{catalog::Catalog, fingerprint::Fingerprint};
use manifest::Scalar;
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    time::{Duration, Instant, SystemTime},
};

/// Bounds the memory of a long run. The totals go on counting.
const MAX_EVENTS: usize = 200_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    /// The first collectives, up to a limit.
    pub events: Vec<Event>,
    pub collectives: u64,
    /// The time that the rank spent waiting for peers, or for a collective in flight.
    pub waiting: Duration,
    /// The rest of its time in collectives.
    pub moving: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    pub name: String,
    pub location: Option<String>,
    /// The size of the result.
    pub bytes: u64,
    /// By the host's clock.
    pub start: SystemTime,
    pub waiting: Duration,
    pub moving: Duration,
    /// The rest of its time in flight, while the rank computed.
    pub hidden: Duration,
}

pub(crate) struct Recorder {
    origin: (Instant, SystemTime),
    totals: Profile,
    /// With its start, and its times waiting, moving and hidden.
    calls: Vec<(Fingerprint, Instant, [Duration; 3])>,
}

impl Recorder {
    pub fn new() -> Self {
        Self { origin: (Instant::now(), SystemTime::now()), totals: Profile::default(), calls: Vec::new() }
    }

    /// For a collective that the rank has run itself.
    pub fn record(&mut self, call: Fingerprint, start: Instant, waiting: Duration) {
        self.add(call, start, [waiting, start.elapsed().saturating_sub(waiting), Duration::ZERO]);
    }

    pub fn record_in_flight(&mut self, call: Fingerprint, start: Instant, awaited_since: Option<Instant>) {
        let waiting = awaited_since.map_or(Duration::ZERO, |since| since.max(start).elapsed());
        self.add(call, start, [waiting, Duration::ZERO, start.elapsed().saturating_sub(waiting)]);
    }

    fn add(&mut self, call: Fingerprint, start: Instant, times @ [waiting, moving, _]: [Duration; 3]) {
        self.totals.collectives += 1;
        self.totals.waiting += waiting;
        self.totals.moving += moving;
        if self.calls.len() < MAX_EVENTS {
            self.calls.push((call, start, times));
        }
    }

    pub fn finish(self, catalog: &Catalog) -> Profile {
        let mut locations = HashMap::new();
        let event = |(call, start, [waiting, moving, hidden]): (Fingerprint, Instant, [Duration; 3])| {
            let site = Fingerprint { sequence: 0, invocation: 0, caller: 0, ..call };
            Event {
                name: Catalog::name(&call),
                location: locations.entry(site).or_insert_with(|| catalog.location(&site)).clone(),
                bytes: call.count() * Scalar::from_code(call.scalar).map_or(0, Scalar::bytes) as u64,
                start: self.origin.1 + (start - self.origin.0),
                waiting,
                moving,
                hidden,
            }
        };
        Profile { events: self.calls.into_iter().map(event).collect(), ..self.totals }
    }
}
