//! Files that hold every rank's tensor, for one or many steps.

use crate::{
    cli::LaidOut,
    records::Records,
    site::{Purpose, Site},
};
use anyhow::{Context, Result, bail, ensure};
use arrays::{
    Fit, Layout, Placement, Sequence, Sharing, Tiling,
    npy::{Array, encode_header, read_arrays},
    tuple,
};
use files::StagedFile;
use hal::{ElementType, Job, Patience, Program, Rank, Tensor, TensorType};
use serde::{Deserialize, Serialize};
use std::{
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};
use xxhash_rust::xxh3::Xxh3;

pub struct Reader {
    pub path: PathBuf,
    pub element: ElementType,
    pub fit: Fit,
    array: Array,
    tiling: Tiling,
}

impl Reader {
    pub fn open(site: &Site, file: &LaidOut, purpose: &Purpose, sequence: Option<Sequence>) -> Result<Self> {
        let open = || {
            let is_common = site.is_common(&file.path)?;
            let [array] = <[Array; 1]>::try_from(read_arrays(&file.path)?)
                .or_else(|all| bail!("found {} arrays, expected 1", all.len()))?;
            Self::of(site, (array, &file.path), file.layout, purpose, sequence, is_common)
        };
        open().with_context(|| format!("{}, for {}", file.path.display(), purpose.name))
    }

    /// Unless the file `is_common` to all processes, this compares the parts that several of them read.
    pub fn of(
        site: &Site,
        (array, path): (Array, &Path),
        layout: Layout,
        purpose: &Purpose,
        sequence: Option<Sequence>,
        is_common: bool,
    ) -> Result<Self> {
        let (placement, element) = (Placement::new(layout, site.ranks(), purpose.sharding)?, purpose.tensor.element);
        array.check_type(purpose.tensor)?;
        let fit = placement.fit(array.shape(), purpose.tensor, sequence)?;
        let tiling = Tiling::new(site.program, element, fit.shape.clone(), placement);
        let reader = Self { path: path.into(), element, fit, array, tiling };
        if !is_common && reader.tiling.is_replicated_across_processes() {
            reader.check_replicas(site.program, sequence.map(|it| it.needed).filter(|needed| *needed > 0))?;
        }
        Ok(reader)
    }

    fn check_replicas(&self, program: &Program, needed: Option<usize>) -> Result<()> {
        let digest = |rank| {
            let (mut hasher, mut tile) = (Xxh3::new(), vec![0; self.tiling.bytes()]);
            for index in 0..needed.unwrap_or(self.fit.length) {
                self.read(index, rank, &mut tile)?;
                hasher.update(&tile);
            }
            anyhow::Ok(hasher.digest())
        };
        match self.tiling.find_disagreement(&program.job_ranks().peers()?, digest)? {
            Some([first, other]) => {
                bail!("it is replicated, but process {first} and process {other} have different values")
            }
            None => Ok(()),
        }
    }

    /// The first tensor of each local rank.
    pub fn scatter(&self, program: &Program, sharing: Sharing) -> Result<Vec<Tensor>> {
        arrays::scatter(program, &self.tiling, sharing, |rank, tile| self.read(0, rank, tile))
    }

    pub fn read(&self, index: usize, rank: Rank, data: &mut [u8]) -> Result<()> {
        let region = self.tiling.placement.region(&self.fit.shape, self.fit.length, index, rank);
        self.array.read(&region, data).with_context(|| format!("cannot read {}", self.path.display()))
    }
}

