//! What `ctrlmesh explain` answers. These types are also its JSON output.

use ctrlmesh_policy::breaker::BreakerExplanation;
use ctrlmesh_policy::fault::FaultExplanation;
use serde::Serialize;

/// What `ctrlmesh explain` says of one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ExplainResult {
    /// The request, as it was understood.
    pub request: String,
    /// Remarks on the request as a whole, such as the shard of the pod that was asked about.
    pub notes: Vec<String>,
    /// Every shard, those that hold the objects first.
    pub shards: Vec<ShardExplanation>,
    /// What the CircuitBreakers and FaultInjections do, for each set of pods in which they do something.
    #[serde(rename = "guards")]
    pub pod_groups: Vec<PodGroupExplanation>,
}

/// What becomes of the request in one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ShardExplanation {
    /// How many of the request's objects are in the shard.
    pub holds: ShardVisibility,
    /// The ShardingConfig's name.
    pub name: String,
    /// The pods that hold the shard, as a label selector.
    pub pods: String,
    /// What the fence does with the request, if it is a write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write: Option<WriteVerdict>,
    /// What happens when one of those pods makes the request.
    pub effect: String,
}

/// How many of the objects that a request can be about a shard sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ShardVisibility {
    /// The shard sees every one.
    All,
    /// Whether the shard sees one depends on the object.
    Some,
    /// The shard sees none.
    None,
}

/// What the CircuitBreakers and FaultInjections of one group of pods do with the request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PodGroupExplanation {
    /// A description of the pods.
    pub pods: String,
    /// The breaker rules that apply in those pods, and why.
    #[serde(flatten)]
    pub explanation: BreakerExplanation,
    /// The faults that would be injected into the request there, ahead of any rule.
    pub faults: Vec<FaultExplanation>,
}

/// What the fence does with a write that would change something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WriteVerdict {
    /// The write passes.
    Allowed,
    /// The write passes if the object has an owner reference.
    AllowedIfChild,
    /// The write passes for the objects whose names belong to the shard.
    DependsOnName,
    /// The write is refused.
    Refused,
}
