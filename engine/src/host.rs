//! The program that the engine is a part of, such as a Python interpreter.

use crate::failure::Result;
use collectives::Rendezvous;
use std::sync::{Arc, OnceLock};

static HOST: OnceLock<&'static dyn Host> = OnceLock::new();

/// Any thread may call these. The defaults suit a program with no lock or signals of its own.
pub trait Host: Sync {
    /// Calls `wait` once, without any lock that a callback needs.
    fn unlocked(&self, wait: &mut dyn FnMut()) {
        wait();
    }

    /// An error ends the wait that this thread is in. The host raises it in the program, whatever the caller gives back.
    fn check_interrupt(&self) -> Result {
        Ok(())
    }

    /// Whether this thread is within [`Self::check_interrupt`].
    fn is_in_interrupt(&self) -> bool {
        false
    }

    fn caller(&self) -> Result<Caller> {
        Ok(Caller::default())
    }

    fn start(&self) -> Result<Start> {
        Ok(Start::Launcher)
    }
}

/// A thread, as the other processes can know it.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    /// A hash of what tells it from the others.
    pub name: u64,
    /// Whether the host has other threads.
    pub has_company: bool,
}

/// How this process finds the others.
pub enum Start {
    /// Through its launcher, if it has one.
    Launcher,
    Rendezvous(Arc<dyn Rendezvous>),
    /// It is another process's helper, whatever variables it has inherited.
    Alone,
}

struct Plain;

impl Host for Plain {}

/// Only the first counts.
pub fn set_host(host: &'static dyn Host) {
    HOST.get_or_init(|| host);
    collectives::set_interrupt_check(|| self::host().check_interrupt().is_err());
}

pub fn host() -> &'static dyn Host {
    HOST.get().copied().unwrap_or(&Plain)
}

/// Every wait goes through this.
pub fn unlocked<T>(wait: impl FnOnce() -> T) -> T {
    let (mut wait, mut value) = (Some(wait), None);
    host().unlocked(&mut || value = wait.take().map(|wait| wait()));
    value.expect("the host has called it")
}
