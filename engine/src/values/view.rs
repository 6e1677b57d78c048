//! A tensor's bytes on loan to the host, such as under a NumPy array.
//!
//! The pools of a job's processes are shared memory, so a forked child would see its parent reuse them. The parent
//! therefore keeps what was on loan at a fork, until the child and its own children have exited or run another program.

use collectives::{Generation, lock};
use hal::Tensor;
use std::{
    cell::Cell,
    collections::BTreeMap,
    io::{self, PipeReader, PipeWriter},
    mem,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

/// The process that shares its pools. A child must leave the lock below alone.
static SHARER: OnceLock<Generation> = OnceLock::new();
static LENT: Mutex<BTreeMap<u64, Tensor>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// During a fork: what is on loan, and a pipe that closes once no child can read it.
    static FORKING: Cell<Option<(Vec<Tensor>, PipeReader, PipeWriter)>> = const { Cell::new(None) };
}

/// While it lasts, the bytes neither move nor change.
pub struct View {
    tensor: Tensor,
    number: Option<u64>,
}

/// For a process whose pools other processes share.
pub fn guard_against_forks() {
    extern "C" fn before() {
        let lent = if has_shared_pools() { Vec::from_iter(lock(&LENT).values().cloned()) } else { Vec::new() };
        match (!lent.is_empty()).then(io::pipe) {
            Some(Ok((reader, writer))) => FORKING.set(Some((lent, reader, writer))),
            _ => mem::forget(lent),
        }
    }
    extern "C" fn in_parent() {
        let Some((lent, mut reader, _writer)) = FORKING.take() else { return };
        // Without a thread they are kept for ever.
        let lent = mem::ManuallyDrop::new(lent);
        let _ = thread::Builder::new().name("forked child".into()).spawn(move || {
            let _ = io::copy(&mut reader, &mut io::sink());
            drop(mem::ManuallyDrop::into_inner(lent));
        });
    }
    extern "C" fn in_child() {
        mem::forget(FORKING.take());
    }
    SHARER.get_or_init(|| {
        // SAFETY: the child's handler takes no lock.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        Generation::current()
    });
}

fn has_shared_pools() -> bool {
    SHARER.get().is_some_and(|sharer| !sharer.is_inherited())
}

impl View {
    pub fn new(tensor: Tensor) -> Self {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = has_shared_pools().then(|| NUMBERS.fetch_add(1, Relaxed));
        number.map(|number| lock(&LENT).insert(number, tensor.clone()));
        Self { tensor, number }
    }

    pub fn bytes(&self) -> &[u8] {
        self.tensor.bytes()
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if let Some(number) = self.number.filter(|_| has_shared_pools()) {
            lock(&LENT).remove(&number);
        }
    }
}
