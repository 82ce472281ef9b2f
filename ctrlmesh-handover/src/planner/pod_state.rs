//! What the manager knows of one pod during a handover.

use ctrlmesh_api::meshed_pod::{MeshedPod, PodRunState};
use k8s_openapi::jiff::Timestamp;

use crate::lease::{AgentLease, is_gone};
use crate::orders::{FenceMode, HandoverProgress, Orders};
use crate::report::AgentReport;
use crate::shard_version::ShardVersion;

/// A pod with its Lease and its desired shard, or the Lease that a deleted pod has left behind.
#[derive(Debug)]
pub struct PodState<'a> {
    /// The pod. `None` once it has been deleted, although it may still be running.
    pub pod: Option<&'a MeshedPod>,
    /// The agent's Lease. `None` until the manager has made it.
    pub lease: Option<&'a AgentLease>,
    /// The pod's workload, as `Kind/name`.
    pub workload: Option<String>,
    /// What the pod should hold.
    pub target: DesiredShard,
}

/// What the ShardingConfigs say that a pod should hold.
#[derive(Clone, Debug)]
pub enum DesiredShard {
    /// The pod should hold this shard, or the whole cluster.
    Hold(ShardVersion),
    /// The pod should hold nothing, for this reason.
    Nothing(String),
    /// The desired shard is unknown, because the resources are invalid or the pod has gone.
    Unclear {
        /// Why it is unknown.
        why: String,
        /// The latest version of the shard that it holds, if that still exists.
        keeps: Option<ShardVersion>,
    },
}

impl<'a> PodState<'a> {
    /// The pod's name.
    pub fn name(&self) -> &'a str {
        self.pod.map(MeshedPod::name).or(self.lease.map(|lease| lease.pod.as_str())).unwrap_or_default()
    }

    /// The pod's UID.
    pub fn uid(&self) -> &'a str {
        self.pod.map(|pod| &pod.uid).or(self.lease.map(|lease| &lease.pod_uid)).map_or("", String::as_str)
    }

    pub(super) fn report(&self) -> Option<&'a AgentReport> {
        self.lease?.report.as_ref()
    }

    pub(super) fn progress(&self) -> Option<&'a HandoverProgress> {
        Some(&self.report()?.handover)
    }

    /// What the agent has reported that the pod holds. Until it has reported that, the pod writes nothing.
    pub fn held(&self) -> Option<&'a ShardVersion> {
        self.lease?.held()
    }

    pub(super) fn orders(&self) -> Option<&'a Orders> {
        self.lease?.orders.as_ref()
    }

    /// The shard that the pod's orders grant.
    pub(super) fn hold(&self) -> Option<&'a ShardVersion> {
        self.orders()?.grant.as_ref()
    }

    /// The shard that the pod's orders claim.
    pub(super) fn claim(&self) -> Option<&'a ShardVersion> {
        self.orders()?.claim.as_ref()
    }

    pub(crate) fn fence(&self) -> &'a FenceMode {
        self.orders().map_or(&FenceMode::Open, |orders| &orders.fence)
    }

    /// What the pod will hold when the handover is over.
    pub fn next(&self) -> Option<&ShardVersion> {
        match &self.target {
            DesiredShard::Hold(shard) => Some(shard),
            // The pod was leaving its shard, and a pod that takes its place there must still wait for it.
            DesiredShard::Unclear { .. } if self.is_gone() && *self.fence() == FenceMode::Closed => None,
            DesiredShard::Unclear { keeps, .. } => keeps.as_ref(),
            DesiredShard::Nothing(_) => None,
        }
    }

    /// Whether the pod has ended, or has been deleted.
    pub(super) fn is_gone(&self) -> bool {
        is_gone(self.pod)
    }

    /// Whether the pod is gone or terminating.
    pub(crate) fn is_leaving(&self) -> bool {
        self.is_gone() || self.pod.is_some_and(|pod| pod.is_terminating)
    }

    /// Whether no write that the pod's present orders forbid can still be applied.
    pub(super) fn has_drained(&self, now: Timestamp) -> bool {
        let is_confirmed = |(progress, orders): (&HandoverProgress, &Orders)| {
            progress.serial == orders.serial && progress.drained
        };
        self.progress().zip(self.orders()).is_some_and(is_confirmed)
            || self.lease.is_some_and(|lease| lease.has_no_pending_writes(self.pod, now))
    }

    /// Whether the pod has stopped for good. A stopped agent is not enough: in a pod that stays, it will be restarted.
    pub(super) fn has_stopped(&self, now: Timestamp) -> bool {
        self.pod.is_some_and(|pod| pod.phase == PodRunState::Ended)
            || self.is_leaving() && self.lease.is_none_or(|lease| !lease.is_live(now))
    }

    /// Whether the pod is running but has no report. Its Lease may have been deleted, so it may hold anything. If it is
    /// Ready it may be unsharded, and then it writes without renewing its Lease. Otherwise its agent may never have
    /// started, so the wait for it ends when the Lease times out.
    pub(super) fn is_running_unreported(&self, now: Timestamp) -> bool {
        self.report().is_none()
            && self.pod.is_some_and(|pod| pod.phase == PodRunState::Running)
            && (self.pod.is_some_and(|pod| pod.is_ready)
                || self.lease.is_none_or(|lease| !lease.has_no_pending_writes(self.pod, now)))
    }

    /// Whether the pod may run the same operator as a pod of `workload` that is to hold `new_owner`. Shards that are
    /// written by hand can span workloads, and only their locks tell two operators apart.
    pub(super) fn may_run_same_operator(&self, workload: Option<&String>, new_owner: &ShardVersion) -> bool {
        let is_alike = |own: &ShardVersion| {
            own.name().is_some() && own.lock().zip(new_owner.lock()).is_none_or(|(own, theirs)| own == theirs)
        };
        workload.is_some() && workload == self.workload.as_ref()
            || new_owner.name().is_some()
                && [self.held(), self.hold(), self.claim(), self.next()].into_iter().flatten().any(is_alike)
    }
}
