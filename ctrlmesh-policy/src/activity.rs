//! What an agent has seen since it started. Its metrics and `ctrlmesh top` are both made from this.

use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde::{Deserialize, Serialize};

use crate::breaker::RuleSnapshot;

/// Where the admin port serves it as JSON, to callers on loopback only, since it names objects.
pub const PATH: &str = "/activity";

/// The `outcome` of a request that the apiserver answered, whatever it said.
pub const FORWARDED: &str = "forwarded";
/// The `outcome` of a write that `writes: DryRun` turned into a dry run.
pub const DRY_RUN: &str = "dry_run";
/// The `outcome` of a request whose caller hung up before the answer.
pub const CANCELLED: &str = "cancelled";

/// One pod's traffic and rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Activity {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub pod: String,
    /// Its ShardingConfig.
    pub shard: Option<String>,
    /// For how long the counts have run.
    pub uptime_seconds: f64,
    /// One entry for each combination that has occurred.
    pub requests: Vec<Requests>,
    /// One entry for each resource that has been asked for.
    pub resources: Vec<ResourceTraffic>,
    /// The objects that its requests have removed, counted only under a root that has a rollout.
    pub removed: u64,
    /// The CircuitBreakers' rules.
    pub rules: Vec<RuleSnapshot>,
}

/// How many requests were alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requests {
    /// The cluster that it is for, unless that is the pod's own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// The verb.
    pub verb: String,
    /// The API group.
    pub group: String,
    /// The resource: empty for a non-resource request, and `other` for one that is not known to exist.
    pub resource: String,
    /// The status code that the caller got.
    pub code: u16,
    /// [`FORWARDED`], [`DRY_RUN`], [`CANCELLED`], or [`crate::refusal::Refusal::outcome`].
    pub outcome: String,
    /// How many.
    pub count: u64,
}

impl Requests {
    /// Whether these may have changed something.
    pub fn are_writes(&self) -> bool {
        let verb = Verb::NAMED.into_iter().find(|verb| verb.as_str() == self.verb).unwrap_or(Verb::Other);
        RequestInfo { group: self.group.clone(), resource: self.resource.clone(), ..RequestInfo::to(verb) }
            .is_write()
    }

    /// Whether the agent answered these itself.
    pub fn are_refused(&self) -> bool {
        ![FORWARDED, DRY_RUN, CANCELLED].contains(&self.outcome.as_str())
    }
}

/// What sharding has done to one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceTraffic {
    /// The cluster that it is for, unless that is the pod's own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// The API group.
    pub group: String,
    /// The resource, as in [`Requests`].
    pub resource: String,
    /// Watches that are open now.
    pub open_watches: u64,
    /// List items and watch events that the filter passed on.
    pub kept: u64,
    /// Those that it dropped.
    pub dropped: u64,
    /// Writes to objects outside the shard, whether they passed or were fenced.
    pub writes_outside_shard: u64,
}
