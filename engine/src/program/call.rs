//! One rank's part in one call.

use crate::{
    failure::Result,
    values::{event::Event, promise::Promise},
};
use hal::{Rank, Tensor};
use std::sync::Arc;

pub struct Call {
    pub device: Rank,
    /// The same for all of a call's ranks in this process.
    pub run: u64,
    /// Both without tokens.
    pub arguments: Vec<Arc<Promise>>,
    pub results: Vec<Arc<Promise>>,
    /// The earlier effects that it must follow.
    pub tokens: Vec<Arc<Promise>>,
    pub event: Arc<Event>,
}

impl Call {
    pub fn awaited(&self) -> impl Iterator<Item = &Event> {
        self.arguments.iter().chain(&self.tokens).map(|promise| &*promise.event)
    }

    /// Waits for the arguments, and settles the results. An argument that has failed is passed on as the error.
    pub fn run(self, work: impl FnOnce(Result<Vec<Tensor>>) -> Result<Vec<Tensor>>) {
        let Self { arguments, results, tokens, event, .. } = self;
        // One effect's failure has been reported, and does not hold up the next.
        tokens.iter().for_each(|token| drop(token.event.wait()));
        let tensors = work(arguments.into_iter().map(Promise::redeem).collect());
        // The promises go first, so that whoever is woken may be a result's only owner.
        event.settle(tensors.map(|all| results.into_iter().zip(all).for_each(|(promise, it)| promise.keep(it))));
    }
}
