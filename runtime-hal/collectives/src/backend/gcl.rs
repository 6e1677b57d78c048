//! Collectives on IPUs, through Graphcore's GCL. It has been run only against a test double.
//!
//! An engine runs one program on every replica, and hangs if one stays away. So the ranks first
//! show each other their calls over the host's backend, which has the deadlines and the diagnosis,
//! and only a call that all of them make reaches the device.

mod bridge;
mod plan;

use super::{call::Call, interface::Backend};
use crate::{
    model::{Error, Fingerprint, Group, Operation, Pattern, Rank, Result, expand_groupings},
    system::lock,
};
use bridge::Bridge;
use bytemuck::{Pod, Zeroable};
use manifest::{Manifest, Scalar};
use plan::{Links, Part, Program, program_for};
use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex},
};

/// A process's replicas.
pub(crate) struct Device {
    links: Links,
    world: Arc<[Rank]>,
    local: Range<usize>,
    state: Mutex<State>,
}

struct State {
    bridge: Bridge,
    /// By local rank.
    inputs: Vec<Vec<u8>>,
    outputs: Vec<Vec<u8>>,
}

impl Device {
    pub fn open(ranks: usize, local: Range<usize>) -> Result<Arc<Self>> {
        let (bridge, buffers) = (Bridge::open(ranks, local.clone())?, vec![Vec::new(); local.len()]);
        let links = bridge.links;
        let state = Mutex::new(State { bridge, inputs: buffers.clone(), outputs: buffers });
        Ok(Arc::new(Self { links, world: (0..ranks).map(Rank).collect(), local, state }))
    }

    /// Compiles the manifest's collectives into one engine.
    pub fn compile(&self, members: &[Rank], manifest: Option<&Manifest>) -> Result<()> {
        let ranks = self.world.len();
        if members.len() != ranks {
            return Err(Error::Invalid(format!("GCL runs one program on all ranks, so it needs all {ranks}")));
        }
        let Some(manifest) = manifest else { return Ok(()) };
        let groupings = expand_groupings(manifest, members);
        lock(&self.state).bridge.compile(manifest.collectives.iter().filter_map(|it| {
            let (pattern, count) = (Pattern::of(it.kind, it.reducer, 0)?, it.count? as usize);
            let operation = Operation { pattern, scalar: it.scalar, count };
            program_for(self.links, &moving(groupings[it.grouping].clone()), &operation)
        }))
    }
}

/// A rank that is alone in its group needs nothing of the device, whatever it calls.
fn moving(mut groups: Vec<Vec<Rank>>) -> Vec<Vec<Rank>> {
    groups.retain(|group| group.len() > 1);
    groups
}

/// What a rank tells all the others before a program runs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Announcement {
    call: Fingerprint,
    size: u32,
    position: u32,
    /// In a `send_recv`: the target's and the source's rank plus 1, or 0.
    target: u32,
    source: u32,
}

pub(crate) struct Gcl {
    device: Arc<Device>,
    world: Group,
    host: Box<dyn Backend>,
}

impl Gcl {
    pub fn new(device: Arc<Device>, rank: Rank, host: Box<dyn Backend>) -> Self {
        Self { world: Group::new(device.world.clone(), rank), device, host }
    }

    /// An all-gather among all ranks on the host's backend. With nothing to send, a barrier.
    fn meet(&mut self, call: &Call, send: &[u8], recv: &mut [u8]) -> Result<()> {
        let operation = Operation { pattern: Pattern::AllGather, scalar: Scalar::U8, count: recv.len() };
        let shown = Fingerprint::new(&operation, 0, 0, call.activity.invocation(), Fingerprint::GCL_STEP);
        self.host.run(&Call { shown, ..*call }, &self.world, &operation, send, recv)
    }

