//! What a shard sees of the cluster, and what it may write.
//!
//! A [`Shard`] is a compiled ShardingConfig. [`Shard::view`] says which objects a list or watch shows, and
//! [`Shard::permission`] whether a write is this shard's to make. [`HeldShard`] is the shard that a running pod keeps.

mod buckets;
mod by_object;
mod compare;
mod denial;
mod held;
mod ownership;
mod rules;
mod server_filter;
mod shown;
mod table;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use ctrlmesh_api::resource::ShardingConfigSpec;
use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::RequestInfo;

use self::rules::ShardRules;
use crate::lock::LeaderLocks;

pub use by_object::ObjectPlacement;
pub use denial::shared_entry;
pub use held::{HeldShard, HeldShardError};
pub use ownership::{WriteAction, WriteDenial, WritePermission, is_never_fenced};
pub use server_filter::{
    LABELLED_WATCH_SECONDS, LongUrlSupport, NamespaceExclusion, NamespaceList, ServerSideFilter,
};
pub use shown::{ShownEntry, ShownRow, ShownVerdict};
pub use table::ShardTable;
pub use view::{ResourceScope, ShardView};

/// A ShardingConfig, compiled for the pods of one namespace.
#[derive(Clone, Debug)]
pub struct Shard {
    name: String,
    locks: LeaderLocks,
    fences_writes: bool,
    labelled: Vec<(GroupResource, u64)>,
    rules: Arc<ShardRules>,
}

impl Shard {
    /// Compiles a spec that has passed validation.
    pub fn new(name: &str, spec: &ShardingConfigSpec, own_namespace: &str) -> Self {
        Self {
            name: name.to_owned(),
            locks: LeaderLocks::of_shard(name, spec.locks(), own_namespace),
            fences_writes: spec.fence_writes.unwrap_or(true),
            labelled: Vec::new(),
            rules: Arc::new(ShardRules::new(spec, own_namespace)),
        }
    }

    /// The ShardingConfig's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The operator's leader locks, of which this shard has its own.
    pub fn locks(&self) -> &LeaderLocks {
        &self.locks
    }

    /// Whether the writes that [`Self::permission`] denies are refused.
    pub fn fences_writes(&self) -> bool {
        self.fences_writes
    }

    /// Lets the shard rely on the labels of these resources, each from a `resourceVersion` on.
    pub fn relying_on(self, labelled: Vec<(GroupResource, u64)>) -> Self {
        Self { labelled, ..self }
    }

    /// The `resourceVersion` from which the shard may rely on the labels of `request`'s resource.
    pub fn labelled_since(&self, request: &RequestInfo) -> Option<u64> {
        // The manager labels only its own cluster.
        let mut labelled = self.labelled.iter().filter(|_| request.cluster.is_home());
        labelled.find(|(it, _)| request.is(&it.group, &it.plural)).map(|(_, since)| *since)
    }

    /// Whether a limit is on the object's bucket, so that a namespace may have objects of several shards.
    pub fn is_by_object(&self) -> bool {
        self.rules.by_object.is_some()
    }

    /// Whether nothing but its own name and namespace decides the shard of `object`.
    pub fn is_top_level(&self, object: &RequestInfo) -> bool {
        let is_cluster_scoped = object.namespace.is_empty() || object.is("", "namespaces");
        is_cluster_scoped
            || self.rules.by_object.as_ref().is_none_or(|it| it.is_top_level(it.position(object)))
    }

    /// How the shard of `object`, which has this `owner`, is found.
    pub fn placement(&self, object: &RequestInfo, owner: Option<&OwnerRef>) -> ObjectPlacement {
        let divided = self.rules.by_object.as_ref().filter(|_| !self.is_top_level(object));
        divided.map_or(ObjectPlacement::ByOwnName, |it| it.place(it.position(object), owner))
    }

    /// The part of `request`'s resource that is in the shard.
    pub fn view(&self, request: &RequestInfo) -> ShardView {
        ShardView::new(self.rules.clone(), request)
    }
}
