//! Files that hold every rank's tensor, for one or many steps.

use crate::{
    cli::LaidOut,
    layout::{Fit, Placement, Sequence, tuple},
    npy::{Array, encode_header, read_arrays},
    staging::{SHARED_FILESYSTEM, StagedFile},
};
use anyhow::{Context, Result, bail, ensure};
use hal::{ElementType, Job, Patience, Rank, Sharding, TensorType};
use serde::{Deserialize, Serialize};
use std::{
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

/// The job that files are opened for. Every process opens the same ones, in the same order.
pub struct Site<'a> {
    pub job: &'a Job,
    pub ranks: usize,
    spans_hosts: bool,
}

/// What a file is for.
pub struct Purpose<'a> {
    /// Such as "argument 0".
    pub name: String,
    pub tensor: &'a TensorType,
    pub sharding: Option<&'a Sharding>,
}

impl<'a> Site<'a> {
    pub fn new(job: &'a Job, ranks: usize) -> Result<Self> {
        let hosts = job.all_gather("open its files", Patience::UntilTimeout, &job.host())?;
        Ok(Self { job, ranks, spans_hosts: hosts.iter().any(|host| *host != hosts[0]) })
    }

    /// Hosts that each have their own file under one name would compute with different data.
    fn check_shared(&self, path: &Path) -> Result<()> {
        if self.spans_hosts {
            let ours = fs::metadata(path).ok().map(|metadata| (metadata.len(), metadata.modified().ok()));
            let all = self.job.all_gather("open its inputs", Patience::UntilTimeout, &ours)?;
            ensure!(
                all.iter().all(|theirs| *theirs == ours),
                "the hosts do not see the same file: {SHARED_FILESYSTEM}"
            );
        }
        Ok(())
    }
}

pub struct Reader {
    pub path: PathBuf,
    pub element: ElementType,
    pub fit: Fit,
    array: Array,
    placement: Placement,
}

impl Reader {
    pub fn open(site: &Site, file: &LaidOut, purpose: &Purpose, sequence: Option<Sequence>) -> Result<Self> {
        let open = || {
            let placement = Placement::new(file.layout, site.ranks, purpose.sharding)?;
            site.check_shared(&file.path)?;
            let [array] = <[Array; 1]>::try_from(read_arrays(&file.path)?)
                .or_else(|all| bail!("found {} arrays, expected 1", all.len()))?;
            array.check_type(purpose.tensor)?;
            let fit = placement.fit(array.shape(), purpose.tensor, sequence)?;
            anyhow::Ok(Self { path: file.path.clone(), element: purpose.tensor.element, fit, array, placement })
        };
        open().with_context(|| format!("{}, for {}", file.path.display(), purpose.name))
    }

    pub fn read(&self, index: usize, rank: Rank, data: &mut [u8]) -> Result<()> {
        let region = self.placement.region(&self.fit.shape, self.fit.length, index, rank);
        self.array.read(&region, data).with_context(|| format!("cannot read {}", self.path.display()))
    }
}

/// Tensors are written as they come. The header comes last, when their shape and number are known.
pub struct Writer {
    pub staged: StagedFile,
    name: String,
    tensor: TensorType,
    placement: Placement,
    has_sequence: bool,
    header_bytes: usize,
    /// For each of this process's ranks that writes.
    written: Vec<(Rank, Mutex<Written>)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Written {
    count: usize,
    shape: Option<Vec<usize>>,
}

impl Writer {
    pub fn create(
        site: &Site,
        file: &LaidOut,
        purpose: &Purpose,
        has_sequence: bool,
        local_ranks: &[Rank],
    ) -> Result<Self> {
        let (name, tensor) = (format!("{}, for {}", file.path.display(), purpose.name), purpose.tensor.clone());
        let placement = Placement::new(file.layout, site.ranks, purpose.sharding).with_context(|| name.clone())?;
        // Leaves room for the longest lengths that are not known yet.
        let longest: Vec<usize> = tensor.shape.iter().map(|length| length.unwrap_or(1 << 48)).collect();
        let shape = [has_sequence.then_some(usize::MAX).as_slice(), &placement.whole_shape(&longest)].concat();
        let nothing = Written { count: 0, shape: tensor.static_shape() };
        Ok(Self {
            header_bytes: encode_header(tensor.element, &shape, 0)?.len(),
            written: local_ranks
                .iter()
                .filter(|rank| placement.is_writer(**rank))
                .map(|rank| (*rank, nothing.clone().into()))
                .collect(),
            staged: StagedFile::create_shared(site.job, site.spans_hosts, &file.path)?,
            name,
            tensor,
            placement,
            has_sequence,
        })
    }

    /// Adds this rank's next tensor, if its values are the ones that the file holds.
    pub fn append(&self, rank: Rank, shape: &[usize], data: &[u8]) -> Result<()> {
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
            .write(&self.staged.file, self.header_bytes as u64, self.tensor.element.bytes(), data)
            .with_context(|| self.staged.context())
    }

    /// Every process calls this, once its ranks are done.
    pub fn finish(&self, job: &Job) -> Result<()> {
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
            self.header_bytes,
        )?;
        self.staged.file.write_all_at(&header, 0).with_context(|| self.staged.context())
    }
}
