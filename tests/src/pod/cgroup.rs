//! A pod's cgroup, with a child for each container.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::sandbox;

const CONTAINERS: [&str; 3] = ["init", "agent", "operator"];

/// A pod's cgroup. Dropping it kills the pod's processes and removes it.
pub(super) struct PodCgroup(PathBuf);

impl PodCgroup {
    pub fn create(name: &str) -> Result<Self> {
        let hierarchy = if sandbox::has_cgroup2() { "" } else { "pids" };
        let path = Path::new(sandbox::CGROUP).join(hierarchy).join(name);
        for container in CONTAINERS {
            fs::create_dir_all(path.join(container)).context("cannot create the pod's cgroup")?;
        }
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for PodCgroup {
    fn drop(&mut self) {
        // What is still there after that goes with the sandbox.
        let deadline = Instant::now() + Duration::from_secs(5);
        for container in CONTAINERS.map(|name| self.0.join(name)) {
            while fs::remove_dir(&container).is_err() && container.exists() && Instant::now() < deadline {
                let processes = fs::read_to_string(container.join("cgroup.procs")).unwrap_or_default();
                // A process outside our pid namespace is listed as 0, which would mean our own group.
                for pid in processes.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 0) {
                    let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
                }
                thread::sleep(Duration::from_millis(5));
            }
        }
        let _ = fs::remove_dir(&self.0);
    }
}
