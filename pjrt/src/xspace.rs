//! The devices' timelines as an `XSpace`, which JAX's profiler merges into its own for Perfetto and XProf.
//!
//! The fields' numbers are those of TSL's `xplane.proto`.

use engine::Timeline;
use hal::Rank;
use prost::encoding::{bytes, int64};
use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

/// The statistic that has an event's source line.
const SOURCE: i64 = 1;

/// A name, a source line, a start and a length.
type Span<'a> = (&'a str, Option<&'a String>, SystemTime, Duration);

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn number(mut self, field: u32, number: i64) -> Self {
        int64::encode(field, &number, &mut self.0);
        self
    }

    fn text(self, field: u32, text: &str) -> Self {
        self.parts(field, [Self(text.into())])
    }

    fn parts(mut self, field: u32, parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().for_each(|part| bytes::encode(field, &part.0, &mut self.0));
        self
    }
}

pub fn encode(timelines: &[(Rank, Timeline)]) -> Vec<u8> {
    Message::default().parts(1, timelines.iter().map(|(rank, timeline)| plane(*rank, timeline))).0
}

fn plane(rank: Rank, Timeline { calls, profile }: &Timeline) -> Message {
    let (computations, collectives) = (&profile.computations, profile.collectives.events.iter());
    let computation = |&(index, start, length): &(usize, _, _)| {
        (&*computations.totals[index].name, computations.totals[index].location.as_ref(), start, length)
    };
    let lines: [(&str, Vec<Span>); 4] = [
        ("programs", calls.iter().map(|it| (&*it.program, None, it.start, it.length)).collect()),
        ("computations", computations.spans.iter().map(computation).collect()),
        (
            "collectives",
            collectives.clone().map(|it| (&*it.name, it.location.as_ref(), it.start, it.waiting + it.moving)).collect(),
        ),
        // A collective's waits are added up, and shown from its start.
        ("waits", collectives.map(|it| ("waiting for peers", it.location.as_ref(), it.start, it.waiting)).collect()),
    ];
    let mut names = HashMap::new();
    let lines = Vec::from_iter((0..).zip(lines).map(|(id, (name, spans))| line(id, name, &spans, &mut names)));
    // The viewers show no other kind of plane beside a CPU's.
    let plane = Message::default().number(1, rank.0 as i64).text(2, &format!("/device:CUSTOM:{rank}"));
    plane.parts(3, lines).parts(4, names.into_iter().map(name_entry)).parts(5, [name_entry(("source", SOURCE))])
}

/// Of the map of the events' names, or of the statistics'.
fn name_entry((name, id): (&str, i64)) -> Message {
    Message::default().number(1, id).parts(2, [Message::default().number(1, id).text(2, name)])
}

fn line<'a>(id: i64, name: &str, spans: &[Span<'a>], names: &mut HashMap<&'a str, i64>) -> Message {
    let origin = spans.iter().map(|span| span.2).min().unwrap_or_else(SystemTime::now);
    let nanoseconds = |from, to: SystemTime| to.duration_since(from).unwrap_or_default().as_nanos() as i64;
    let event = |&(name, source, start, length): &Span<'a>| {
        let (next, picoseconds) =
            (names.len() as i64 + 1, [nanoseconds(origin, start), length.as_nanos() as i64].map(|it| it * 1000));
        let event = Message::default().number(1, *names.entry(name).or_insert(next));
        let source = source.map(|source| Message::default().number(1, SOURCE).text(5, source));
        event.number(2, picoseconds[0]).number(3, picoseconds[1]).parts(4, source)
    };
    let line = Message::default().number(1, id).text(2, name).number(3, nanoseconds(SystemTime::UNIX_EPOCH, origin));
    line.parts(4, spans.iter().map(event))
}
