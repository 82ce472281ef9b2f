//! The bucket levels in the CircuitBreakers' statuses. They change too often to be part of the policy.

use std::collections::BTreeMap;

use ctrlmesh_api::resource::SavedBucketLevel;
use ctrlmesh_policy::cache::ResourceChange;
use serde::Deserialize;
use serde_json::Value;

use crate::breakers::BreakerStore;
use crate::policy::PolicyStore;

#[derive(Default)]
pub struct KeptLevels {
    pod_uid: String,
    /// What the pod's Lease says it is a replica of.
    pub workload: Option<String>,
    by_breaker: BTreeMap<String, Vec<SavedBucketLevel>>,
}

impl KeptLevels {
    pub fn for_pod(uid: &str) -> Self {
        Self { pod_uid: uid.to_owned(), ..Self::default() }
    }

    /// Takes in a change to the CircuitBreakers.
    pub fn apply(&mut self, change: &ResourceChange) {
        let name = |object: &Value| object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let levels = |object: &Value| Vec::deserialize(&object["status"]["buckets"]).unwrap_or_default();
        match change {
            ResourceChange::Listed(objects) => {
                self.by_breaker = objects.iter().map(|it| (name(it), levels(it))).collect()
            }
            ResourceChange::Applied(object) => drop(self.by_breaker.insert(name(object), levels(object))),
            ResourceChange::Deleted(object) => drop(self.by_breaker.remove(&name(object))),
        }
    }

    /// Gives the pod's breakers the levels that other pods of its shard or workload have left.
    pub fn pass_on(&self, store: &PolicyStore, breakers: &BreakerStore) {
        let Ok(policy) = store.current() else { return };
        let shard = policy.shard.as_ref().map(|it| it.name());
        let all =
            self.by_breaker.iter().flat_map(|(name, kept)| kept.iter().map(move |it| (name.as_str(), it)));
        let ours =
            all.filter(|(_, it)| it.pod_uid != self.pod_uid && it.is_for(shard, self.workload.as_deref()));
        breakers.inherit(ours.map(|(name, it)| (name, &it.level)));
    }
}
