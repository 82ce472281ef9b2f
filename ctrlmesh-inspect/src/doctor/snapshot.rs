//! What the command line reads of a cluster for `ctrlmesh doctor` to examine.

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_handover::report::RequestedLock;
use ctrlmesh_wire::selector::Labels;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::jiff::Timestamp;
use kube::core::ObjectMeta;

use super::agent_detection::{asks_for_injection, has_agent, runs_agent};

/// All that `ctrlmesh doctor` has read of a cluster.
#[derive(Clone, Debug, Default)]
pub struct ClusterSnapshot {
    /// The state of ctrlmesh's own parts.
    pub installation: InstallationHealth,
    /// The resources that each API group serves. `None` for a group that did not answer.
    pub served: BTreeMap<String, Option<BTreeSet<String>>>,
    /// The namespaces to examine.
    pub namespaces: Vec<ExaminedNamespace>,
    /// The other namespaces that have a ctrlmesh resource or a meshed pod.
    pub others: Vec<NamespaceSnapshot>,
    /// A message for each check that was skipped because something could not be read.
    pub skipped: Vec<String>,
}

impl ClusterSnapshot {
    /// How many of the examined pods have an agent.
    pub fn meshed_pods(&self) -> usize {
        self.namespaces.iter().flat_map(|examined| &examined.pods).filter(|pod| has_agent(pod)).count()
    }
}

/// A namespace that `ctrlmesh doctor` examines, with more than the manager would know of it.
#[derive(Clone, Debug, Default)]
pub struct ExaminedNamespace {
    /// What the manager would know of the namespace.
    pub snapshot: NamespaceSnapshot,
    /// The Namespace object's labels, if they could be read.
    pub labels: Option<Labels>,
    /// All the pods, meshed or not.
    pub pods: Vec<core::Pod>,
    /// All the workloads.
    pub templates: Vec<WorkloadTemplate>,
    /// The renamed locks that a ServiceAccount, by name, needs and may not update.
    pub forbidden_locks: Vec<(String, RequestedLock)>,
}

/// A workload and its pod template.
#[derive(Clone, Debug, Default)]
pub struct WorkloadTemplate {
    /// The workload, as `Kind/name`.
    pub workload: String,
    /// The workload's own metadata, not that of its pods.
    pub metadata: ObjectMeta,
    /// The pod template.
    pub pod: PodTemplateSpec,
}

impl WorkloadTemplate {
    /// Whether the template has been injected already, as by `ctrlmesh inject`.
    pub(super) fn has_agent(&self) -> bool {
        self.pod.spec.as_ref().is_some_and(runs_agent)
    }

    /// Whether the request for injection is on the workload and not on its pod template.
    pub(super) fn is_mislabelled(&self) -> bool {
        let is_on = |metadata: &ObjectMeta| {
            asks_for_injection(&metadata.labels) || asks_for_injection(&metadata.annotations)
        };
        is_on(&self.metadata) && !self.pod.metadata.as_ref().is_some_and(is_on) && !self.has_agent()
    }
}

/// The state of ctrlmesh's own parts. A part that could not be read is `None`.
#[derive(Clone, Debug, Default)]
pub struct InstallationHealth {
    /// When the parts were read.
    pub now: Timestamp,
    /// The Leases on which managers elect a leader.
    pub managers: Option<Vec<Lease>>,
    /// The webhook that injects pods.
    pub injector: Option<WebhookHealth>,
    /// The webhook that validates resources.
    pub validator: Option<WebhookHealth>,
}

/// Whether the apiserver can call one of the manager's webhooks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WebhookHealth {
    /// The webhook's configuration does not exist.
    Missing,
    /// The configuration has no CA bundle, so the apiserver cannot trust the manager.
    NoCaBundle,
    /// The Service that the webhook calls, given as `namespace/name`, has no ready endpoint.
    NoEndpoint(String),
    /// Nothing is known to be wrong.
    Serving,
}
