//! The `root` of a ShardingConfig. The module `root` makes the children from it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limit::ShardLimitSpec;
use super::{RolloutSpec, is_default};

/// The most pods that one shard of a root may have.
pub const MAX_REPLICAS: u32 = 1000;

/// A plan that divides a workload's pods, and the cluster's namespaces, into shards.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RootSpec {
    /// Yield no children.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disable: bool,
    /// Children are named PREFIX-0-canary, PREFIX-1-normal, PREFIX-2-normal and so on.
    pub prefix: String,
    /// The StatefulSet whose pods are given to the shards, in the order of their ordinals.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target_stateful_set: String,
    /// Instead of targetStatefulSet: the Deployment whose pods are given to the shards. Needs ctrlmesh-manager.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target_deployment: String,
    /// The limits of each child, before its share of the namespaces is added to each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_selector: Vec<ShardLimitSpec>,
    /// A shard for chosen namespaces, held by the first pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanarySpec>,
    /// The shards that divide the other namespaces by hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto: Option<AutoShardingSpec>,
    /// Takes a new revision of the workload to the canary first, then shard by shard. Needs ctrlmesh-manager.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutSpec>,
}

/// A shard for chosen namespaces. Give inNamespaces or inShardHash, not both.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CanarySpec {
    /// How many pods hold it. With 0, its namespaces stay with the other shards.
    #[schemars(with = "i32", range(min = 0, max = MAX_REPLICAS))]
    pub replicas: u32,
    /// Its namespaces, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_namespaces: Vec<String>,
    /// Its namespaces, by hash: "0" to "31".
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_shard_hash: Vec<String>,
}

/// Shards that divide namespaces by hash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoShardingSpec {
    /// How many shards there are, besides the canary: up to 32, or 256 with the strategy Consistent.
    #[schemars(with = "i32", range(min = 1, max = crate::hash::BUCKETS))]
    pub sharding_size: u32,
    /// How many pods hold each.
    #[schemars(with = "i32", range(min = 1, max = MAX_REPLICAS))]
    pub every_shard_replicas: u32,
    /// How namespaces are divided. Modulo, the default, is controller-mesh's way. Consistent is even for any
    /// number of shards, and moves the fewest namespaces when that number changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strategy: ShardingStrategy,
}

/// How a root divides namespaces among its shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ShardingStrategy {
    /// Each shard gets a block of values of the key shard-hash.
    #[default]
    Modulo,
    /// Each shard gets values of the key bucket. A new shard takes some from each of the others, and no other bucket
    /// moves.
    Consistent,
}
