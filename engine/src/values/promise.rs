//! A tensor that may still be being computed.

use super::event::Event;
use crate::failure::{Result, failure};
use hal::Tensor;
use std::sync::{Arc, OnceLock};

/// It has its tensor from when its event has succeeded. A token never has one.
pub struct Promise {
    pub event: Arc<Event>,
    tensor: OnceLock<Tensor>,
}

impl Promise {
    pub fn new(event: &Arc<Event>) -> Arc<Self> {
        Arc::new(Self { event: event.clone(), tensor: OnceLock::new() })
    }

    pub fn kept(tensor: Tensor) -> Arc<Self> {
        Arc::new(Self { event: Event::settled(Ok(())), tensor: tensor.into() })
    }

    /// Comes before the event is settled.
    pub fn keep(&self, tensor: Tensor) {
        self.tensor.get_or_init(|| tensor);
    }

    /// Waits for the event.
    pub fn tensor(&self) -> Result<Option<&Tensor>> {
        self.event.wait().map(|()| self.tensor.get())
    }

    /// Waits for the event. If this was the last use of the promise, the tensor may be updated in place.
    pub fn redeem(self: Arc<Self>) -> Result<Tensor> {
        self.tensor()?.cloned().ok_or_else(|| failure("a token was passed for an array"))
    }
}
