//! A session's function on one job: what it does there, without the host's lock.

use super::streams::Queues;
use crate::{
    failure::{Result, failure, invalid},
    host::host,
    job::queue::Queue,
};
use arrays::{GlobalArray, Layout, Placement, Sequence, Sharing, Tiling, scatter, tuple};
use collectives::{INTERRUPT_POLL, lock};
use hal::{Function, Port, Program, Rank, Stream, Tensor};
use std::{
    mem,
    sync::{Arc, Mutex},
};

pub struct LoadedFunction {
    pub program: Program,
    pub queue: Arc<Queue>,
    pub function: Arc<Function>,
    /// By local rank. They pass to the next job.
    pub queues: Arc<[Mutex<Queues>]>,
}

/// A whole array in C order.
#[derive(Clone, Copy)]
pub struct HostArray<'a> {
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

/// An argument, as the caller has it.
pub enum Source<'a> {
    Host(HostArray<'a>),
    Ranks(GlobalArray),
}

impl LoadedFunction {
    /// An array without a sharding has a row for each rank.
    fn placement(&self, sharding: Option<&hal::Sharding>) -> Result<Placement> {
        let layout = if sharding.is_some() { Layout::Sharded } else { Layout::Each };
        Placement::new(layout, self.program.members().len(), sharding).map_err(failure)
    }

    /// Fails unless argument `index`, which messages call `name`, may have this global shape.
    pub fn tiling(&self, index: usize, source: &Source, name: &str) -> Result<Tiling> {
        let whole = match source {
            Source::Host(array) => array.shape.to_vec(),
            Source::Ranks(array) => array.tiling.whole_shape(),
        };
        let port = &self.function.arguments[index];
        let placement = self.placement(port.sharding.as_ref())?;
        let shape = placement.shard_shape(&whole, &port.tensor);
        let shape =
            shape.map_err(|expected| invalid(format!("{name} has shape {}, expected {expected}", tuple(&whole))))?;
        Ok(Tiling::new(&self.program, port.tensor.element, shape, placement))
    }

    /// The array as argument `index`. This takes a turn, if it [needs the peers](Source::needs_peers).
    pub fn place(&self, index: usize, source: &Source, name: &str) -> Result<GlobalArray> {
        let tiling = self.tiling(index, source, name)?;
        let sharing = if self.function.arguments[index].is_only_read { Sharing::OnHost } else { Sharing::None };
        let (whole, bytes) = match source {
            Source::Ranks(array) => return array.reshard(&self.program, tiling, sharing).map_err(failure),
            Source::Host(array) => (array.bytes, tiling.element.bytes()),
        };
        if tiling.is_replicated_across_processes() {
            let digest = |rank| Ok::<_, hal::Error>(tiling.region(rank).digest(bytes, whole));
            let found = self.queue.ranks.peers().and_then(|peers| tiling.find_disagreement(&peers, digest));
            if let Some([first, other]) = found.map_err(failure)? {
                return Err(failure(format!(
                    "{name} is replicated, but process {first} and process {other} have different values for it"
                )));
            }
        }
        let fill = |rank: Rank, tile: &mut [u8]| {
            tiling.region(rank).extract(bytes, whole, tile);
            Ok::<_, hal::Error>(())
        };
        Ok(GlobalArray { tensors: scatter(&self.program, &tiling, sharing, fill).map_err(failure)?, tiling })
    }

    /// An argument of which nobody else has a clone is updated in place. Ctrl-C ends the job.
    pub fn call(&self, arguments: Vec<GlobalArray>) -> Result<Vec<GlobalArray>> {
        let local = self.program.local_ranks();
        let by_rank = transposed(arguments.into_iter().map(|array| array.tensors), local.len());
        let by_rank: Vec<Mutex<Vec<Tensor>>> = by_rank.into_iter().map(Mutex::new).collect();
        let (function, queues, first) =
            (self.function.clone(), self.queues.clone(), local.first().map_or(0, |it| it.0));
        let mut running = self.program.start(move |rank| {
            let index = rank.rank().0 - first;
            let arguments = mem::take(&mut *lock(&by_rank[index]));
            rank.call_donating(&function, arguments, &mut *lock(&queues[index]))
        });
        let results = loop {
            if let Some(results) = running.wait(INTERRUPT_POLL).map_err(failure)? {
                break results;
            }
            let rank = Rank(self.queue.ranks.local().start);
            host()
                .check_interrupt()
                .inspect_err(|_| _ = self.queue.ranks.job().fail(format!("{rank} was interrupted")))?;
        };
        let ports = &self.function.results;
        ports.iter().zip(transposed(results, ports.len())).map(|(port, tensors)| self.result(port, tensors)).collect()
    }

    fn result(&self, port: &Port, tensors: Vec<Tensor>) -> Result<GlobalArray> {
        let shape = tensors.first().map(|it| it.shape().to_vec()).or(port.tensor.static_shape()).unwrap_or_default();
        let tiling = Tiling::new(&self.program, port.tensor.element, shape, self.placement(port.sharding.as_ref())?);
        Ok(GlobalArray { tiling, tensors })
    }

    /// `transfers` has the shape (transfers, ranks, ...).
    pub fn feed(&self, (index, stream): (usize, &Stream), transfers: HostArray) -> Result {
        let (placement, bytes) = (self.placement(None)?, stream.tensor.element.bytes());
        let fit = placement.fit(transfers.shape, &stream.tensor, Some(Sequence { name: "transfers", needed: 0 }));
        let fit = fit.map_err(|error| invalid(format!("stream {}: {error}", stream.name)))?;
        for (rank, queues) in self.program.local_ranks().iter().zip(&*self.queues) {
            lock(queues).transfers[index].extend((0..fit.length).map(|number| {
                let mut transfer = vec![0; fit.shape.iter().product::<usize>() * bytes];
                placement.region(&fit.shape, fit.length, number, *rank).extract(bytes, transfers.bytes, &mut transfer);
                transfer
            }));
        }
        Ok(())
    }

    /// What the program has written, in the shape (ranks, transfers, ...).
    pub fn take(&self, (index, stream): (usize, &Stream)) -> Result<GlobalArray> {
        let take = |(rank, queues): (&Rank, &Mutex<Queues>)| {
            let transfers = Vec::from(mem::take(&mut lock(queues).transfers[index]));
            let shape = [vec![transfers.len()], stream.tensor.static_shape().unwrap_or_default()].concat();
            let mut all = self.program.allocate(*rank, stream.tensor.element, &shape)?;
            all.copy_from_slice(&transfers.concat());
            all.freeze()
        };
        let tensors: hal::Result<Vec<Tensor>> =
            self.program.local_ranks().iter().zip(&*self.queues).map(take).collect();
        let tensors = tensors.map_err(failure)?;
        let tiling =
            Tiling::new(&self.program, stream.tensor.element, tensors[0].shape().to_vec(), self.placement(None)?);
        Ok(GlobalArray { tiling, tensors })
    }
}

impl Source<'_> {
    /// Whether every process must take part in laying it out as `target`.
    pub fn needs_peers(&self, target: &Tiling) -> bool {
        match self {
            Self::Host(_) => target.is_replicated_across_processes(),
            Self::Ranks(array) => array.crosses_processes_to(target),
        }
    }
}

fn transposed<T>(rows: impl IntoIterator<Item = Vec<T>>, width: usize) -> Vec<Vec<T>> {
    let mut columns: Vec<Vec<T>> = (0..width).map(|_| Vec::new()).collect();
    rows.into_iter().for_each(|row| columns.iter_mut().zip(row).for_each(|(column, item)| column.push(item)));
    columns
}
