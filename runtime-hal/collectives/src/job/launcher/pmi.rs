//! Stands in for a launcher, so that MPICH joins processes which share nothing but a store of keys.
//!
//! MPI asks in PMI-1, a line at a time, over a socket that only this process has. What it puts is passed round at the
//! next barrier, so that no later request needs the store.

use super::start_wait::StartWait;
use crate::{
    job::host::host,
    model::{Error, Result},
};
use std::{
    collections::HashMap,
    env,
    hash::{BuildHasher, RandomState},
    io::{BufRead, BufReader, Write},
    mem,
    os::{fd::IntoRawFd, unix::net::UnixStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

const VARIABLES: [&str; 3] = ["PMI_FD", "PMI_RANK", "PMI_SIZE"];
const LONGEST_VALUE: usize = 1024;
/// A wait for a key looks up this often.
const LONGEST_GET: Duration = Duration::from_millis(500);

/// What a process puts: its entries, or why it cannot take part. `_iree_collectives_startup.py` puts a reason too.
type Contribution = Result<HashMap<String, String>, String>;

/// Several processes that know of each other, and share a store.
pub trait Rendezvous: Send + Sync {
    /// For messages.
    fn name(&self) -> &'static str;
    fn process(&self) -> usize;
    fn processes(&self) -> usize;
    fn put(&self, key: &str, value: &str) -> Result<(), String>;
    /// `None` if no process has put the key within `limit`.
    fn get(&self, key: &str, limit: Duration) -> Result<Option<String>, String>;
}

/// MPI must be started while this lasts.
pub struct Server {
    has_started: Arc<AtomicBool>,
}

struct Conversation {
    rendezvous: Arc<dyn Rendezvous>,
    timeout: Option<Duration>,
    exchanges: usize,
    unsent: HashMap<String, String>,
    known: HashMap<String, String>,
    has_started: Arc<AtomicBool>,
}

impl Server {
    /// Every process must call this.
    pub fn start(rendezvous: Arc<dyn Rendezvous>, timeout: Option<Duration>) -> Result<Self> {
        let (name, process, processes) = (rendezvous.name(), rendezvous.process(), rendezvous.processes());
        let refusal = |reason| Error::System(format!("cannot meet the other processes of {name}: {reason}"));
        let (has_started, unsent, known) = Default::default();
        let server = Self { has_started: Arc::clone(&has_started) };
        let mut conversation = Conversation { rendezvous, timeout, exchanges: 0, unsent, known, has_started };
        conversation.learn_hosts().map_err(refusal)?;
        let (ours, mpis) = UnixStream::pair().map_err(|error| refusal(error.to_string()))?;
        let serve = thread::Builder::new().name("pmi".into()).spawn(move || conversation.serve(ours));
        serve.map_err(|error| refusal(error.to_string()))?;
        for (variable, value) in VARIABLES.into_iter().zip([mpis.into_raw_fd() as usize, process, processes]) {
            // SAFETY: MPI can be told in no other way, and changes the environment itself as it starts.
            unsafe { env::set_var(variable, value.to_string()) };
        }
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.has_started.store(true, Relaxed);
        // SAFETY: as when they were set. A child would take them for its own.
        VARIABLES.into_iter().for_each(|variable| unsafe { env::remove_var(variable) });
    }
}

impl Conversation {
    /// Makes every process's unsent entries known to all. Process 0 collects them, so that no other asks for each.
    fn exchange(&mut self) -> Result<(), String> {
        self.exchanges += 1;
        let (store, key) = (&self.rendezvous, |part: &str| format!("iree_collectives/pmi/{}/{part}", self.exchanges));
        let put = |part: &str, given: &Contribution| store.put(&key(part), &serde_json::json!(given).to_string());
        let get = |part: &str, absent: String| -> Contribution {
            let mut wait = StartWait::new(self.timeout, store.process(), absent, true);
            loop {
                match store.get(&key(part), LONGEST_GET)? {
                    Some(text) => return serde_json::from_str(&text).map_err(|error| error.to_string())?,
                    None => wait.check().map_err(|error| error.to_string())?,
                }
            }
        };
        let ours = mem::take(&mut self.unsent);
        let entries = if store.process() == 0 {
            let all = (1..store.processes()).try_fold(ours, |mut all, process| {
                all.extend(get(&process.to_string(), format!("process {process}"))?);
                Ok(all)
            });
            put("0", &all)?;
            all?
        } else {
            put(&store.process().to_string(), &Ok(ours))?;
            get("0", "the other processes".into())?
        };
        self.known.extend(entries);
        Ok(())
    }

    fn learn_hosts(&mut self) -> Result<(), String> {
        let key = |process| format!("host {process}");
        self.unsent.insert(key(self.rendezvous.process()), host());
        if self.rendezvous.process() == 0 {
            // MPI names its shared memory after this.
            self.unsent.insert("job".into(), format!("job_{:016x}", RandomState::new().hash_one(0)));
        }
        self.exchange()?;
        let hosts = (0..self.rendezvous.processes()).map(|process| self.known.remove(&key(process)));
        // Without it, MPI compares the hosts' names.
        let mapping = Some(process_mapping(&Vec::from_iter(hosts))).filter(|it| it.len() < LONGEST_VALUE);
        self.known.extend(mapping.map(|mapping| ("PMI_process_mapping".into(), mapping)));
        Ok(())
    }

    fn serve(mut self, mut socket: UnixStream) {
        let Ok(requests) = socket.try_clone() else { return };
        for request in BufReader::new(requests).lines().map_while(Result::ok) {
            match self.answer(&request) {
                Ok(answer) => _ = socket.write_all(format!("cmd={answer}\n").as_bytes()),
                // MPI ends the process when its socket closes.
                Err(reason) => return eprintln!("iree_collectives: cannot start MPI: {reason}"),
            }
        }
    }

    fn answer(&mut self, request: &str) -> Result<String, String> {
        let fields: HashMap<_, _> = request.split(' ').filter_map(|field| field.split_once('=')).collect();
        let field = |name| fields.get(name).copied().unwrap_or_default();
        Ok(match field("cmd") {
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            "get_maxes" => format!("maxes kvsname_max=256 keylen_max=64 vallen_max={LONGEST_VALUE}"),
            "get_appnum" => "appnum appnum=0".into(),
            "get_my_kvsname" => format!("my_kvsname kvsname={}", self.known["job"]),
            "get_universe_size" => format!("universe_size size={}", self.rendezvous.processes()),
            "put" => {
                self.known.insert(field("key").into(), field("value").into());
                self.unsent.insert(field("key").into(), field("value").into());
                "put_result rc=0 msg=success".into()
            }
            "get" => match self.known.get(field("key")) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            // The store may be gone when MPI stops, and by then the job has had a barrier of its own.
            "barrier_in" if self.has_started.load(Relaxed) => "barrier_out".into(),
            "barrier_in" => self.exchange().map(|()| "barrier_out".into())?,
            "finalize" => "finalize_ack".into(),
            "abort" => std::process::exit(field("exitcode").parse().unwrap_or(1)),
            _ => return Err(format!("it asked for `{request}`, which only a launcher can answer")),
        })
    }
}

/// Which processes share a host, as blocks of a first host, a number of hosts, and the processes on each.
fn process_mapping<T: PartialEq>(hosts: &[T]) -> String {
    let (mut seen, mut blocks) = (Vec::new(), Vec::<[usize; 3]>::new());
    for run in hosts.chunk_by(PartialEq::eq) {
        let host = seen.iter().position(|it| *it == &run[0]).unwrap_or(seen.len());
        seen.extend((host == seen.len()).then_some(&run[0]));
        match blocks.last_mut().filter(|[first, count, each]| first + count == host && *each == run.len()) {
            Some([_, count, _]) => *count += 1,
            None => blocks.push([host, 1, run.len()]),
        }
    }
    let blocks: String = blocks.iter().map(|[first, count, each]| format!(",({first},{count},{each})")).collect();
    format!("(vector{blocks})")
}

#[cfg(test)]
mod tests {
    #[test]
    fn hosts_are_mapped_in_blocks() {
        assert_eq!(super::process_mapping(b"aabbcca"), "(vector,(0,3,2),(0,1,1))");
        assert_eq!(super::process_mapping(b"abab"), "(vector,(0,2,1),(0,2,1))");
    }
}
