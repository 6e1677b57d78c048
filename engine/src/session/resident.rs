//! A global array on the ranks, until it is donated to a call.

use crate::{
    engine::Engine,
    failure::{Result, failure, invalid},
    host::unlocked,
    place::Place,
    queue::Queue,
    ticket::Purpose,
    visit::Visit,
};
use arrays::GlobalArray;
use collectives::{Generation, lock};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

/// Where an array comes from.
pub struct Origin {
    /// Kept running, so that later programs find the array in their own memory.
    pub _queue: Arc<Queue>,
    pub session: u32,
    pub port: u32,
    pub timeout: Option<Duration>,
}

pub struct Resident {
    pub shape: Vec<usize>,
    /// Locked only under the host's lock, so that no fork finds it locked.
    contents: Mutex<Option<GlobalArray>>,
    origin: Origin,
    generation: Generation,
}

/// A callback's own engine, or else the process's.
pub fn visit(timeout: Option<Duration>) -> Result<Visit> {
    let (engine, outer) = (Engine::get(), Place::current());
    if outer.is_some() && engine.spanning_queue().is_some() {
        return Err(failure("a callback cannot use a session, which has ranks in other processes"));
    }
    Ok(Visit::new(engine.beside(outer), timeout))
}

impl Resident {
    pub(super) fn new(contents: GlobalArray, origin: Origin) -> Self {
        let (shape, generation) = (contents.tiling.whole_shape(), Generation::current());
        Self { shape, contents: Mutex::new(Some(contents)), origin, generation }
    }

    /// `name` stands for it in messages.
    pub(super) fn contents(&self, name: &str) -> Result<GlobalArray> {
        if self.generation.is_inherited() {
            return Err(failure(format!(
                "{name} belongs to the process that this one was forked from; pass the child a NumPy array"
            )));
        }
        let donated = || failure(format!("{name} was donated to an earlier call; use that call's result instead"));
        lock(&self.contents).clone().ok_or_else(donated)
    }

    pub(super) fn set_contents(&self, contents: Option<GlobalArray>) {
        *lock(&self.contents) = contents;
    }

    /// If it is spread over processes, every process must call this.
    pub fn read_into(&self, target: &mut [u8]) -> Result {
        let array = self.contents("the array")?;
        array.check_regular().map_err(invalid)?;
        if target.len() != self.shape.iter().product::<usize>() * array.tiling.element.bytes() {
            return Err(invalid("the target has another size than the array"));
        }
        if !array.is_spread() {
            return unlocked(|| array.gather(None, target)).map_err(failure);
        }
        let (Origin { session, port, .. }, visit) = (&self.origin, visit(self.origin.timeout)?);
        unlocked(|| {
            let turn = visit.take_turn(Purpose::Gather { session: *session, port: *port })?;
            array.gather(turn.engine.spanning_queue().as_ref().map(|queue| &queue.ranks), target).map_err(failure)
        })
    }
}
