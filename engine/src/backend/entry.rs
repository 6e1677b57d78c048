//! A module's entry function, as one rank runs it.

use super::devices::Devices;
use crate::{
    failure::{Failure, Result, failure},
    program::{call::Call, callbacks::Callbacks, compiled::Moves},
};
use hal::{Function, LocalRank, Module, RankCall};
use std::sync::Arc;

pub struct Entry {
    name: Arc<str>,
    pub module: Module,
    pub moves: Moves,
    pub function: Function,
    pub callbacks: Callbacks,
}

impl Entry {
    pub fn new(name: Arc<str>, module: Module, callbacks: Callbacks, moves: Moves) -> Result<Self> {
        let function = module.function("main")?.clone();
        Ok(Self { name, callbacks, module, function, moves })
    }

    /// Only a call on the rank's own thread can be recorded.
    pub fn run(&self, devices: &Devices, mut on_rank: RankCall, call: Call, is_recorded: bool) {
        let (index, profiler, memory) = (call.device.0 - devices.local.start, &devices.profiler, on_rank.memory());
        let run = call.run;
        call.run(|arguments| {
            let outcome = arguments.and_then(|arguments| {
                let rank = on_rank.rank()?;
                let run = |rank: &mut LocalRank| {
                    let mut streams = self.callbacks.streams(&memory, index, run);
                    let outcome = rank.call_in_turn(&self.function, arguments, &mut streams);
                    outcome.map_err(|error| streams.failure.unwrap_or_else(|| error.into()))
                };
                match is_recorded {
                    true => profiler
                        .span(index, &self.name, || profiler.record(index, (&self.name, &self.moves), rank, run)),
                    false => run(rank),
                }
            });
            outcome.map_err(|reason| match failure(on_rank.give_up(&reason.message)) {
                shown if shown.message == reason.message => Failure { kind: reason.kind, ..shown },
                earlier => earlier,
            })
        });
    }
}
