//! How long a wait for a peer may take, and when the log mentions it.

use super::setting::Setting;
use std::{num::NonZeroU32, str::FromStr, sync::LazyLock, time::Duration};

/// As in XLA's CPU collectives.
const DEFAULT_LIMIT: Duration = Duration::from_secs(30 * 60);
const FIRST_NOTICE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Timeout {
    /// None for a peer that is computing or compiling, and 30 minutes for any other.
    #[default]
    WhileIdle,
    /// Whatever the peer is doing.
    After(Duration),
    Never,
}

impl Timeout {
    /// 0 is no limit.
    pub fn from_seconds(seconds: f64) -> Option<Self> {
        let limit = Duration::try_from_secs_f64(seconds).ok()?;
        Some(if limit.is_zero() { Self::Never } else { Self::After(limit) })
    }

    /// For a peer that is not known to be working.
    pub fn limit(self) -> Option<Duration> {
        match self {
            Self::WhileIdle => Some(scaled(DEFAULT_LIMIT)),
            Self::After(limit) => Some(limit),
            Self::Never => None,
        }
    }
}

impl From<Option<Duration>> for Timeout {
    fn from(limit: Option<Duration>) -> Self {
        limit.map_or(Self::Never, Self::After)
    }
}

impl FromStr for Timeout {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().ok().and_then(Self::from_seconds).ok_or("expected a number of seconds, 0 or more")
    }
}

/// Tests cannot wait for half an hour.
pub(crate) fn scaled(time: Duration) -> Duration {
    static SPEED: LazyLock<Option<NonZeroU32>> = LazyLock::new(|| Setting("CLOCK_SPEED").parse("").ok().flatten());
    time / SPEED.map_or(1, u32::from)
}

/// Each notice is of a wait twice as long as the last, so that a job whose every step waits does not fill its log.
#[derive(Default)]
pub(crate) struct NoticeSchedule {
    longest_noticed: Duration,
    last_long_wait: Duration,
}

impl NoticeSchedule {
    /// `waited` is the length of the longest wait at present.
    pub fn is_due(&mut self, now: Duration, waited: Duration) -> bool {
        if waited < scaled(FIRST_NOTICE) {
            return false;
        }
        if now - std::mem::replace(&mut self.last_long_wait, now) > scaled(DEFAULT_LIMIT) {
            self.longest_noticed = Duration::ZERO;
        }
        let is_due = waited >= 2 * self.longest_noticed;
        if is_due {
            self.longest_noticed = waited;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_grow_rarer_until_the_job_has_long_been_free_of_waits() {
        let mut schedule = NoticeSchedule::default();
        let mut noticed = |start: u64, length: u64| {
            let is_due = |it: &u64| schedule.is_due(Duration::from_secs(start + it), Duration::from_secs(*it));
            Vec::from_iter((0..length).filter(is_due))
        };
        assert_eq!(noticed(0, 500), [60, 120, 240, 480]);
        assert_eq!(noticed(600, 1000), [960]);
        assert_eq!(noticed(4000, 100), [60]);
    }
}
