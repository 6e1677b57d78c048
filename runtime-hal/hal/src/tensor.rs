//! Tensors in a rank's memory.

use crate::{
    error::{Error, Result},
    iree::{Access, BufferView},
};
use collectives::{Block, Loan, Pool};
use manifest::{ElementType, TensorType};
use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
};
use workers::{BYTES_COPIED_IN_A_CYCLE, Workers};

/// The most dimensions that a tensor can have, as in NumPy.
pub const MAX_TENSOR_RANK: usize = 64;

/// An argument or a result: dense, row-major and immutable. Cloning copies no data.
#[derive(Clone)]
pub struct Tensor(Arc<Contents>);

struct Contents {
    element: ElementType,
    shape: Vec<usize>,
    view: BufferView,
}

/// A tensor that is still being filled. It dereferences to its bytes, which start unspecified.
pub struct TensorMut {
    element: ElementType,
    shape: Vec<usize>,
    block: Block,
}

fn byte_length(element: ElementType, shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(element.bytes(), |bytes, length| bytes.checked_mul(*length))
}

impl Tensor {
    pub(crate) fn new(element: ElementType, view: BufferView) -> Result<Self> {
        let shape = view.shape();
        if byte_length(element, &shape) != Some(view.bytes().len()) {
            return Err(Error::Module(format!(
                "the module gave {} bytes for a {}",
                view.bytes().len(),
                TensorType::new(element, &shape)
            )));
        }
        Ok(Self(Arc::new(Contents { element, shape, view })))
    }

    pub(crate) fn view(&self) -> &BufferView {
        &self.0.view
    }

    /// Whether nothing else can see its bytes.
    pub(crate) fn is_sole_owner(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some_and(|contents| contents.view.is_sole_owner())
    }

    pub(crate) fn copied(&self, pool: &Pool, workers: Workers) -> Result<Self> {
        let (mut copy, bytes) = (TensorMut::new(pool, self.element(), self.shape())?, self.bytes());
        let cycles = (bytes.len() / BYTES_COPIED_IN_A_CYCLE) as u64;
        workers.share_rows(&mut copy, 1, cycles, |first, run| run.copy_from_slice(&bytes[first..][..run.len()]));
        copy.freeze()
    }

    /// Its bytes, as a tensor of as many.
    pub(crate) fn viewed_as(&self, element: ElementType, shape: &[usize]) -> Result<Self> {
        if (element, shape) == (self.element(), self.shape()) {
            return Ok(self.clone());
        }
        Self::new(element, self.view().reshaped(element.bytes(), shape)?)
    }

    /// Whether it is read-only even to a call that it is donated to, so that several ranks can use it at once.
    pub fn is_shared(&self) -> bool {
        !self.0.view.is_writable()
    }

    pub fn element(&self) -> ElementType {
        self.0.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.view.bytes()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", TensorType::new(self.element(), self.shape()))
    }
}

impl TensorMut {
    pub(crate) fn new(pool: &Pool, element: ElementType, shape: &[usize]) -> Result<Self> {
        Ok(Self { element, shape: shape.to_vec(), block: pool.allocate(checked_length(element, shape)?)? })
    }

    pub(crate) fn on(block: Block, element: ElementType, shape: &[usize]) -> Self {
        Self { element, shape: shape.to_vec(), block }
    }

    pub(crate) fn to_lend(
        pool: &Pool,
        element: ElementType,
        shape: &[usize],
        borrowers: usize,
    ) -> Result<(Self, Loan)> {
        let (block, loan) = pool.allocate_to_lend(checked_length(element, shape)?, borrowers)?;
        Ok((Self { element, shape: shape.to_vec(), block }, loan))
    }

    /// # Safety
    /// As for [`Pool::borrow`], but for the length, which is checked.
    pub(crate) unsafe fn borrow(pool: &Pool, element: ElementType, shape: &[usize], loan: Loan) -> Result<Self> {
        let length = Some(checked_length(element, shape)?).filter(|length| *length < loan[1] - loan[0]);
        let length = length.ok_or_else(|| Error::Invalid("the processes give an array different shapes".into()))?;
        // SAFETY: guaranteed by the caller.
        Ok(Self { element, shape: shape.to_vec(), block: unsafe { pool.borrow(loan, length) } })
    }

    pub fn freeze(self) -> Result<Tensor> {
        self.freeze_as(Access::Writable)
    }

    /// A tensor that [is shared](Tensor::is_shared).
    pub fn freeze_shared(self) -> Result<Tensor> {
        self.freeze_as(Access::ReadOnly)
    }

    fn freeze_as(self, access: Access) -> Result<Tensor> {
        Tensor::new(self.element, BufferView::new(self.block, access, self.element.bytes(), &self.shape)?)
    }
}

fn checked_length(element: ElementType, shape: &[usize]) -> Result<usize> {
    if shape.len() > MAX_TENSOR_RANK {
        return Err(Error::Invalid(format!("a tensor has at most {MAX_TENSOR_RANK} dimensions, not {}", shape.len())));
    }
    let too_large = || Error::Invalid(format!("a {} is larger than memory", TensorType::new(element, shape)));
    byte_length(element, shape).ok_or_else(too_large)
}

impl Deref for TensorMut {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.block
    }
}

impl DerefMut for TensorMut {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block
    }
}
