//! Lets the program that we are a part of end a long wait, as at Ctrl-C.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

/// How often a wait asks whether it should end.
pub const INTERRUPT_POLL: Duration = Duration::from_millis(50);

static CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// A thread that waits for other processes calls `is_interrupted` now and then. If it is, the job ends.
pub fn set_interrupt_check(is_interrupted: fn() -> bool) {
    CHECK.get_or_init(|| is_interrupted);
}

/// For one wait.
pub(crate) struct Interrupts {
    last_check: Instant,
}

impl Interrupts {
    pub fn since(start: Instant) -> Self {
        Self { last_check: start }
    }

    pub fn has_come(&mut self) -> bool {
        if self.last_check.elapsed() < INTERRUPT_POLL {
            return false;
        }
        self.last_check = Instant::now();
        CHECK.get().is_some_and(|is_interrupted| is_interrupted())
    }
}
