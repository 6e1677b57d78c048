//! A rank's memory, apart from any program. It is for our own front ends, and not a stable interface.

use crate::{
    error::Result,
    tensor::{Tensor, TensorMut},
};
use collectives::{Pool, Usage};
use manifest::ElementType;

#[derive(Clone)]
pub struct Memory(pub(crate) Pool);

impl Memory {
    /// What compiled code expects of a tensor's address.
    pub const ALIGNMENT: usize = 64;

    pub fn allocate(&self, element: ElementType, shape: &[usize]) -> Result<TensorMut> {
        TensorMut::new(&self.0, element, shape)
    }

    /// `bytes` must be just enough for the shape.
    pub fn copy(&self, element: ElementType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        let mut copy = self.allocate(element, shape)?;
        copy.copy_from_slice(bytes);
        copy.freeze()
    }

    /// A [shared](Tensor::is_shared) tensor on bytes that stay where they are.
    ///
    /// # Safety
    /// `start` must be [aligned](Self::ALIGNMENT), and have the tensor's bytes for as long as `keeper` lasts.
    pub unsafe fn adopt(
        &self,
        element: ElementType,
        shape: &[usize],
        start: *const u8,
        keeper: Box<dyn Send + Sync>,
    ) -> Result<Tensor> {
        // SAFETY: guaranteed by the caller. Nothing writes to a shared tensor.
        let block = unsafe { self.0.adopt(start, shape.iter().product::<usize>() * element.bytes(), keeper) };
        TensorMut::on(block, element, shape).freeze_shared()
    }

    pub fn usage(&self) -> Result<Usage> {
        Ok(self.0.usage()?)
    }
}
