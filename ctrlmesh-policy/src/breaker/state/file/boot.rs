//! The machine's boot, which the state file's header records so that times stay comparable across restarts.

use crate::breaker::digest::digest;
use crate::breaker::time::EpochTime;

/// The start of a machine's uptime, from which [`EpochTime`] is counted on without regard to the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MachineBoot {
    pub(super) id: u64,
    /// The wall-clock time at which the uptime was zero.
    pub time: EpochTime,
}

impl MachineBoot {
    /// The boot with the kernel's `id`, which by the wall clock was at `time`.
    pub fn new(id: &str, time: EpochTime) -> Self {
        Self { id: digest(&[id.as_bytes()]), time }
    }

    /// Keeps the stored time if this is still the same boot, so that setting the clock changes nothing.
    pub fn resume(self, stored: Self) -> Self {
        if stored.id == self.id { stored } else { self }
    }
}
