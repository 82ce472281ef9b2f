//! What to tell a person about a write that a shard may not make: why, and what to add to the policy.

use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::{WriteAction, WriteDenial};
use crate::refusal::Refusal;

impl WriteDenial {
    /// The refusal that tells the shard called `shard` that it may not make `write`.
    pub fn refusal(self, write: &RequestInfo, shard: &str) -> Refusal {
        let message = format!("{}. {}", self.reason(write, shard), self.advice(write));
        Refusal::NotPermitted { message, is_routine: self.is_routine() }
    }

    /// Whether a healthy operator meets it, by writing what another shard is about to write.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::NotOwner | Self::OtherBucket)
    }

    fn reason(self, write: &RequestInfo, shard: &str) -> String {
        match self {
            Self::Hidden => format!("it is outside this pod's shard, ShardingConfig {shard}"),
            Self::NotOwner => {
                format!("this pod's shard, ShardingConfig {shard}, sees it but does not own it")
            }
            Self::OtherBucket => format!(
                "neither its name nor its controller's puts it in this pod's shard, ShardingConfig {shard}"
            ),
            Self::Undeletable => format!(
                "no shard may delete a {}, because it may be in use outside this pod's shard, ShardingConfig {shard}",
                if write.namespace.is_empty() {
                    "cluster-scoped object whose resource no limit names"
                } else {
                    "shared object unless a get of it, as the caller, shows an owner reference"
                }
            ),
        }
    }

    /// The lines that would let every shard make `write`, and what they risk.
    pub fn advice(self, write: &RequestInfo) -> String {
        let (resource, action) = (&write.resource, WriteAction::of(write));
        let is_namespace = write.is("", "namespaces");
        let entry = |allow| shared_entry(write, allow);
        match action {
            WriteAction::Delete => format!(
                "If the operator deletes only what belongs to an object that it is reconciling, add {} to \
                 spec.shared. That lets every shard delete any of these {resource}: if the operator deletes those \
                 whose parent is not in its cache, it would delete the other shards', so do not shard it",
                entry(", allow: [Delete]")
            ),
            WriteAction::Status => format!(
                "If the operator must write this status from every shard, add {} to spec.shared; the shards may \
                 then overwrite each other. If it reconciles {resource}, name them in a limit instead",
                entry(", allow: [Status]")
            ),
            WriteAction::Update if self == Self::OtherBucket => format!(
                "If the operator reconciles {resource}, name them and their controllers in a limit. If it writes this \
                 one for an object that is not its controller, add {} to spec.shared, or divide by namespace",
                entry("")
            ),
            WriteAction::Update if write.namespace.is_empty() && !is_namespace => format!(
                "A limit names {resource}, so each has one writer. If they are children of objects in other \
                 shards, take them out of the limits"
            ),
            WriteAction::Update
                if self == Self::NotOwner && !(is_namespace && write.verb == Verb::Create) =>
            {
                format!(
                    "If the operator reconciles {resource}, name them in a limit, so that only their owner sees them. \
                 If it writes this one for an object in another namespace, add {} to spec.shared",
                    entry("")
                )
            }
            WriteAction::Update => {
                format!("To let every shard see and write it, add {} to spec.shared", entry(""))
            }
        }
    }
}

/// The entry of `spec.shared` that covers the object of `request`, with `more` fields.
pub fn shared_entry(request: &RequestInfo, more: &str) -> String {
    let RequestInfo { group, resource, namespace, cluster, .. } = request;
    let list = |field: &str, value: &str| match value {
        "" => String::new(),
        value => format!(", {field}: [{value:?}]"),
    };
    let (namespaces, clusters) =
        (list("namespaces", namespace), list("clusters", cluster.other().unwrap_or_default()));
    format!("{{apiGroups: [{group:?}], resources: [{resource}]{namespaces}{clusters}{more}}}")
}
