//! The status of a ShardingConfig: its pods, its handover, and a root's children and slots.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What has been made of a ShardingConfig.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ShardingConfigStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Valid, InSync, Settled, LockRequested and LocksPerShard; on a root also Planned and ReplicasFit. Each is True when all is well.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The pods that still have an older shard than a new pod would get.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outdated_pods: Vec<String>,
    /// With the filter Labels: the resources whose backfill is complete, which the apiserver now filters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labelled: Vec<Labelled>,
    /// The pods that a handover waits for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting_for: Vec<Awaited>,
    /// With spec.webhook: the ready pods that calls are passed on to. A root lists those of all its children.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub webhook_shards: Vec<WebhookShard>,
    /// Set on a root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<RootStatus>,
    /// Set on a root that has a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<super::RolloutStatus>,
}

/// The ready pods that hold one version of a shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WebhookShard {
    /// That version, for agents to read.
    #[schemars(schema_with = "any_object")]
    pub holds: Value,
    /// The pods.
    pub pods: Vec<WebhookPod>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A pod that can answer webhook calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookPod {
    /// The pod's name.
    pub pod_name: String,
    /// Its address.
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    /// How its agent is called. A pod that is older than spec.webhook has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<WebhookAgent>,
    /// Whether a handover keeps it from writing to some of its shard.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub handing_over: bool,
}

/// How one agent calls another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WebhookAgent {
    /// The port to dial.
    #[schemars(with = "i32")]
    pub port: u16,
    /// The SHA-256 of the certificate that it must show, in hexadecimal.
    pub certificate: String,
}

/// A resource whose labels agents may rely on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Labelled {
    /// Its plural and group, as in deployments.apps.
    pub resource: String,
    /// The resourceVersion from which on no object's labels are wrong.
    pub since: String,
}

/// A pod that has yet to do its part in a handover.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Awaited {
    /// The pod's name. It may have been deleted, and still be running.
    pub pod_name: String,
    /// What it must do next.
    pub step: Step,
    /// Why it has not.
    pub message: String,
}

/// A pod's part in a handover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Step {
    /// The pod must finish its writes to the objects that it loses, and start no more.
    Fence,
    /// The pod must stop running.
    Stop,
    /// The pod must start with its new shard.
    Start,
    /// The pod must switch to its new shard while it runs.
    Switch,
    /// The pod must list again what it watches.
    Relist,
}

/// What a root has yielded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RootStatus {
    /// The names of its children.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub child_sharding_configs: Vec<String>,
    /// With targetDeployment: the shard of each pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<Slot>,
}

/// A pod's place in a shard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    /// The child's name.
    pub shard: String,
    /// The pod's name.
    pub pod_name: String,
    /// The pod's UID.
    #[serde(rename = "podUID")]
    pub pod_uid: String,
}

/// The status of a CircuitBreaker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CircuitBreakerStatus {
    /// Which pods hold it.
    #[serde(flatten)]
    pub delivery: Delivery<BreakerTarget>,
    /// The breakers that are open. Each holds for every pod of its shard, new ones included.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<OpenBreaker>,
    /// The buckets that are not full. A new pod, and a new leader, starts from the level of its shard or workload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<super::KeptLevel>,
}

/// A rule whose bucket has run out in some pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenBreaker {
    /// The rule's name.
    pub rule: String,
    /// The cluster that it is for, unless that is the pod's own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// The shard that it is open for. With none, it is open for every selected pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    /// The pod that first reported it, which may have gone since.
    pub pod_name: String,
    /// When it opened. A sleeping window counts from here.
    pub since: MicroTime,
    /// The value that the reset annotation had then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reset: Option<String>,
}

impl OpenBreaker {
    /// Whether the breaker is open for the pods of `shard`.
    pub fn holds_for(&self, shard: Option<&str>) -> bool {
        self.shard.is_none() || self.shard.as_deref() == shard
    }

    /// Whether the reset annotation, which now has the value `reset`, has closed the breaker. Removing the annotation
    /// does not close it.
    pub fn is_reset_by(&self, reset: Option<&String>) -> bool {
        reset.is_some() && reset != self.reset.as_ref()
    }
}

impl fmt::Display for OpenBreaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} opened in pod {}, and refuses its requests ", self.rule, self.pod_name)?;
        if !self.cluster.is_empty() {
            write!(f, "to cluster {} ", self.cluster)?;
        }
        match &self.shard {
            Some(shard) => write!(f, "in every pod of the shard {shard}"),
            None => f.write_str("in every selected pod"),
        }
    }
}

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
    /// Valid and InSync; on a CircuitBreaker that has Audit rules also AuditClosed. Each is True when all is well.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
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
    /// The cluster that it is for, unless that is the pod's own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// Opened refuses the rule's requests; Closed lets them pass.
    pub state: BreakerState,
    /// Set for an Audit rule, which refuses nothing: the state that it would have if it were enforced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit_state: Option<BreakerState>,
    /// When the state last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

/// Whether a breaker refuses requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BreakerState {
    /// The breaker refuses its rule's requests.
    Opened,
    /// The breaker lets its rule's requests pass.
    Closed,
}
