//! An object as the apiserver has it, reduced to what decides the cost of removing it.

use ctrlmesh_api::resource::keys::CONTROLLER_REVISION;
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::RequestInfo;
use ctrlmesh_wire::selector::Labels;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde::Deserialize;
use serde_json::Value;

use crate::breaker::digest::digest;

/// An object as the apiserver has stored it. The spec and status are null if only its metadata was fetched.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StoredObject {
    /// The object's metadata.
    pub metadata: StoredMetadata,
    pub(crate) spec: Value,
    pub(crate) status: Value,
}

/// The fields of `ObjectMeta` that are needed. The rest can be large, and is skipped while reading.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "each is the Kubernetes field of that name")]
pub struct StoredMetadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub labels: Labels,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub owner_references: Vec<OwnerReference>,
    pub finalizers: Vec<String>,
}

/// A digest of an object's UID.
pub type UidDigest = u64;

/// The digest of `uid`, unless that is empty.
pub fn uid_digest(uid: &str) -> Option<UidDigest> {
    (!uid.is_empty()).then(|| digest(&[uid.as_bytes()]))
}

impl StoredObject {
    /// The digest of the object's UID, if it has one.
    pub fn uid(&self) -> Option<UidDigest> {
        uid_digest(&self.metadata.uid)
    }

    /// Whether the object has been deleted already, and is only waiting for a grace period or a finalizer.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether deleting it with `request` makes Kubernetes remove dependents that were not already on their way.
    /// `orphans` is what the request's options say.
    pub fn takes_dependents(&self, request: &RequestInfo, orphans: Option<bool>) -> bool {
        let has_finalizer = |name: &str| self.metadata.finalizers.iter().any(|it| it == name);
        // For compatibility, these two orphan their pods unless they are told otherwise.
        let orphans_by_default = request.is("batch", "jobs") || request.is("", "replicationcontrollers");
        let by_default =
            has_finalizer("orphan") || (orphans_by_default && !has_finalizer("foregroundDeletion"));
        // A second delete can change the policy of an object that is still orphaning its dependents.
        !orphans.unwrap_or(by_default) && (!self.is_terminating() || has_finalizer("orphan"))
    }

    /// The [main](OwnerRef::main) one of the object's owners.
    pub fn owner(&self) -> Option<OwnerRef> {
        OwnerRef::main(self.metadata.owner_references.iter().cloned().map(|it| OwnerRef {
            api_version: it.api_version,
            kind: it.kind,
            name: it.name,
            controller: it.controller,
        }))
    }

    /// The name of the Deployment that controls the object.
    pub fn deployment(&self) -> Option<&str> {
        self.controller("Deployment").map(|it| it.name.as_str())
    }

    /// The name of the StatefulSet that controls the object.
    pub fn stateful_set(&self) -> Option<&str> {
        self.controller("StatefulSet").map(|it| it.name.as_str())
    }

    /// Whether it is a pod that the StatefulSet `set` has yet to update.
    pub fn is_outdated_in(&self, set: &Self) -> bool {
        let revisions =
            set.status["updateRevision"].as_str().zip(self.metadata.labels.get(CONTROLLER_REVISION));
        self.is_pod_of(set) && revisions.is_some_and(|(wanted, own)| wanted != own)
    }

    /// Whether it is a pod of the StatefulSet `set` that is Ready, and is not being deleted.
    pub fn is_serving_in(&self, set: &Self) -> bool {
        let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
        self.is_pod_of(set)
            && !self.is_terminating()
            && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
    }

    fn is_pod_of(&self, set: &Self) -> bool {
        self.controller("StatefulSet").is_some_and(|it| it.uid == set.metadata.uid)
    }

    /// The object's controller, if that is of this `kind` of the group `apps`.
    fn controller(&self, kind: &str) -> Option<&OwnerReference> {
        let controller = self.metadata.owner_references.iter().find(|it| it.controller == Some(true));
        controller.filter(|it| it.kind == kind && it.api_version.starts_with("apps/"))
    }

    pub(crate) fn has_finished(&self) -> bool {
        matches!(self.status["phase"].as_str(), Some("Succeeded" | "Failed"))
    }
}
