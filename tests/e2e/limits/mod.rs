//! Input at the edge of what the agent takes, and clients that never finish theirs, under a cap on its memory.
//!
//! The cap is `RLIMIT_DATA`, which needs no cgroup controller. It counts all that the agent has allocated, touched or
//! not, and an allocation past it aborts the agent. `sizes::the_cap_binds` shows that.

mod sizes;
mod stalls;

use ctrlmesh_tests::{Backend, Cluster, PodBuilder};

fn capped(cluster: &Cluster, mebibytes: usize) -> PodBuilder {
    cluster.pod(Backend::Iptables).rlimit(format!("--data={}", mebibytes << 20)).rlimit("--core=0")
}
