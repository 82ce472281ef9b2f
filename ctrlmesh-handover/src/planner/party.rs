//! One pod, as a handover knows it.

use ctrlmesh_api::meshed_pod::{MeshedPod, Phase};
use k8s_openapi::jiff::Timestamp;

use crate::holding::Holding;
use crate::lease::AgentLease;
use crate::orders::{Fence, Progress};
use crate::report::{Orders, Report};

/// A pod, or the Lease that one has left behind.
#[derive(Debug)]
pub struct Party<'a> {
    /// `None` once it has been deleted. It may still be running.
    pub pod: Option<&'a MeshedPod>,
    /// `None` until the manager has made it.
    pub lease: Option<&'a AgentLease>,
    /// What it is a replica of.
    pub workload: Option<String>,
    /// What the plan has for it.
    pub target: Target,
}

/// What the plan has for a pod.
#[derive(Clone, Debug)]
pub enum Target {
    /// This.
    Hold(Holding),
    /// No shard, for this reason.
    Nothing(String),
    /// There is no telling, because the resources are broken or the pod has gone.
    Unclear {
        /// Why not.
        why: String,
        /// The latest version of the shard that it holds, if that still exists.
        keeps: Option<Holding>,
    },
}

impl<'a> Party<'a> {
    /// The pod's name.
    pub fn name(&self) -> &'a str {
        self.pod.map(MeshedPod::name).or(self.lease.map(|lease| lease.pod.as_str())).unwrap_or_default()
    }

    /// The pod's UID.
    pub fn uid(&self) -> &'a str {
        self.pod.map(|pod| &pod.uid).or(self.lease.map(|lease| &lease.pod_uid)).map_or("", String::as_str)
    }

    pub(super) fn report(&self) -> Option<&'a Report> {
        self.lease?.report.as_ref()
    }

    pub(super) fn progress(&self) -> Option<&'a Progress> {
        Some(&self.report()?.handover)
    }

    /// What its agent says that it sees. Until it says so, it writes nothing.
    pub fn held(&self) -> Option<&'a Holding> {
        self.lease?.held()
    }

    pub(super) fn orders(&self) -> Option<&'a Orders> {
        self.lease?.orders.as_ref()
    }

    pub(super) fn hold(&self) -> Option<&'a Holding> {
        self.orders()?.hold.as_ref()
    }

    pub(super) fn claim(&self) -> Option<&'a Holding> {
        self.orders()?.claim.as_ref()
    }

    pub(crate) fn fence(&self) -> &'a Fence {
        self.orders().map_or(&Fence::Open, |orders| &orders.fence)
    }

    /// What it will have when the handover is over.
    pub fn next(&self) -> Option<&Holding> {
        match &self.target {
            Target::Hold(holding) => Some(holding),
            // It was on its way out of the shard, and a pod that takes its place there must still wait for it.
            Target::Unclear { .. } if self.is_gone() && *self.fence() == Fence::Closed => None,
            Target::Unclear { keeps, .. } => keeps.as_ref(),
            Target::Nothing(_) => None,
        }
    }

    pub(super) fn is_gone(&self) -> bool {
        self.pod.is_none_or(|pod| pod.phase == Phase::Ended)
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.is_gone() || self.pod.is_some_and(|pod| pod.is_terminating)
    }

    /// Whether no write that its present orders forbid can still be applied.
    pub(super) fn has_complied(&self, now: Timestamp) -> bool {
        let is_confirmed =
            |(progress, orders): (&Progress, &Orders)| progress.serial == orders.serial && progress.drained;
        self.progress().zip(self.orders()).is_some_and(is_confirmed)
            || self.lease.is_some_and(|lease| lease.is_quiet(self.pod, now))
    }

    /// An agent that stops in a pod that stays will be started again.
    pub(super) fn has_stopped(&self, now: Timestamp) -> bool {
        self.pod.is_some_and(|pod| pod.phase == Phase::Ended)
            || self.is_leaving() && self.lease.is_none_or(|lease| !lease.is_live(now))
    }

    /// A pod whose Lease was deleted may hold anything. If it is Ready it may be unsharded, and then silence does
    /// not stop its writes. Otherwise its agent may never have started, so the wait ends.
    pub(super) fn is_unheard(&self, now: Timestamp) -> bool {
        self.report().is_none()
            && self.pod.is_some_and(|pod| pod.phase == Phase::Running)
            && (self.pod.is_some_and(|pod| pod.is_ready)
                || self.lease.is_none_or(|lease| !lease.is_quiet(self.pod, now)))
    }

    /// Whether it may run the same operator as a pod of `workload` that is to hold `heir`. Shards that are
    /// written by hand can span workloads, and only their locks tell two operators apart.
    pub(super) fn is_related(&self, workload: Option<&String>, heir: &Holding) -> bool {
        let is_alike = |own: &Holding| {
            own.name().is_some() && own.lock().zip(heir.lock()).is_none_or(|(own, theirs)| own == theirs)
        };
        workload.is_some() && workload == self.workload.as_ref()
            || heir.name().is_some()
                && [self.held(), self.hold(), self.claim(), self.next()].into_iter().flatten().any(is_alike)
    }
}