/// Tensors are written as they come. The header comes last, when their shape and number are known.
pub struct Writer {
    pub staged: Arc<StagedFile>,
    name: String,
    tensor: TensorType,
    placement: Placement,
    has_sequence: bool,
    data_start: u64,
    /// Otherwise it is one of the tensors of a file that someone else writes the header of.
    is_npy: bool,
    /// Where a checkpoint finds what has been written, and under which slot.
    journal: Option<(Arc<Records>, usize)>,
    /// For each of this process's ranks that writes.
    written: Vec<(Rank, Mutex<Written>)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Written {
    count: usize,
    shape: Option<Vec<usize>>,
}

impl Writer {
    pub fn create(site: &Site, file: &LaidOut, purpose: &Purpose, has_sequence: bool) -> Result<Self> {
        let name = format!("{}, for {}", file.path.display(), purpose.name);
        let placement = Placement::new(file.layout, site.ranks(), purpose.sharding).context(name)?;
        // Leaves room for the longest lengths that are not known yet.
        let longest: Vec<usize> = purpose.tensor.shape.iter().map(|length| length.unwrap_or(1 << 48)).collect();
        let shape = [has_sequence.then_some(usize::MAX).as_slice(), &placement.whole_shape(&longest)].concat();
        let header_bytes = encode_header(purpose.tensor.element, &shape, 0)?.len() as u64;
        let place = (site.create_shared(&file.path)?, header_bytes);
        Ok(Self { is_npy: true, ..Self::within(site, place, placement, purpose, has_sequence) })
    }

    pub fn within(
        site: &Site,
        (staged, data_start): (Arc<StagedFile>, u64),
        placement: Placement,
        purpose: &Purpose,
        has_sequence: bool,
    ) -> Self {
        let (name, tensor) = (format!("{}, for {}", staged.path.display(), purpose.name), purpose.tensor.clone());
        let nothing = || Mutex::new(Written { count: 0, shape: tensor.static_shape() });
        let writers = site.program.local_ranks().iter().filter(|rank| placement.is_writer(**rank));
        let (written, journal) = (writers.map(|rank| (*rank, nothing())).collect(), site.next_slot());
        Self { staged, name, tensor, placement, has_sequence, data_start, is_npy: false, journal, written }
    }

    /// Adds this rank's next tensor, if its values are the ones that the file holds.
    pub fn append(&self, rank: Rank, shape: &[usize], data: &[u8]) -> Result<()> {
        self.put(rank, shape, data)?;
        let journal = self.journal.as_ref().filter(|_| self.has_sequence && self.placement.is_writer(rank));
        journal.map_or(Ok(()), |(journal, slot)| journal.append(*slot, vec![rank], shape, data))
    }

    /// As [`Self::append`], for a tensor that the journal already has.
    pub fn put(&self, rank: Rank, shape: &[usize], data: &[u8]) -> Result<()> {
        let Ok(index) = self.written.binary_search_by_key(&rank, |(rank, _)| *rank) else { return Ok(()) };
        let written = &mut *self.written[index].1.lock().unwrap_or_else(PoisonError::into_inner);
        let first = written.shape.get_or_insert_with(|| shape.to_vec());
        ensure!(
            first == shape,
            "{}: its shape changes between steps, from {} to {}",
            self.name,
            tuple(first),
            tuple(shape)
        );
        let region = self.placement.region(shape, written.count + 1, written.count, rank);
        written.count += 1;
        region
            .write(&self.staged.file, self.data_start, self.tensor.element.bytes(), data)
            .with_context(|| self.staged.context())
    }

    /// Every process calls this, once its ranks are done.
    pub fn finish(&self, job: &Job) -> Result<()> {
        if !self.is_npy {
            return Ok(());
        }
        self.staged.flush()?;
        let copy = |(rank, written): &(Rank, Mutex<Written>)| {
            (*rank, written.lock().unwrap_or_else(PoisonError::into_inner).clone())
        };
        let all = job
            .gather_on_first(
                "finish its steps",
                Patience::WhileAlive,
                &self.written.iter().map(copy).collect::<Vec<_>>(),
            )?
            .concat();
        let Some((first, expected)) = all.first() else { return Ok(()) };
        if let Some((other, found)) = all.iter().find(|(_, written)| written != expected) {
            let describe = |written: &Written| {
                format!("{} of shape {}", written.count, tuple(written.shape.as_deref().unwrap_or_default()))
            };
            bail!(
                "{}: the ranks' tensors do not make one array: {first} gave {}, and {other} gave {}",
                self.name,
                describe(expected),
                describe(found)
            );
        }
        let whole = self.placement.whole_shape(expected.shape.as_deref().unwrap_or_default());
        let header = encode_header(
            self.tensor.element,
            &[self.has_sequence.then_some(expected.count).as_slice(), &whole].concat(),
            self.data_start as usize,
        )?;
        self.staged.file.write_all_at(&header, 0).with_context(|| self.staged.context())
    }
}
