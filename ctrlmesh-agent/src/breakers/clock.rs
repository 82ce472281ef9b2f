//! The clock by which buckets refill. It runs on across restarts, and setting the wall clock does not move it.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use ctrlmesh_policy::breaker::{EpochTime, MachineBoot};

/// A monotonic clock that is based on the uptime of the machine.
pub struct Clock {
    boot: MachineBoot,
    /// The machine's uptime at `started`.
    uptime: Duration,
    started: Instant,
}

impl Clock {
    /// Goes on from the state file's `stored` boot, unless the machine has been restarted since.
    pub fn resume(stored: Option<MachineBoot>) -> Self {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // Without /proc, every start counts as a boot of its own.
        let (id, uptime) = kernel_boot().unwrap_or_else(|| (wall.as_nanos().to_string(), Duration::ZERO));
        let boot = MachineBoot::new(&id, wall.saturating_sub(uptime));
        Self { boot: stored.map_or(boot, |stored| boot.resume(stored)), uptime, started: Instant::now() }
    }

    pub fn boot(&self) -> MachineBoot {
        self.boot
    }

    pub fn now(&self) -> EpochTime {
        self.boot.time.saturating_add(self.uptime).saturating_add(self.started.elapsed())
    }
}

fn kernel_boot() -> Option<(String, Duration)> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let seconds = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Some((id, Duration::try_from_secs_f64(seconds).ok()?))
}
