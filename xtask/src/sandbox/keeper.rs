//! The sandbox's one process on the host, which owns the one thing that the kernel does not clean up: the cgroup.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use super::supervise::{supervise, watched_signals};

const PREFIX: &str = "ctrlmesh-sandbox-";

pub fn run() -> Result<()> {
    watched_signals().thread_block()?;
    set_pdeathsig(Signal::SIGTERM)?;
    let (cgroup, _lock) = create_cgroup(&own_cgroup()?)?;
    let outcome = run_init(&cgroup);
    remove_when_empty(&cgroup).with_context(|| format!("cannot remove the cgroup {}", cgroup.display()))?;
    outcome
}

fn run_init(cgroup: &Path) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWPID)
        .context("cannot create a pid namespace; a container must be privileged")?;
    let mut init = Command::new("/proc/self/exe");
    init.args(["sandbox", "--cgroup"]).arg(cgroup).args(env::args_os().skip(2));
    supervise(init.spawn()?, Signal::SIGKILL)
}

fn own_cgroup() -> Result<PathBuf> {
    let root = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
        .into_iter()
        .find(|path| statfs(*path).is_ok_and(|mount| mount.filesystem_type() == CGROUP2_SUPER_MAGIC))
        .context(
            "cgroup2 is mounted at neither /sys/fs/cgroup nor /sys/fs/cgroup/unified; the sandbox needs it",
        )?;
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let own =
        memberships.lines().find_map(|line| line.strip_prefix("0::/")).context("we are in no cgroup2")?;
    Ok(Path::new(root).join(own))
}

/// A keeper holds a lock on its cgroup, so one without a lock is from a keeper that got SIGKILL, and is removed.
fn create_cgroup(parent: &Path) -> Result<(PathBuf, File)> {
    // Held until we return, lest another keeper find our cgroup before we have locked it.
    let lock_file = File::open(parent)?;
    lock_file.lock()?;
    for sibling in fs::read_dir(parent)?.flatten() {
        let is_ours = sibling.file_name().to_string_lossy().starts_with(PREFIX);
        if is_ours && File::open(sibling.path()).is_ok_and(|dir| dir.try_lock().is_ok()) {
            // If its processes are still dying, the next run gets it.
            let _ = remove_tree(&sibling.path());
        }
    }
    let cgroup = parent.join(format!("{PREFIX}{}", process::id()));
    fs::create_dir(&cgroup).with_context(|| format!("cannot create the cgroup {}", cgroup.display()))?;
    let lock = File::open(&cgroup)?;
    lock.lock()?;
    Ok((cgroup, lock))
}

fn remove_when_empty(cgroup: &Path) -> io::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        match remove_tree(cgroup) {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}

/// A cgroup's files cannot be deleted; they go with the directory.
fn remove_tree(cgroup: &Path) -> io::Result<()> {
    for child in fs::read_dir(cgroup)? {
        let child = child?;
        if child.file_type()?.is_dir() {
            remove_tree(&child.path())?;
        }
    }
    fs::remove_dir(cgroup)
}
