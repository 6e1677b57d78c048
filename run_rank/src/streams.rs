//! Serves a program's host streams from files.

use crate::{
    cli::{Options, StreamFile},
    site::{Purpose, Site},
    whole_array::{Reader, Writer},
};
use anyhow::{Result, bail};
use arrays::Sequence;
use files::StagedFile;
use hal::{Direction, HostStreams, Job, Module, Rank, Stream, StreamError};

enum End {
    In(Reader),
    Out(Writer),
    /// Allowed only in a module of several functions, since this one may not use the stream.
    Missing,
}

/// In the module's order.
pub struct Streams(Vec<(Stream, End)>);

fn flag(direction: Direction) -> &'static str {
    if direction == Direction::In { "--stream-in" } else { "--stream-out" }
}

fn missing(stream: &Stream) -> String {
    let (name, flag) = (&stream.name, flag(stream.direction));
    format!("stream {name} of {} has no file; give {flag} {name}:LAYOUT=FILE", stream.tensor)
}

impl Streams {
    pub fn open(site: &Site, options: &Options, module: &Module) -> Result<Self> {
        let given = |direction| if direction == Direction::In { &options.stream_in } else { &options.stream_out };
        for direction in [Direction::In, Direction::Out] {
            let known: Vec<&str> =
                module.streams().iter().filter(|it| it.direction == direction).map(|it| it.name.as_str()).collect();
            for (index, StreamFile { name, file }) in given(direction).iter().enumerate() {
                let (path, flag) = (file.path.display(), flag(direction));
                if !known.contains(&name.as_str()) {
                    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                    bail!("{path}: unknown stream {name}; the module's streams for {flag} are: {known}");
                } else if given(direction)[..index].iter().any(|earlier| earlier.name == *name) {
                    bail!("{path}: stream {name} is given to {flag} twice");
                }
            }
        }
        let open = |stream: &Stream| {
            let purpose = Purpose { name: format!("stream {}", stream.name), tensor: &stream.tensor, sharding: None };
            let end = match (given(stream.direction).iter().find(|it| it.name == stream.name), stream.direction) {
                (Some(it), Direction::In) => {
                    End::In(Reader::open(site, &it.file, &purpose, Some(Sequence { name: "transfers", needed: 0 }))?)
                }
                (Some(it), Direction::Out) => End::Out(Writer::create(site, &it.file, &purpose, true)?),
                (None, _) if module.functions().count() > 1 => End::Missing,
                (None, _) => bail!(missing(stream)),
            };
            Ok((stream.clone(), end))
        };
        module.streams().iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// `positions` has the rank's place in each stream.
    pub fn cursors<'a>(&'a self, rank: Rank, positions: &'a mut [usize]) -> Cursors<'a> {
        Cursors { streams: self, rank, positions }
    }

    pub fn writers(&self) -> impl Iterator<Item = &Writer> {
        self.0.iter().filter_map(|(_, end)| if let End::Out(writer) = end { Some(writer) } else { None })
    }

    /// The files, ready to be committed. Every process calls this.
    pub fn finish(&self, job: &Job) -> Result<Vec<&StagedFile>> {
        self.writers().map(|writer| writer.finish(job).map(|()| &*writer.staged)).collect()
    }
}

/// One rank's place in each stream. It lasts across steps.
pub struct Cursors<'a> {
    streams: &'a Streams,
    rank: Rank,
    positions: &'a mut [usize],
}

impl HostStreams for Cursors<'_> {
    fn read(&mut self, index: usize, transfer: &mut [u8]) -> Result<(), StreamError> {
        let ((stream, end), position) = (&self.streams.0[index], self.positions[index]);
        let End::In(reader) = end else { return Err(missing(stream).into()) };
        if position == reader.fit.length {
            let (name, path) = (&stream.name, reader.path.display());
            return Err(format!(
                "stream {name} ran dry: {path} holds {position} transfers, and the program wants more"
            )
            .into());
        }
        self.positions[index] += 1;
        reader.read(position, self.rank, transfer).map_err(|error| format!("{error:#}").into())
    }

    fn write(&mut self, index: usize, transfer: &[u8]) -> Result<(), StreamError> {
        let (stream, end) = &self.streams.0[index];
        let End::Out(writer) = end else { return Err(missing(stream).into()) };
        writer
            .append(self.rank, &stream.tensor.static_shape().unwrap_or_default(), transfer)
            .map_err(|error| format!("{error:#}").into())
    }
}
