//! A function's results, to shard files or to whole arrays.

use crate::{
    binding::{Binding, Source},
    cli::Options,
    shards,
    site::{Purpose, Site},
    whole_array::Writer,
};
use anyhow::{Context, Result};
use arrays::{Placement, npy::encode_header, safetensors};
use files::StagedFile;
use hal::{Function, Job, Rank, Tensor};
use std::{
    collections::{BTreeMap, HashMap},
    io::Write,
    os::unix::fs::FileExt,
    sync::Arc,
};

#[derive(Default)]
pub struct Outputs {
    shards: BTreeMap<Rank, StagedFile>,
    /// With whether each takes every step's value, or only the last.
    arrays: Vec<(Writer, bool)>,
    /// The safetensors files that some of those are in, with their headers.
    archives: Vec<(Arc<StagedFile>, Vec<u8>)>,
}

impl Outputs {
    pub fn create(site: &Site, options: &Options, function: &Function, binding: &Binding) -> Result<Self> {
        let mut outputs = Self::default();
        for rank in site.program.local_ranks().iter().filter(|_| !options.outputs.is_empty()) {
            outputs.shards.insert(*rank, StagedFile::create(&shards::path_of(&options.outputs, *rank))?);
        }
        let steps_of =
            |index| options.steps.filter(|_| binding.carries.iter().all(|carry| carry.0 != index)).map(usize::from);
        let placement_of = |index: usize| {
            let port = &function.results[index];
            Placement::new(binding.results[index].layout(port), site.ranks(), port.sharding.as_ref())
        };
        let mut places = HashMap::new();
        for path in options.results.iter().map(|named| &named.path) {
            let (mut indices, mut tensors) = (Vec::new(), Vec::new());
            for (index, source) in binding.results.iter().enumerate().filter(|(_, source)| source.path() == path) {
                let (Source::Tensor { name, .. }, tensor) = (source, &function.results[index].tensor) else { continue };
                let shape = tensor
                    .static_shape()
                    .with_context(|| format!("result {index} has a dynamic shape; use --result"))?;
                let shape = [steps_of(index).as_slice(), &placement_of(index)?.whole_shape(&shape)].concat();
                indices.push(index);
                tensors.push((name.clone(), tensor.element, shape));
            }
            let (header, starts) = safetensors::plan(&tensors).with_context(|| path.display().to_string())?;
            let staged = site.create_shared(path)?;
            places.extend(indices.into_iter().zip(starts.into_iter().map(|start| (staged.clone(), start))));
            outputs.archives.push((staged, header));
        }
        for (index, (port, source)) in function.results.iter().zip(&binding.results).enumerate() {
            let purpose =
                Purpose { name: format!("result {index}"), tensor: &port.tensor, sharding: port.sharding.as_ref() };
            let has_steps = steps_of(index).is_some();
            let writer = match source {
                Source::Array(file, _) => Writer::create(site, file, &purpose, has_steps)?,
                Source::Tensor { .. } => {
                    Writer::within(site, places[&index].clone(), placement_of(index)?, &purpose, has_steps)
                }
            };
            outputs.arrays.push((writer, has_steps));
        }
        Ok(outputs)
    }

    pub fn writers(&self) -> impl Iterator<Item = &Writer> {
        self.arrays.iter().map(|(writer, _)| writer)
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
        self.writers().try_for_each(|writer| writer.finish(job))?;
        for (staged, header) in self.archives.iter().filter(|_| job.process() == 0) {
            staged.file.write_all_at(header, 0).with_context(|| staged.context())?;
        }
        let mut files: Vec<&StagedFile> = self.writers().map(|writer| &*writer.staged).collect();
        files.sort_by_key(|staged| &staged.path);
        files.dedup_by_key(|staged| std::ptr::from_ref(*staged));
        Ok(self.shards.values().chain(files).collect())
    }
}
