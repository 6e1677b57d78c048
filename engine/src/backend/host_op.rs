//! A small op that the host evaluates, as one rank runs it.

use super::devices::Devices;
use crate::{
    failure::{Result, failure},
    program::{
        call::Call,
        compiled::{HostBytes, HostFunction, Port, check_lengths},
    },
    values::view::View,
};
use hal::{Memory, RankCall, Tensor, TensorMut};
use std::sync::Arc;

/// The fields are those of [`Body::Host`](crate::Body::Host).
pub struct HostOp {
    pub name: Arc<str>,
    pub functions: Vec<Arc<dyn HostFunction>>,
    pub gathered: Vec<usize>,
    pub results: Arc<[Port]>,
}

impl HostOp {
    /// `position` is the device's among the members. An op that gathers needs `on_rank`.
    pub fn run(&self, devices: &Devices, memory: &Memory, position: usize, on_rank: Option<RankCall>, call: Call) {
        let index = call.device.0 - devices.local.start;
        call.run(|mut arguments| {
            devices.profiler.span(index, &self.name, || {
                if let Some(on_rank) = on_rank {
                    let gathered = arguments.and_then(|it| self.gather(&on_rank, it));
                    arguments = gathered.map_err(|it| failure(on_rank.give_up(&it.message)));
                }
                self.evaluate(memory, position, arguments?)
            })
        });
    }

    fn gather(&self, on_rank: &RankCall, mut arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        for &position in &self.gathered {
            arguments[position] = on_rank.all_gather(&arguments[position])?;
        }
        Ok(arguments)
    }

    fn evaluate(&self, memory: &Memory, position: usize, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let allocate = |port: &Port| match port {
            Port::Array(element, lengths) => Some(memory.allocate(element.stored(), lengths)),
            Port::Token => None,
        };
        // First, so that the host does not try to make what could never be kept.
        let results = self.results.iter().filter_map(allocate).collect::<hal::Result<Vec<TensorMut>>>()?;
        let given = self.functions[position].call(arguments.into_iter().map(View::new).collect())?;
        check_lengths(&given, results.iter().map(|result| result.len()))?;
        let keep = |(mut result, bytes): (TensorMut, HostBytes)| {
            result.copy_from_slice((*bytes).as_ref());
            Ok(result.freeze()?)
        };
        results.into_iter().zip(given).map(keep).collect()
    }
}
