//! A global array on the ranks, until it is donated to a call.

use crate::{
    failure::{Result, failure, invalid},
    host::unlocked,
    job::{access::AccessRequest, engine::Engine, intent::Purpose, queue::Queue},
    values::position::{MAIN_LANE, QueuePosition},
};
use arrays::GlobalArray;
use collectives::{Generation, lock};
use hal::Timeout;
use std::sync::{Arc, Mutex};

/// Where an array comes from.
pub struct Origin {
    /// Kept running, so that later programs find the array in their own memory.
    pub _queue: Arc<Queue>,
    pub session: u32,
    pub port: u32,
    pub timeout: Timeout,
}

pub struct Resident {
    pub shape: Vec<usize>,
    /// Locked only under the host's lock, so that no fork finds it locked.
    contents: Mutex<Option<GlobalArray>>,
    origin: Origin,
    generation: Generation,
}

/// A callback's own engine, or else the process's.
pub fn request(timeout: Timeout) -> Result<AccessRequest> {
    let (engine, outer) = (Engine::get(), QueuePosition::current());
    if outer.is_some() && engine.spanning_queue().is_some() {
        return Err(failure("a callback cannot use a session, which has ranks in other processes"));
    }
    let lane = if outer.is_some() { engine.lanes.free(outer)? } else { MAIN_LANE };
    Ok(AccessRequest::new(engine.of_lane(lane), timeout))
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
                "{name} belongs to the process that this one was forked from; read it into NumPy before the fork, or start the child with 'spawn'"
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
        let (Origin { session, port, .. }, request) = (&self.origin, request(self.origin.timeout)?);
        unlocked(|| {
            let access = request.acquire(Purpose::Gather { session: *session, port: *port })?;
            array.gather(access.engine.spanning_queue().as_ref().map(|queue| &queue.ranks), target).map_err(failure)
        })
    }
}
