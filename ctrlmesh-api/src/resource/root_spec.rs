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

/// Shards that divide namespaces, or objects, by hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoShardingSpec {
    /// How many shards there are, besides the canary: up to 32, or 256 with the strategy Consistent. Give this or
    /// followReplicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = crate::hash::BUCKETS))]
    pub sharding_size: Option<u32>,
    /// Have as many shards as the workload's replicas fill, so that kubectl scale or an autoscaler is all it takes.
    /// Needs ctrlmesh-manager.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follow_replicas: bool,
    /// How many pods hold each. The default is 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = MAX_REPLICAS))]
    pub every_shard_replicas: Option<u32>,
    /// What is divided.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: ShardingUnit,
    /// How namespaces are divided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<ShardingStrategy>,
}

impl AutoShardingSpec {
    /// How many pods hold each shard.
    pub fn every_shard_replicas(&self) -> u32 {
        self.every_shard_replicas.unwrap_or(1)
    }

    /// How namespaces are divided.
    pub fn strategy(&self) -> ShardingStrategy {
        let is_consistent = self.follow_replicas || self.by == ShardingUnit::Object;
        self.strategy.unwrap_or(if is_consistent {
            ShardingStrategy::Consistent
        } else {
            ShardingStrategy::Modulo
        })
    }
}

impl RootSpec {
    /// Whether the shards divide objects, and not namespaces.
    pub fn is_by_object(&self) -> bool {
        self.auto.as_ref().is_some_and(|auto| auto.by == ShardingUnit::Object)
    }

    /// Whether the number of shards follows the workload's replicas.
    pub fn follows_replicas(&self) -> bool {
        self.auto.as_ref().is_some_and(|auto| auto.follow_replicas)
    }
}

/// What a root divides. With Namespace, the default, a shard has whole namespaces. With Object, the resources in
/// resourceSelector are divided by each object's name, and a child goes with its controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "the type's own description has them")]
pub enum ShardingUnit {
    #[default]
    Namespace,
    Object,
}

/// How namespaces are divided. Modulo is controller-mesh's way. Consistent is even for any number of shards, and
/// moves the fewest namespaces when that number changes. The default is Consistent with followReplicas or by: Object,
/// else Modulo.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ShardingStrategy {
    /// Each shard gets a block of values of the key shard-hash.
    Modulo,
    /// Each shard gets values of the key bucket. A new shard takes some from each of the others, and no other bucket
    /// moves.
    Consistent,
}
