//! What the manager reads for a rollout besides the namespace's snapshot: the workload, templates and query results.

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{RehearsalStatus, keys};
use ctrlmesh_pod::inject::PodTemplate;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::prometheus::PrometheusResult;

/// What the manager fetches for one rollout, besides the objects that it watches.
#[derive(Clone, Debug, Default)]
pub struct RolloutInputs {
    /// The workload's present template.
    pub template: PodTemplate,
    /// How many pods the workload should have.
    pub replicas: u64,
    /// Whether the workload's own controller is replacing its pods.
    pub is_replacing: bool,
    /// Whether any of the workload's pods is changing shard.
    pub is_handing_over: bool,
    /// The workload, as the owner of the ControllerRevisions that the rollout stores.
    pub owner: OwnerReference,
    /// The template in each object that [`super::RolloutSnapshot::origins`] names, if that object exists.
    pub origins: BTreeMap<TemplateOrigin, PodTemplate>,
    /// The revisions whose templates are stored.
    pub stored: BTreeSet<String>,
    /// Prometheus's result for each of [`super::RolloutSnapshot::queries`].
    pub answers: BTreeMap<String, PrometheusResult>,
    /// What the plan of [`Self::template`] has found, once it has ended.
    pub rehearsal: Option<RehearsalStatus>,
}

/// The object, by name, that holds the template from which Kubernetes made a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TemplateOrigin {
    /// The ControllerRevision of a StatefulSet's pod.
    ControllerRevision(String),
    /// The ReplicaSet of a Deployment's pod.
    ReplicaSet(String),
}

impl TemplateOrigin {
    /// The object that `pod` was made from.
    pub fn of(pod: &MeshedPod) -> Option<Self> {
        let revision = || pod.identity.labels.get(keys::CONTROLLER_REVISION).cloned();
        let set = pod.replica_set().map(|name| Self::ReplicaSet(name.to_owned()));
        set.or_else(|| revision().map(Self::ControllerRevision))
    }
}

impl RolloutInputs {
    /// Reads a StatefulSet or a Deployment.
    pub fn read(workload: &Value) -> Self {
        let (spec, status) = (&workload["spec"], &workload["status"]);
        let number = |value: &Value| value.as_u64().unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (replicas, updated) =
            (spec["replicas"].as_u64().unwrap_or(1), number(&status["updatedReplicas"]));
        let held_back = number(&spec["updateStrategy"]["rollingUpdate"]["partition"]);
        let is_behind = number(&status["observedGeneration"]) < number(&workload["metadata"]["generation"])
            || updated.saturating_add(held_back) < replicas.max(number(&status["replicas"]));
        Self {
            template: PodTemplate::of(workload),
            replicas,
            is_replacing: is_behind && spec["paused"] != true && spec["updateStrategy"]["type"] != "OnDelete",
            owner: OwnerReference {
                api_version: text(&workload["apiVersion"]),
                kind: text(&workload["kind"]),
                name: text(&workload["metadata"]["name"]),
                uid: text(&workload["metadata"]["uid"]),
                ..OwnerReference::default()
            },
            ..Self::default()
        }
    }

    pub(super) fn known(&self, revision: &str) -> Option<&PodTemplate> {
        self.origins.values().chain([&self.template]).find(|it| it.revision() == revision)
    }

    /// Whether a pod of `revision` can be made.
    pub(super) fn has(&self, revision: &str) -> bool {
        self.stored.contains(revision) || self.known(revision).is_some()
    }
}
