//! What the resources report back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What has been made of a ShardingConfig.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ShardingConfigStatus {
    /// Set on a root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<RootStatus>,
}

/// What a root has yielded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RootStatus {
    /// The names of its children.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub child_sharding_configs: Vec<String>,
}

/// The status of a CircuitBreaker.
pub type CircuitBreakerStatus = Delivery<BreakerTarget>;
/// The status of a FaultInjection.
pub type FaultInjectionStatus = Delivery<TargetStatus>;

/// Which pods hold the resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Delivery<T: Default> {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When this status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated_time: Option<Time>,
    /// A hash of the spec, to compare with each pod's configHash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_spec_hash: Option<String>,
    /// One entry for each selected pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub target_status: Vec<T>,
}

/// What one pod holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TargetStatus {
    /// The pod's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_name: Option<String>,
    /// The pod's address.
    #[serde(rename = "podIP", skip_serializing_if = "Option::is_none")]
    pub pod_ip: Option<String>,
    /// A hash of the spec that the pod enforces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_hash: Option<String>,
    /// Why the pod is not up to date, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What one pod holds, and the state of its breakers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BreakerTarget {
    /// The pod.
    #[serde(flatten)]
    pub target: TargetStatus,
    /// One entry for each rule.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limiting_snapshots: Vec<LimitingSnapshot>,
}

/// The state of one rule's breaker in one pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LimitingSnapshot {
    /// The rule's name.
    pub name: String,
    /// Opened refuses the rule's requests; Closed lets them pass.
    pub state: BreakerState,
    /// When the state last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

/// Whether a breaker refuses requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BreakerState {
    /// It does.
    Opened,
    /// It does not.
    Closed,
}
