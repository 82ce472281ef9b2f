//! The private network, mount, pid and cgroup namespaces that `cargo xtask` runs us in, as root.
//!
//! Nothing in here outlives the test process, so nothing needs to be cleaned up for the host's sake.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result, ensure};

/// A tmpfs that only the sandbox sees.
const ROOT: &str = "/run/ctrlmesh-sandbox";
/// Our binaries and the Kubernetes tools, executable by any uid. It is first on `PATH`.
pub const BIN: &str = "/run/ctrlmesh-sandbox/bin";
/// The checkout, read-only, at a path that any uid can reach.
pub const CHECKOUT: &str = "/run/ctrlmesh-sandbox/checkout";
/// The tool cache of `cargo xtask`, likewise.
pub const CACHE: &str = "/run/ctrlmesh-sandbox/cache";
/// The root of the sandbox's own cgroup2 subtree. In a guest that has only cgroup v1, it holds the hierarchies.
pub const CGROUP: &str = "/sys/fs/cgroup";

/// Fails outside the sandbox, where a test would change the host's network and cgroups.
pub fn require() -> Result<()> {
    ensure!(
        Path::new(BIN).is_dir(),
        "this test needs the sandbox: run `cargo xtask e2e NAME`, or `cargo xtask test` for all of them"
    );
    Ok(())
}

/// Whether the machine has cgroup v2. Only a guest of the `kernels` scenario may not.
pub fn has_cgroup2() -> bool {
    Path::new(CGROUP).join("cgroup.controllers").exists()
}

/// `prefix-N`, with an N that no other call in this process gets. No such name is the start of another.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    format!("{prefix}-{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new, empty directory in memory that any uid can read.
pub fn scratch(prefix: &str) -> Result<PathBuf> {
    require()?;
    let dir = Path::new(ROOT).join(unique(prefix));
    fs::create_dir(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}
