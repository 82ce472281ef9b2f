//! The settings and services that all pods of a node agent share.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Context;
use ctrlmesh_init::resolve;
use ctrlmesh_pod::installation::ApiserverEndpoint;
use ctrlmesh_policy::budget::PodBudgetLimits;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::cgroup_watcher::CgroupWatcher;
use super::sandbox::SandboxFinder;
use crate::budget::BudgetLimits;
use crate::{descriptors, options};

/// The settings and services that the supervisors and workers of all pods share.
pub struct NodeContext {
    pub options: options::NodeOptions,
    /// The apiserver's addresses, as pods dial them.
    pub apiserver: Vec<ApiserverEndpoint>,
    /// The directory that has a state directory for each pod, named by the pod's UID.
    pub state_dirs: PathBuf,
    pub finder: SandboxFinder,
    pub cgroup_watcher: CgroupWatcher,
    pub budget_limits: BudgetLimits,
    /// When this agent started, in milliseconds since 1970. Of two agents on a node, the later one serves.
    pub started: u64,
    /// Cancelled when this agent is told to stop.
    pub stopping: CancellationToken,
    /// Tracks the supervisors and the workers' threads, so that shutdown can wait for them.
    pub work: TaskTracker,
}

impl NodeContext {
    pub fn open(
        options: options::NodeOptions,
        own_endpoints: Vec<ApiserverEndpoint>,
    ) -> anyhow::Result<Self> {
        let (state_dirs, kubelet) = (options.state_dir.join("pods"), &options.kubelet_pods_dir);
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&state_dirs);
        created.with_context(|| format!("cannot create {}", state_dirs.display()))?;
        fs::read_dir(kubelet)
            .with_context(|| format!("cannot read --kubelet-pods-dir {}", kubelet.display()))?;
        let limits = PodBudgetLimits {
            requests: options.pod_requests.into(),
            unread_bytes: u64::from(options.pod_unread_mib) << 20,
            spooled_bytes: u64::from(options.pod_spool_mib) << 20,
        };
        Ok(Self {
            apiserver: if options.apiserver.is_empty() {
                own_endpoints
            } else {
                resolve(&options.apiserver)?
            },
            state_dirs,
            finder: SandboxFinder::new(&options.cgroup_root)?,
            cgroup_watcher: CgroupWatcher::new(),
            budget_limits: BudgetLimits { limits, descriptors: descriptors::limit() as u64 },
            started: SystemTime::UNIX_EPOCH.elapsed()?.as_millis().try_into()?,
            stopping: CancellationToken::new(),
            work: TaskTracker::new(),
            options,
        })
    }
}
