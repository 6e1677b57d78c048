//! One rank's host streams, held in memory so that a call never needs the host's lock.

use hal::{HostStreams, Module, StreamError};
use std::collections::VecDeque;

pub struct Queues {
    module: Module,
    /// By stream: the transfers that the program has yet to read, or that it has written.
    pub transfers: Vec<VecDeque<Vec<u8>>>,
}

impl Queues {
    pub fn new(module: &Module) -> Self {
        Self { module: module.clone(), transfers: vec![VecDeque::new(); module.streams().len()] }
    }
}

impl HostStreams for Queues {
    fn read(&mut self, stream: usize, transfer: &mut [u8]) -> Result<(), StreamError> {
        let ran_dry = || format!("stream {} ran dry; feed it more transfers", self.module.streams()[stream].name);
        transfer.copy_from_slice(&self.transfers[stream].pop_front().ok_or_else(ran_dry)?);
        Ok(())
    }

    fn write(&mut self, stream: usize, transfer: &[u8]) -> Result<(), StreamError> {
        self.transfers[stream].push_back(transfer.to_vec());
        Ok(())
    }
}
