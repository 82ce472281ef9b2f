//! What the manager reads for a rollout besides the namespace's snapshot: the workload, templates and query results.

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{RolloutStatus, keys};
use ctrlmesh_pod::inject::Template;
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use kube::ResourceExt;
use serde_json::Value;

use super::{Answer, Situation};
use crate::namespace::MANAGED_BY;

/// What the manager fetches for one rollout, besides the objects that it watches.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The workload's present template.
    pub template: Template,
    /// How many pods the workload should have.
    pub replicas: u64,
    /// Whether the workload's own controller is replacing its pods.
    pub is_replacing: bool,
    /// Whether any of the workload's pods is changing shard.
    pub is_handing_over: bool,
    /// The workload, as the owner of the ControllerRevisions that the rollout stores.
    pub owner: OwnerReference,
    /// The template in each object that [`super::Situation::origins`] names, if that object exists.
    pub origins: BTreeMap<Origin, Template>,
    /// The revisions whose templates are stored.
    pub stored: BTreeSet<String>,
    /// Prometheus's result for each of [`super::Situation::queries`].
    pub answers: BTreeMap<String, Answer>,
}

/// The object, by name, that holds the template from which Kubernetes made a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// The ControllerRevision of a StatefulSet's pod.
    ControllerRevision(String),
    /// The ReplicaSet of a Deployment's pod.
    ReplicaSet(String),
}

impl Origin {
    /// The object that `pod` was made from.
    pub fn of(pod: &MeshedPod) -> Option<Self> {
        let revision = || pod.identity.labels.get(keys::CONTROLLER_REVISION).cloned();
        let set = pod.replica_set().map(|name| Self::ReplicaSet(name.to_owned()));
        set.or_else(|| revision().map(Self::ControllerRevision))
    }
}

/// The name of the ControllerRevision in which the root `root` keeps the template of `revision`.
pub fn stored_name(root: &str, revision: &str) -> String {
    format!("ctrlmesh-{root}-{revision}")
}

impl Source {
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
            template: Template::of(workload),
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

    fn known(&self, revision: &str) -> Option<&Template> {
        self.origins.values().chain([&self.template]).find(|it| it.revision() == revision)
    }

    /// Whether a pod of `revision` can be made.
    pub(super) fn has(&self, revision: &str) -> bool {
        self.stored.contains(revision) || self.known(revision).is_some()
    }
}

impl Situation<'_> {
    /// The objects that hold the templates of the pods which were made before there was a rollout.
    pub fn origins(&self) -> BTreeSet<Origin> {
        let unlabelled = self.pods().filter(|pod| !pod.identity.labels.contains_key(keys::REVISION));
        unlabelled.filter_map(Origin::of).collect()
    }

    /// The ControllerRevisions to create before `status` is written, since the injector acts on the status at once.
    pub fn revisions_to_store(&self, status: &RolloutStatus) -> Vec<ControllerRevision> {
        let missing = needed(status).filter(|it| !self.source.stored.contains(*it));
        let stored = missing.filter_map(|it| self.source.known(it)).map(|template| {
            let root = self.config.name_any();
            let labels =
                [MANAGED_BY, (keys::ROLLOUT_OF, root.as_str()), (keys::REVISION, template.revision())]
                    .map(|(key, value)| (key.to_owned(), value.to_owned()));
            let metadata = ObjectMeta {
                labels: Some(labels.into()),
                // The owner is not the root, so that a root which is deleted and put back still finds the templates
                // that the pods run.
                owner_references: Some(vec![self.source.owner.clone()]),
                ..self.stored(template.revision())
            };
            ControllerRevision { metadata, data: Some(RawExtension(template.stored())), ..Default::default() }
        });
        stored.collect()
    }

    /// The ControllerRevisions that may be deleted once `status` is stored.
    pub fn spent_revisions(&self, status: &RolloutStatus) -> Vec<ControllerRevision> {
        let is_needed = |revision: &String| {
            needed(status).any(|it| it == revision)
                || self.pods().any(|pod| pod.identity.labels.get(keys::REVISION) == Some(revision))
        };
        let spent = self.source.stored.iter().filter(|it| !is_needed(it));
        spent.map(|it| ControllerRevision { metadata: self.stored(it), ..Default::default() }).collect()
    }

    fn stored(&self, revision: &str) -> ObjectMeta {
        let name = stored_name(&self.config.name_any(), revision);
        ObjectMeta { namespace: self.config.namespace(), name: Some(name), ..ObjectMeta::default() }
    }
}

fn needed(status: &RolloutStatus) -> impl Iterator<Item = &String> {
    status.new_revision.iter().chain([&status.stable_revision])
}