    /// The program that every rank's call needs, if any data has to move.
    fn agree(&mut self, call: &Call, group: &Group, operation: &Operation) -> Result<Option<Program>> {
        let ends =
            if let Pattern::SendRecv { target, source } = operation.pattern { [target, source] } else { [None; 2] };
        let [target, source] = ends.map(|end| end.map_or(0, |peer| group.members[peer].0 as u32 + 1));
        let ours = Announcement {
            call: call.fingerprint,
            size: group.size() as u32,
            position: group.position as u32,
            target,
            source,
        };
        let mut announcements = vec![ours; self.world.size()];
        self.meet(call, bytemuck::bytes_of(&ours), bytemuck::cast_slice_mut(&mut announcements))?;

        let groups = groups_of(&announcements).map_err(|sides| {
            let mismatch =
                call.activity.catalog.describe_mismatch(sides.map(|rank| (rank, announcements[rank.0].call)));
            Error::Mismatch(format!(
                "{mismatch}\n  GCL runs one program on all ranks, so they must not diverge, even between groups"
            ))
        })?;
        let program =
            |first: &Vec<Rank>| program_for(self.device.links, &groups, &announcements[first[0].0].call.operation()?);
        Ok(groups.first().and_then(program))
    }
}

/// The groups of more than one rank, or two ranks that cannot be in one program.
fn groups_of(announcements: &[Announcement]) -> Result<Vec<Vec<Rank>>, [Rank; 2]> {
    let moving = || (0..announcements.len()).map(Rank).filter(|rank| announcements[rank.0].size > 1);
    let program_of =
        |rank: Rank| Fingerprint { group: 0, caller: 0, sequence: 0, root: 0, ..announcements[rank.0].call };
    let mut groups: BTreeMap<u32, Vec<Rank>> = BTreeMap::new();
    for rank in moving() {
        let Announcement { call, target, source, .. } = announcements[rank.0];
        let members = groups.entry(call.group).or_default();
        members.push(rank);
        let ends = [target, source].map(|end| end.checked_sub(1).map(|peer| Rank(peer as usize)));
        let objections = [
            moving().next().filter(|first| program_of(*first) != program_of(rank)),
            Some(members[0]).filter(|first| announcements[first.0].call != call),
            ends[0].filter(|target| announcements[target.0].source as usize != rank.0 + 1),
            ends[1].filter(|source| announcements[source.0].target as usize != rank.0 + 1),
        ];
        if let Some(other) = objections.into_iter().flatten().next() {
            return Err([other, rank]);
        }
    }
    for members in groups.values_mut() {
        members.sort_by_key(|rank| announcements[rank.0].position);
        if members.len() != announcements[members[0].0].size as usize {
            let outsider = (0..announcements.len()).map(Rank).find(|rank| !members.contains(rank));
            return Err([members[0], outsider.unwrap_or(members[0])]);
        }
    }
    Ok(groups.into_values().collect())
}

impl Backend for Gcl {
    fn run(&mut self, call: &Call, group: &Group, operation: &Operation, send: &[u8], recv: &mut [u8]) -> Result<()> {
        let program = self.agree(call, group, operation)?;
        if group.size() == 1 && !recv.is_empty() {
            recv.copy_from_slice(send);
        }
        let Some(program) = program else { return Ok(()) };
        let (device, local_rank) = (self.device.clone(), self.world.position - self.device.local.start);
        let part = (group.size() > 1).then_some(Part {
            program: &program,
            operation,
            members: &group.members,
            position: group.position,
        });
        {
            let input = &mut lock(&device.state).inputs[local_rank];
            input.resize(program.input_bytes(), 0);
            part.iter().for_each(|part| part.pack(send, input));
        }
        // Compiling and loading take long, and IPUs that run meanwhile would give up on these.
        if local_rank == 0 {
            call.on_device(|| lock(&device.state).bridge.load(&program))?;
        }
        self.meet(call, &[], &mut [])?;
        if local_rank == 0 {
            let State { bridge, inputs, outputs } = &mut *lock(&device.state);
            call.on_device(|| bridge.run(&program, inputs, outputs))?;
        }
        self.meet(call, &[], &mut [])?;
        part.iter().for_each(|part| part.unpack(&lock(&device.state).outputs[local_rank], recv));
        Ok(())
    }

    fn host(&mut self) -> Option<&mut dyn Backend> {
        Some(&mut *self.host)
    }
}
