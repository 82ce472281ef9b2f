//! The level of a rule's bucket, as an agent reports it and a CircuitBreaker's status keeps it.

use ctrlmesh_wire::cluster::ClusterId;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What one bucket held at one time. It has been filling at its rule's rate since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BucketLevel {
    /// The rule's name.
    pub rule: String,
    /// The cluster that it is for, unless that is the pod's own.
    #[serde(default, skip_serializing_if = "ClusterId::is_home")]
    pub cluster: ClusterId,
    /// The tokens that it held.
    #[schemars(with = "i64")]
    pub tokens: u32,
    /// Its size then.
    #[schemars(with = "i64")]
    pub burst: u32,
    /// When it held them.
    pub at: MicroTime,
    /// The value that the reset annotation had then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reset: Option<String>,
}

/// The lowest level of one bucket among the pods that can take each other's place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SavedBucketLevel {
    /// The level.
    #[serde(flatten)]
    pub level: BucketLevel,
    /// The shard whose pods take it over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    /// Without a shard: the workload whose pods do, as Kind/name. With neither, pods that have no controller do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// The UID of the pod that reported it, which may have gone since.
    #[serde(rename = "podUID")]
    pub pod_uid: String,
}

impl SavedBucketLevel {
    /// The record of `level`, as reported by the pod `pod_uid` of this `shard` and `workload`.
    pub fn new(level: BucketLevel, shard: Option<&str>, workload: Option<&str>, pod_uid: &str) -> Self {
        let workload = workload.filter(|_| shard.is_none()).map(str::to_owned);
        Self { level, shard: shard.map(str::to_owned), workload, pod_uid: pod_uid.to_owned() }
    }

    /// Whether the pods of this `shard` and `workload` start from this level.
    pub fn is_for(&self, shard: Option<&str>, workload: Option<&str>) -> bool {
        self.shard.as_deref() == shard && (shard.is_some() || self.workload.as_deref() == workload)
    }
}
