//! The pod whose agent is measured.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ctrlmesh_tests::{Backend, Cluster, Pod, json, sandbox};
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};

/// The unit of the times in `/proc`, on every architecture that Kubernetes runs on.
const TICK: Duration = Duration::from_millis(10);

/// Starts a pod that takes `apiserver` for the cluster's, in a shard of the lower 16 of the 32 hash values.
pub async fn start(cluster: &Cluster, apiserver: SocketAddr, disk: &Path) -> Result<Pod> {
    let hashes: Vec<_> = (0..16).map(|hash| hash.to_string()).collect();
    let policy = json!({
        "apiVersion": "ctrlmesh.kusionstack.io/v1alpha1",
        "kind": "ShardingConfig",
        "metadata": {"name": "lower-half"},
        "spec": {
            "selector": {"matchLabels": {"app": "operator"}},
            "limits": [{"selector": {"matchExpressions": [
                {"key": "ctrlmesh.kusionstack.io/shard-hash", "operator": "In", "values": hashes},
            ]}}],
        },
    });
    let pod =
        cluster.pod(Backend::Auto).apiserver(apiserver).policy(policy.to_string()).quiet().create().await?;
    move_to_disk(&pod.state_dir(), disk)?;
    pod.install().await?;
    pod.agent().start().await?;
    Ok(pod)
}

/// Whether the pod's shard holds `namespace`. Worked out here, so that the check owes nothing to the agent's code.
pub fn owns(namespace: &str) -> bool {
    namespace.bytes().map(u32::from).sum::<u32>() % 32 < 16
}

/// The user and system time that the pod's agent has used.
pub fn cpu_time(pod: &Pod) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pod.agent().pid()?))?;
    let (_, after_name) = stat.rsplit_once(") ").with_context(|| format!("no name in {stat}"))?;
    let ticks: Result<u32, _> = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>).sum();
    Ok(TICK * ticks?)
}

/// The sandbox keeps pods' volumes in memory, where what the agent spools would be memory that is not counted.
pub fn move_to_disk(state_dir: &Path, disk: &Path) -> Result<()> {
    ensure!(
        statfs(disk)?.filesystem_type() != TMPFS_MAGIC,
        "{} is in memory; set CTRLMESH_CACHE to a directory on a disk",
        disk.display()
    );
    let state = disk.join(sandbox::unique("state"));
    fs::create_dir(&state)?;
    fs::set_permissions(&state, fs::Permissions::from_mode(0o777))?;
    mount(Some(&state), state_dir, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("cannot mount {} as the state directory", state.display()))
}
