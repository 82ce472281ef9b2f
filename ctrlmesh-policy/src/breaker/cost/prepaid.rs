//! Pods that were paid for when their workload was scaled down or deleted, so that deleting them costs nothing more.
//!
//! These types are stored in the history file, so their fields and variants keep their names.

use std::ops::Range;

use ctrlmesh_wire::cluster::ClusterId;
use ctrlmesh_wire::selector::LabelSelector;
use serde::{Deserialize, Serialize};

use super::stored_object::{StoredObject, UidDigest};
use crate::breaker::digest::digest;
use crate::breaker::time::EpochTime;

/// Pods that were paid for when their workload shrank. Which ones will go is often not known by then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrepaidPods {
    /// The UID of the workload that shrank.
    pub workload: UidDigest,
    /// A digest of the workload's cluster and namespace.
    pub(crate) place: u64,
    /// The selector of the workload's pods.
    pub selector: LabelSelector,
    /// Which of its pods the workload still wants.
    pub kept: KeptPods,
    /// How many of the pods have yet to be deleted.
    pub(crate) left: u32,
    /// When the pods were paid for.
    pub(crate) at: EpochTime,
}

/// The pods that a workload still wants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeptPods {
    /// Any of its pods, up to this number.
    Count(u32),
    /// The pods of the StatefulSet with this name that have these ordinals.
    Ordinals(String, Range<u32>),
}

impl PrepaidPods {
    /// Whether `pod` in `cluster` may be one of the prepaid pods. Under [`KeptPods::Count`], the workload must also have a
    /// surplus.
    pub fn may_cover(&self, cluster: &ClusterId, pod: &StoredObject) -> bool {
        let metadata = &pod.metadata;
        let is_unwanted = match &self.kept {
            KeptPods::Count(_) => true,
            KeptPods::Ordinals(set, kept) => (metadata.name.rsplit_once('-')).is_some_and(|(of, ordinal)| {
                of == set && ordinal.parse().is_ok_and(|it| !kept.contains(&it))
            }),
        };
        // A pod that was created after the payment means that the workload has grown again.
        let created = metadata.creation_timestamp.as_ref().map(|it| it.0.as_duration().unsigned_abs());
        is_unwanted
            && created <= Some(self.at)
            && self.place == namespace_digest(cluster, &metadata.namespace)
            && self.selector.matches(&metadata.labels)
    }
}

pub(super) fn namespace_digest(cluster: &ClusterId, namespace: &str) -> u64 {
    digest(&[cluster.stored().as_bytes(), namespace.as_bytes()])
}
