//! One device's part of a JAX array, which may still be being computed.

use super::devices::Devices;
use crate::{
    failure::{Result, failure},
    program::compiled::MemoryKind,
    values::{element::Element, event::Event, promise::Promise, view::View},
};
use collectives::lock;
use hal::{Memory, Rank, Tensor};
use std::{
    fmt,
    sync::{Arc, Mutex},
};

#[derive(PartialEq)]
pub struct Shape {
    pub element: Element,
    /// As PJRT has them.
    pub dimensions: Vec<i64>,
}

pub struct Buffer {
    devices: &'static Devices,
    pub device: Rank,
    pub kind: MemoryKind,
    pub shape: Arc<Shape>,
    state: Mutex<State>,
}

struct State {
    /// `None` once it has been deleted or donated.
    contents: Option<Arc<Promise>>,
    /// It is a copy that has yet to need bytes of its own, and shares another array's.
    is_alias: bool,
    loans: Vec<View>,
}

impl Shape {
    pub fn new(element: Element, lengths: &[usize]) -> Self {
        Self { element, dimensions: lengths.iter().map(|length| *length as i64).collect() }
    }

    pub fn lengths(&self) -> Vec<usize> {
        self.dimensions.iter().map(|length| *length as usize).collect()
    }

    pub fn bytes(&self) -> usize {
        self.dimensions.iter().product::<i64>() as usize * self.element.stored().bytes()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "tensor<{}{}>", String::from_iter(self.dimensions.iter().map(|it| format!("{it}x"))), self.element)
    }
}

impl Buffer {
    pub(crate) fn new(
        devices: &'static Devices,
        device: Rank,
        shape: Arc<Shape>,
        contents: Arc<Promise>,
        is_alias: bool,
    ) -> Self {
        let state = Mutex::new(State { contents: Some(contents), is_alias, loans: Vec::new() });
        Self { devices, device, kind: MemoryKind::Device, shape, state }
    }

    /// `tensor` is from the device's [memory](Devices::memory).
    pub fn of(devices: &'static Devices, device: Rank, shape: Shape, tensor: Tensor) -> Self {
        Self::new(devices, device, Arc::new(shape), Promise::kept(tensor), false)
    }

    pub fn labelled(self, kind: MemoryKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn contents(&self) -> Result<Arc<Promise>> {
        let contents = lock(&self.state).contents.clone();
        let contents = contents.ok_or_else(|| failure("the array has been deleted, or donated to an earlier call"))?;
        // A forked child has a copy of what was finished, unless the pools are shared memory.
        if self.devices.has_peers() || !contents.event.is_settled() {
            self.devices.check_fork()?;
        }
        Ok(contents)
    }

    /// For a caller that is about to wait for the array.
    pub fn ready(&self) -> Result<Arc<Event>> {
        let event = self.contents()?.event.clone();
        event.check_wait()?;
        event.note_awaited();
        Ok(event)
    }

    /// Gives the bytes to `read` once they are ready, and then settles the event.
    pub fn read(&self, read: impl FnOnce(&[u8]) + Send + 'static) -> Result<Arc<Event>> {
        let (promise, ready) = (self.contents()?, self.ready()?);
        let done = ready.follower();
        let event = done.clone();
        ready.listen(move |_| {
            let outcome = promise.tensor().map(|tensor| read(tensor.map_or(&[], Tensor::bytes)));
            drop(promise);
            event.settle(outcome);
        });
        Ok(done)
    }

    /// On its own device, a copy has bytes of its own at once. On another, it has from when its address is asked for.
    pub fn copy_to(&self, device: Rank) -> Result<Self> {
        let (source, memory) = (self.contents()?, self.devices.memory(device)?);
        let host_may_write = source.event.is_settled()
            && (!lock(&self.state).loans.is_empty()
                || source.tensor().is_ok_and(|it| it.is_some_and(Tensor::is_shared)));
        let is_alias = device != self.device && !host_may_write;
        let contents = if is_alias { source } else { copied(source, memory) };
        Ok(Self::new(self.devices, device, self.shape.clone(), contents, is_alias))
    }

    /// Waits for the array.
    fn own_tensor(&self) -> Result<Tensor> {
        let mut contents = self.contents()?;
        contents.event.wait()?;
        // A forked child has no pool, and nothing that could change the other's bytes.
        if lock(&self.state).is_alias && self.devices.check_fork().is_ok() {
            let own = copied(contents.clone(), self.devices.memory(self.device)?);
            own.event.wait()?;
            let state = &mut *lock(&self.state);
            if std::mem::take(&mut state.is_alias) && state.contents.is_some() {
                state.contents = Some(own);
            }
            contents = state.contents.clone().unwrap_or(contents);
        }
        let empty = || Ok(self.devices.memory(self.device)?.copy(self.shape.element.stored(), &[0], &[])?);
        contents.tensor()?.cloned().map_or_else(empty, Ok)
    }

    /// Waits for the array. The address is good while the buffer has it, or a loan lasts.
    pub fn address(&self) -> Result<*const u8> {
        let lent = lock(&self.state).loans.first().map(|view| view.bytes().as_ptr());
        lent.map_or_else(|| Ok(self.own_tensor()?.bytes().as_ptr()), Ok)
    }

    /// Waits for the array, and keeps its bytes as they are until [`Self::end_loan`], even if it is deleted or donated.
    pub fn begin_loan(&self) -> Result {
        let view = View::new(self.own_tensor()?);
        lock(&self.state).loans.push(view);
        Ok(())
    }

    pub fn end_loan(&self) {
        // Dropped outside the lock, since it may call the host.
        let _view = lock(&self.state).loans.pop();
    }

    pub fn delete(&self) {
        let _contents = lock(&self.state).contents.take();
    }

    pub fn is_deleted(&self) -> bool {
        lock(&self.state).contents.is_none()
    }
}

fn copied(source: Arc<Promise>, memory: Memory) -> Arc<Promise> {
    let copy = Promise::new(&source.event.follower());
    let target = copy.clone();
    source.event.clone().listen(move |_| {
        let copy_of = |tensor: &Tensor| memory.copy(tensor.element(), tensor.shape(), tensor.bytes());
        let outcome = source.tensor().and_then(|tensor| Ok(tensor.map(copy_of).transpose()?));
        let (event, outcome) = (target.event.clone(), outcome.map(|it| it.into_iter().for_each(|it| target.keep(it))));
        drop((source, target));
        event.settle(outcome);
    });
    copy
}
