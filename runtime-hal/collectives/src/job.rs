//! The processes that run a program together.

mod activity;
mod control;
mod diagnosis;
mod host;
mod in_process;
mod launcher;
mod post;
mod roster;
mod store;
mod switchboard;
mod tally;
mod transport;
mod watch;

pub(crate) use activity::{ABSENT_NAMED, Absent, Activity, Medium};
pub(crate) use host::{host, host_name, kernel};
pub use launcher::{Rendezvous, launched_process};
pub use store::StoreRequest;
pub(crate) use {switchboard::Switchboard, transport::Request, watch::Watch};

use crate::model::{BackendChoice, Error, Failure, JobOptions, Patience, Rank, Result};
use control::Topic;
use in_process::{Port, Volume};
use serde::{Serialize, de::DeserializeOwned};
use std::{fmt::Display, sync::Arc};
use transport::Transport;

/// This process's part in a job: every process that a launcher started, or this one alone.
///
/// Every process must call the methods that gather, connect and leave in the same order.
#[derive(Clone)]
pub struct Job(Arc<Watch>);

/// What a simulated process has sent so far.
pub struct Traffic {
    /// By local rank.
    pub network: Vec<Volume>,
    pub mailbox_messages: Vec<u64>,
    /// What its monitor would get if every other sent its longest message at once.
    pub monitor_bytes: usize,
}

impl Job {
    /// Starts MPI only under a launcher, or for the MPI backend.
    pub fn join(options: JobOptions) -> Result<Self> {
        Self::join_through(options, None)
    }

    /// As [`Self::join`], but where no launcher has joined the processes, they find each other through `rendezvous`.
    #[doc(hidden)]
    pub fn join_through(options: JobOptions, rendezvous: Option<Arc<dyn Rendezvous>>) -> Result<Self> {
        match launcher::open_transport(options, rendezvous, watch::leave_all)? {
            Some(mpi) => Watch::start(Some(Transport::Mpi(mpi)), options, launcher::is_unsupervised()).map(Self),
            None => Self::alone(options),
        }
    }

    /// A job of this process only, whatever started it. It never uses MPI.
    pub fn alone(options: JobOptions) -> Result<Self> {
        let backend = if options.backend == BackendChoice::Mpi { BackendChoice::Auto } else { options.backend };
        Watch::start(None, options.backend(backend), false).map(Self)
    }

    /// For tests and benchmarks: the processes of a job, each on the host that `hosts` gives, but all within this one.
    #[doc(hidden)]
    pub fn simulate(hosts: &[usize], options: JobOptions) -> Result<Vec<Self>> {
        let start = |port| Watch::start(Some(Transport::InProcess(port)), options, false).map(Self);
        Port::for_each_process(hosts).map(start).collect()
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.0.transport.as_deref().and_then(Transport::simulated).is_some()
    }

    /// `None` unless the job is [simulated](Self::simulate) and connected.
    #[doc(hidden)]
    pub fn traffic(&self) -> Option<Traffic> {
        let (port, activities) = (self.0.transport.as_ref()?.simulated()?, self.0.activities());
        let ranks = (0..activities.len() * self.processes()).map(Rank);
        let posted =
            |it: &Arc<Activity>| ranks.clone().map(|peer| it.sent_to(peer)[Medium::SharedMemory as usize]).sum();
        Some(Traffic {
            network: self.0.switchboard.get()?.volumes(),
            mailbox_messages: activities.iter().map(posted).collect(),
            monitor_bytes: port.longest_from_each(post::TAG),
        })
    }

    /// Every process must call this. `None` for one that has no transport.
    pub(crate) fn open_switchboard(&self, ranks_per_process: usize) -> Result<Option<Arc<Switchboard>>> {
        let Some(first) = self.0.transport.clone() else { return Ok(None) };
        let duplicate = |last: &Transport| match last.simulated() {
            Some(port) => Ok(Transport::InProcess(port.duplicate())),
            None => launcher::open_transport(self.0.options, None, watch::leave_all)?
                .map(Transport::Mpi)
                .ok_or_else(|| Error::System("the launcher's variables have changed since the job started".into())),
        };
        let switchboard = Switchboard::new(first, ranks_per_process, duplicate)?;
        Ok(Some(self.0.switchboard.get_or_init(|| switchboard.into()).clone()))
    }

    pub(crate) fn watch(&self) -> &Watch {
        &self.0
    }

    pub fn process(&self) -> usize {
        self.0.process
    }

    pub fn processes(&self) -> usize {
        self.0.processes
    }

    /// The same text on processes that have one host name and can open each other's `/proc` entries.
    pub fn host(&self) -> String {
        let simulated = self.0.transport.as_deref().and_then(Transport::simulated);
        simulated.map_or_else(host, |port| format!("simulated host {}", port.host()))
    }

    /// Every process's `value`. `purpose` completes the phrase "waiting for rank 1 to …".
    pub fn all_gather<T: Serialize + DeserializeOwned>(
        &self,
        purpose: &str,
        patience: Patience,
        value: &T,
    ) -> Result<Vec<T>> {
        self.gather(Topic { purpose: purpose.into(), patience, is_for_everyone: true }, value)
    }

    /// As [`Self::all_gather`], but only process 0 gets the values.
    pub fn gather_on_first<T: Serialize + DeserializeOwned>(
        &self,
        purpose: &str,
        patience: Patience,
        value: &T,
    ) -> Result<Vec<T>> {
        self.gather(Topic { purpose: purpose.into(), patience, is_for_everyone: false }, value)
    }

    fn gather<T: Serialize + DeserializeOwned>(&self, topic: Topic, value: &T) -> Result<Vec<T>> {
        let unreadable = |error| {
            Error::from(self.fail(format!("the processes run different releases of iree-collectives: {error}")))
        };
        let values = self.0.gather(topic, serde_json::to_string(value).map_err(|error| self.fail(error))?)?;
        values.iter().map(|value| serde_json::from_str(value).map_err(unreadable)).collect()
    }

    /// Serves libraries that coordinate through JAX, and is not a stable interface. The processes need no common order.
    #[doc(hidden)]
    pub fn ask_store(&self, request: StoreRequest) -> Result<Vec<(String, String)>> {
        self.0.ask_store(request)
    }

    /// Ends the job on every process. Returns within seconds, with the job's first failure, which
    /// may be another than this one.
    pub fn fail(&self, message: impl Display) -> Failure {
        self.0.fail(message.to_string())
    }

    /// Why the job has ended, if it has.
    pub fn failure(&self) -> Option<Failure> {
        self.0.failure().cloned()
    }

    /// True for the first process on each host to ask, so that a failure which all of them meet is shown once.
    #[doc(hidden)]
    pub fn claim_report(&self) -> bool {
        self.0.pools.get().is_none_or(|pools| pools[0].claim_report())
    }

    /// Whether it has several processes, and no launcher that would end the others when one of them dies.
    #[doc(hidden)]
    pub fn is_unsupervised(&self) -> bool {
        self.0.is_unsupervised
    }

    /// Waits until every process is done, for as long as they are alive and not stuck.
    pub fn leave(&self) -> Result<()> {
        self.0.leave()
    }
}
