//! A function's results, to shard files or to whole arrays.

use crate::{
    cli::Options,
    npy::encode_header,
    shards,
    staging::StagedFile,
    whole_array::{Purpose, Site, Writer},
};
use anyhow::{Context, Result, ensure};
use hal::{Function, Job, Rank, Tensor};
use std::{collections::BTreeMap, io::Write};

#[derive(Default)]
pub struct Outputs {
    shards: BTreeMap<Rank, StagedFile>,
    /// With whether each takes every step's value, or only the last.
    arrays: Vec<(Writer, bool)>,
}

impl Outputs {
    pub fn create(site: &Site, options: &Options, function: &Function, local_ranks: &[Rank]) -> Result<Self> {
        let mut outputs = Self::default();
        if !options.outputs.is_empty() {
            for rank in local_ranks {
                outputs.shards.insert(*rank, StagedFile::create(&shards::path_of(&options.outputs, *rank))?);
            }
            return Ok(outputs);
        }
        let (name, expected, given) = (&function.name, function.results.len(), options.result.len());
        let only_measures = given == 0 && (options.benchmark.is_some() || options.profile.is_some());
        ensure!(
            given == expected || only_measures,
            "'{name}' has {expected} results, but {given} were given; use --outputs, or one --result for each"
        );
        for (index, (port, file)) in function.results.iter().zip(&options.result).enumerate() {
            let purpose =
                Purpose { name: format!("result {index}"), tensor: &port.tensor, sharding: port.sharding.as_ref() };
            let has_steps = options.steps.is_some() && options.carry.iter().all(|carry| carry.result != index);
            outputs.arrays.push((Writer::create(site, file, &purpose, has_steps, local_ranks)?, has_steps));
        }
        Ok(outputs)
    }

    pub fn write(&self, rank: Rank, results: &[Tensor], is_last_step: bool) -> Result<()> {
        for ((writer, _), result) in
            self.arrays.iter().zip(results).filter(|((_, has_steps), _)| *has_steps || is_last_step)
        {
            writer.append(rank, result.shape(), result.bytes())?;
        }
        let Some(shard) = self.shards.get(&rank).filter(|_| is_last_step) else { return Ok(()) };
        for result in results {
            let header = encode_header(result.element(), result.shape(), 0)?;
            [&header, result.bytes()]
                .iter()
                .try_for_each(|bytes| (&shard.file).write_all(bytes))
                .with_context(|| shard.context())?;
        }
        Ok(())
    }

    /// The files, ready to be committed. Every process calls this.
    pub fn finish(&self, job: &Job) -> Result<Vec<&StagedFile>> {
        self.arrays.iter().try_for_each(|(writer, _)| writer.finish(job))?;
        Ok(self.shards.values().chain(self.arrays.iter().map(|(writer, _)| &writer.staged)).collect())
    }
}
