//! A rank's handle on one group. Every collective passes through here, and is checked here.

use crate::{
    backend::{Attention, Backend, Call},
    job::{Activity, Job},
    memory::Pool,
    model::{Error, Fingerprint, Group, Legend, Operation, Overlap, Pattern, Profile, Rank, Recorder, Result},
    progress::Progress,
    system::{interrupt::Interrupts, lock},
};
use manifest::{Scalar, native::FEWEST_BYTES_OVERLAPPED};
use std::{
    cell::Cell,
    collections::HashMap,
    ptr, slice,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// How many completed collectives a message about a stuck rank lists.
const RECENT: usize = 4;

/// One rank's end of a group. All of a rank's channels share one queue: its collectives run one at
/// a time, and any two ranks must run those that they share in the same order.
#[derive(Clone)]
pub struct Channel {
    endpoint: Arc<Endpoint>,
    role: Arc<Role>,
    membership: Arc<Membership>,
}

/// A collective that has been [started](Channel::start). Dropping it waits for it too.
#[must_use]
pub struct InFlight {
    endpoint: Arc<Endpoint>,
    count: u64,
}

/// Which of a rank's collectives leave its cores free while they run.
#[derive(Clone)]
pub(crate) struct Reach {
    pub overlap: Overlap,
    /// By rank, if there is a network.
    pub hosts: Option<Arc<[usize]>>,
    pub has_accelerator: bool,
}

/// What lasts as long as the rank.
pub(crate) struct Endpoint {
    job: Job,
    pub activity: Arc<Activity>,
    pub pool: Pool,
    reach: Reach,
    progress: Progress,
    state: Mutex<State>,
}

struct State {
    backend: Box<dyn Backend>,
    /// Oldest first; default entries stand for none.
    recent: [Fingerprint; RECENT],
    recorder: Option<Recorder>,
}

/// The rank's part in one program.
struct Role {
    legend: Arc<Legend>,
    /// 0 if the program has more ranks than there are cores.
    cores: usize,
    /// Stock modules split on every call, and must get the same channels each time.
    memberships: Mutex<HashMap<Arc<[Rank]>, Arc<Membership>>>,
}

struct Membership {
    group: Group,
    tag: u32,
    /// Whether its collectives are mostly the work of a network or an accelerator.
    is_remote: bool,
    /// Changed only under the endpoint's lock.
    sequence: AtomicU32,
}

impl Endpoint {
    pub fn new(job: Job, activity: Arc<Activity>, pool: Pool, reach: Reach, backend: Box<dyn Backend>) -> Arc<Self> {
        let state = Mutex::new(State { backend, recent: Default::default(), recorder: None });
        Arc::new(Self { job, activity, pool, reach, progress: Progress::default(), state })
    }

    /// For the first `count` collectives that have been started.
    fn wait(&self, count: u64) -> Result<()> {
        let (watch, mut interrupts) = (self.job.watch(), Interrupts::since(Instant::now()));
        // The job's failure ends the collective, whose buffers must last until then.
        let outcome = self.progress.wait(count, || _ = watch.check_interrupt(&mut interrupts));
        outcome.map_err(|error| watch.fail_with(error))
    }
}

impl Reach {
    fn is_remote(&self, members: &[Rank]) -> bool {
        let spans = |hosts: &Arc<[usize]>| members.iter().any(|rank| hosts[rank.0] != hosts[members[0].0]);
        self.has_accelerator || self.hosts.as_ref().is_some_and(spans)
    }
}

impl InFlight {
    /// Returns once it has ended, and with it all that were started before. An error has ended the job.
    pub fn wait(self) -> Result<()> {
        self.endpoint.wait(self.count)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let _ = self.endpoint.wait(self.count);
    }
}

impl Channel {
    pub(crate) fn new(endpoint: Arc<Endpoint>, legend: Arc<Legend>, members: &[Rank], cores: usize) -> Self {
        Self::of(endpoint, Arc::new(Role { legend, cores, memberships: Mutex::default() }), members)
    }

    fn of(endpoint: Arc<Endpoint>, role: Arc<Role>, members: &[Rank]) -> Self {
        let (tag, members) = role.legend.remember(members);
        let join = |members: &Arc<[Rank]>| {
            let group = Group::new(members.clone(), endpoint.activity.rank);
            Arc::new(Membership {
                group,
                tag,
                is_remote: endpoint.reach.is_remote(members),
                sequence: AtomicU32::new(0),
            })
        };
        let membership = lock(&role.memberships).entry(members).or_insert_with_key(join).clone();
        Self { endpoint, role, membership }
    }

    pub fn job(&self) -> &Job {
        &self.endpoint.job
    }

    /// This rank's number in the whole job.
    pub fn rank(&self) -> Rank {
        self.endpoint.activity.rank
    }

    /// This rank's place among the group's members.
    pub fn position(&self) -> usize {
        self.membership.group.position
    }

    pub fn size(&self) -> usize {
        self.membership.group.size()
    }

    /// The number of cores that are this rank's share of its host, at least 1.
    pub fn cores(&self) -> usize {
        self.role.cores.max(1)
    }

    /// Memory that peers on this host use in place. Collectives on any other memory copy it first.
    pub fn pool(&self) -> &Pool {
        &self.endpoint.pool
    }

    /// Runs a collective. The buffers may be longer than it needs. An error ends the job.
    pub fn run(&self, operation: &Operation, send: &[u8], recv: &mut [u8]) -> Result<()> {
        self.run_or_fail(operation, 0, send, recv)
    }

    /// Begins a collective, after those that have been begun already. Peers may run it in either way.
    ///
    /// # Safety
    /// Until the value that this gives has been dropped, both buffers must last, nothing may write to `send`, and
    /// nothing may use `recv`.
    pub unsafe fn start(&self, operation: &Operation, send: &[u8], recv: &mut [u8]) -> Result<InFlight> {
        self.job().watch().check()?;
        let (channel, operation) = (self.clone(), *operation);
        let send = (send.as_ptr().expose_provenance(), send.len());
        let recv = (recv.as_mut_ptr().expose_provenance(), recv.len());
        let count = self.endpoint.progress.start(Box::new(move |attention| {
            // SAFETY: guaranteed by the caller.
            let (send, recv) = unsafe {
                (
                    slice::from_raw_parts(ptr::with_exposed_provenance(send.0), send.1),
                    slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(recv.0), recv.1),
                )
            };
            let outcome = channel.run_checked(&operation, 0, send, recv, attention);
            outcome.map_err(|error| channel.job().watch().fail_with(error))
        }));
        Ok(InFlight { endpoint: self.endpoint.clone(), count })
    }

    /// Whether a rank that has other work gains by [starting](Self::start) this. Within a host, a collective is all
    /// work for the same cores. Behind others, a blocking call would have to wait for those.
    pub fn gains_by_starting(&self, operation: &Operation) -> bool {
        let is_long = || self.membership.is_remote && operation.bytes() >= FEWEST_BYTES_OVERLAPPED;
        match self.endpoint.reach.overlap {
            Overlap::Auto => is_long() || self.endpoint.progress.is_busy(),
            Overlap::Off => false,
            Overlap::Always => true,
        }
    }

    /// As [`Self::run`], for the runtime's own bytes. No profile has it, and no accelerator.
    pub fn exchange(&self, pattern: Pattern, count: usize, send: &[u8], recv: &mut [u8]) -> Result<()> {
        self.run_or_fail(&Operation { pattern, scalar: Scalar::U8, count }, Fingerprint::EXCHANGE, send, recv)
    }

    /// The collectives of `work` wait for their peers for as long as those are alive and not stuck.
    pub fn patiently<T>(&self, work: impl FnOnce() -> T) -> T {
        self.endpoint.activity.is_patient.store(true, Relaxed);
        let value = work();
        self.endpoint.activity.is_patient.store(false, Relaxed);
        value
    }

    /// Returns once every member has called it.
    pub fn barrier(&self) -> Result<()> {
        let nothing = Operation { pattern: Pattern::AllGather, scalar: Scalar::U8, count: 0 };
        self.run_or_fail(&nothing, Fingerprint::BARRIER, &[], &mut [])
    }

    /// Every member calls this. Those with the same `color` form a group, ordered by `key` and then
    /// by position. A member without a color gets a group of its own.
    pub fn split(&self, color: Option<i32>, key: i32) -> Result<Self> {
        let ours = [color.map_or(i64::MIN + self.position() as i64, i64::from), key.into()];
        let mut table = vec![[0i64; 2]; self.size()];
        let gather = Operation { pattern: Pattern::AllGather, scalar: Scalar::I64, count: 2 * self.size() };
        self.run_or_fail(&gather, Fingerprint::SPLIT, bytemuck::bytes_of(&ours), bytemuck::cast_slice_mut(&mut table))?;

        let mut positions: Vec<usize> = (0..self.size()).filter(|&position| table[position][0] == ours[0]).collect();
        positions.sort_by_key(|&position| table[position][1]);
        Ok(Self::of(
            self.endpoint.clone(),
            self.role.clone(),
            &Vec::from_iter(positions.into_iter().map(|position| self.membership.group.members[position])),
        ))
    }

    /// For a caller that numbers the calls itself. Every member must give the same `number`, and none that is less
    /// than its last. Each group's collectives are counted afresh, and match only those of the same `caller`.
    pub fn begin_invocation(&self, number: u64, caller: u16) {
        self.endpoint.activity.begin_invocation(number);
        self.endpoint.activity.caller.store(caller, Relaxed);
        lock(&self.role.memberships).values().for_each(|membership| membership.sequence.store(0, Relaxed));
    }

    /// Says that this rank has returned from a call of the program. A peer that still waits for it
    /// in that call is then told at once, and one call's collectives never meet the next's.
    pub fn finish_invocation(&self) {
        self.endpoint.activity.finish_invocation();
    }

    /// Starts to record this rank's collectives.
    pub fn start_profile(&self) {
        lock(&self.endpoint.state).recorder = Some(Recorder::new());
    }

    pub fn finish_profile(&self) -> Profile {
        let recorder = lock(&self.endpoint.state).recorder.take();
        recorder.map(|recorder| recorder.finish(&self.endpoint.activity.catalog)).unwrap_or_default()
    }

    fn run_or_fail(&self, operation: &Operation, flags: u8, send: &[u8], recv: &mut [u8]) -> Result<()> {
        if self.endpoint.progress.is_busy() {
            // A forked child has the queue without its thread.
            self.job().watch().check()?;
            self.endpoint.wait(self.endpoint.progress.started())?;
        }
        self.run_checked(operation, flags, send, recv, None).map_err(|error| self.job().watch().fail_with(error))
    }

    fn run_checked(
        &self,
        operation: &Operation,
        flags: u8,
        send: &[u8],
        recv: &mut [u8],
        attention: Option<&Attention>,
    ) -> Result<()> {
        let (Endpoint { job, activity, state, .. }, Membership { group, tag, sequence, .. }) =
            (&*self.endpoint, &*self.membership);
        job.watch().check()?;
        let (send_bytes, recv_bytes) = operation.checked_lengths(group)?;
        if send.len() < send_bytes {
            return Err(self.buffer_too_short(operation, "operand", send_bytes, send.len()));
        }
        if recv.len() < operation.bytes() && (recv_bytes > 0 || !recv.is_empty()) {
            return Err(self.buffer_too_short(operation, "result", operation.bytes(), recv.len()));
        }
        let state = &mut *lock(state);
        let number = match operation.pattern {
            Pattern::SendRecv { .. } => 0,
            _ => {
                sequence.store(sequence.load(Relaxed).wrapping_add(1), Relaxed);
                sequence.load(Relaxed)
            }
        };
        let fingerprint = Fingerprint::new(operation, *tag, number, activity.invocation(), flags);
        let fingerprint = Fingerprint { caller: activity.caller.load(Relaxed), ..fingerprint };
        let profiled = (state.recorder.is_some() && flags == 0).then(|| (Instant::now(), Cell::new(Duration::ZERO)));
        let waited = profiled.as_ref().map(|(_, waited)| waited);
        let call = Call {
            fingerprint,
            shown: fingerprint,
            watch: job.watch(),
            activity,
            shares_cores: self.role.cores == 0,
            recent: &state.recent,
            waited,
            attention,
        };

        let send = &send[..send_bytes];
        let (remote, send_bytes, recv_bytes) = match operation.pattern {
            Pattern::SendRecv { target, .. } if target == Some(group.position) => {
                (Operation { pattern: Pattern::SendRecv { target: None, source: None }, ..*operation }, 0, 0)
            }
            _ => (*operation, send_bytes, recv_bytes),
        };
        match state.backend.host().filter(|_| flags != 0) {
            Some(host) => host.run(&call, group, &remote, &send[..send_bytes], &mut recv[..recv_bytes])?,
            None => state.backend.run(&call, group, &remote, &send[..send_bytes], &mut recv[..recv_bytes])?,
        }
        write_own_result(operation, group.position, send, recv);

        if flags == 0 {
            state.recent.copy_within(1.., 0);
            state.recent[RECENT - 1] = fingerprint;
        }
        if let Some((recorder, (start, waited))) = state.recorder.as_mut().zip(profiled) {
            match attention {
                Some(attention) => recorder.record_in_flight(fingerprint, start, attention.since()),
                None => recorder.record(fingerprint, start, waited.get()),
            }
        }
        Ok(())
    }

    #[cold]
    fn buffer_too_short(&self, operation: &Operation, role: &str, needed: usize, found: usize) -> Error {
        let call = self.endpoint.activity.catalog.describe(&Fingerprint::new(operation, self.membership.tag, 0, 0, 0));
        let cure = match operation.scalar {
            Scalar::F64 => {
                "; IREE demoted its buffers to f32, so compile with iree-collectives-compile \
                 or with --iree-input-demote-f64-to-f32=false"
            }
            Scalar::I64 | Scalar::U64 => "; if IREE demoted its buffers to i32, compile with iree-collectives-compile",
            _ => "",
        };
        Error::Invalid(format!(
            "{call} needs {needed} bytes for its {role} on {}, but the buffer holds {found}{cure}",
            self.rank()
        ))
    }
}

/// The results that need no peer.
fn write_own_result(operation: &Operation, position: usize, send: &[u8], recv: &mut [u8]) {
    let Some(recv) = recv.get_mut(..operation.bytes()) else { return };
    match operation.pattern {
        Pattern::Broadcast { root: source } | Pattern::SendRecv { source: Some(source), .. } if source == position => {
            recv.copy_from_slice(send);
        }
        Pattern::SendRecv { source: None, .. } => recv.fill(0),
        _ => {}
    }
}
