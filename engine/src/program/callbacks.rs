//! Turns a module's writes and reads of host streams into calls of host functions, and serves its foreign calls.

use super::compiled::{Callback, HostBytes, HostFunction, check_lengths};
use crate::{
    failure::{Failure, Kind, Result, failure},
    values::view::View,
};
use hal::{ElementType, ForeignCall, HostStreams, Memory, Module, StreamError};
use std::{collections::HashMap, mem, sync::Arc};

pub struct Callbacks {
    /// By the index of the stream that triggers each.
    sites: HashMap<usize, Site>,
    foreign: Vec<foreign::Call>,
}

struct Site {
    function: Arc<dyn HostFunction>,
    /// Each one's stream and length in bytes.
    results: Vec<(usize, usize)>,
}

/// One rank's streams during one call.
pub struct Streams<'a> {
    callbacks: &'a Callbacks,
    memory: &'a Memory,
    /// Among this process's.
    device: usize,
    run: u64,
    /// A callback may keep these, and the program goes on to reuse its own bytes.
    operands: Vec<View>,
    /// By stream.
    results: Vec<(usize, HostBytes)>,
    /// Whole, since only its first line would pass through IREE.
    pub failure: Option<Failure>,
}

impl Callbacks {
    pub fn new(module: &Module, callbacks: Vec<Callback>, foreign: Vec<foreign::Call>) -> Result<Self> {
        let find = |name: &String| module.streams().iter().enumerate().find(|(_, stream)| stream.name == *name);
        let result = |name| {
            let (index, stream) = find(name).ok_or_else(|| failure("the compiler has dropped a callback's result"))?;
            Ok((index, stream.tensor.bytes()))
        };
        let mut sites = HashMap::new();
        for Callback { function, trigger, results } in &callbacks {
            // One in dead code has no streams.
            if let Some((trigger, _)) = find(trigger) {
                let results = results.iter().map(result).collect::<Result<_>>()?;
                sites.insert(trigger, Site { function: function.clone(), results });
            }
        }
        Ok(Self { sites, foreign })
    }

    pub fn is_empty(&self) -> bool {
        self.sites.is_empty()
    }

    pub fn streams<'a>(&'a self, memory: &'a Memory, device: usize, run: u64) -> Streams<'a> {
        Streams { callbacks: self, memory, device, run, operands: Vec::new(), results: Vec::new(), failure: None }
    }
}

impl HostStreams for Streams<'_> {
    fn write(&mut self, stream: usize, transfer: &[u8]) -> std::result::Result<(), StreamError> {
        let Some(site) = self.callbacks.sites.get(&stream) else {
            self.operands.push(View::new(self.memory.copy(ElementType::U8, &[transfer.len()], transfer)?));
            return Ok(());
        };
        let lengths = site.results.iter().map(|(_, length)| *length);
        let given = site.function.call(mem::take(&mut self.operands));
        let given = given.and_then(|given| check_lengths(&given, lengths).map(|()| given));
        let given = given.map_err(|failure| self.failure.insert(failure).to_string())?;
        self.results = site.results.iter().map(|(stream, _)| *stream).zip(given).collect();
        Ok(())
    }

    fn read(&mut self, stream: usize, transfer: &mut [u8]) -> std::result::Result<(), StreamError> {
        let place = self.results.iter().position(|(index, _)| *index == stream);
        let place = place.ok_or("the program reads from the host, which only a callback can serve")?;
        transfer.copy_from_slice((*self.results.swap_remove(place).1).as_ref());
        Ok(())
    }

    unsafe fn call_foreign(&mut self, call: ForeignCall) -> std::result::Result<(), StreamError> {
        let ForeignCall { number, address, place, grid, workers } = call;
        let context = foreign::Context { device: self.device, run: self.run, place, grid, workers };
        // SAFETY: the call was described from the op that the module's was compiled from.
        let outcome = unsafe { self.callbacks.foreign[number].run(address, context) };
        Ok(outcome
            .inspect_err(|error| self.failure = Some(Failure { kind: Kind::Foreign(error.code), ..failure(error) }))?)
    }
}
