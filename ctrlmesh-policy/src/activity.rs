//! The counters that an agent has kept since it started. Its metrics and `ctrlmesh top` are both made from them.

use ctrlmesh_wire::cluster::ClusterId;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde::{Deserialize, Serialize};

use crate::breaker::RuleSnapshot;

pub use crate::outcome::{CANCELLED, DRY_RUN, FORWARDED};

/// The path at which the admin port serves [`AgentActivity`] as JSON. It names objects, so only callers on loopback get it.
pub const PATH: &str = "/activity";

/// One agent's counts of requests and the state of its rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentActivity {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub pod: String,
    /// The name of the pod's ShardingConfig.
    pub shard: Option<String>,
    /// For how long the counts have run.
    pub uptime_seconds: f64,
    /// One count for each combination of labels that has occurred.
    pub requests: Vec<RequestCount>,
    /// One entry for each resource that has been asked for.
    pub resources: Vec<ResourceCounters>,
    /// How many objects the pod's requests have removed. They are counted only under a root that has a rollout.
    pub removed: u64,
    /// The state of each rule of the pod's CircuitBreakers.
    pub rules: Vec<RuleSnapshot>,
}

/// The number of requests that had the same cluster, verb, resource, status code and outcome.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestCount {
    /// The cluster that the requests were for.
    #[serde(default, skip_serializing_if = "ClusterId::is_home")]
    pub cluster: ClusterId,
    /// The Kubernetes verb, such as `list`.
    pub verb: String,
    /// The API group.
    pub group: String,
    /// The resource: empty for a non-resource request, and `other` for one that is not known to exist.
    pub resource: String,
    /// The status code that the caller got.
    pub code: u16,
    /// [`FORWARDED`], [`DRY_RUN`], [`CANCELLED`], or [`crate::refusal::Refusal::outcome`].
    pub outcome: String,
    /// How many such requests there were.
    pub count: u64,
}

impl RequestCount {
    /// Whether these requests may have changed something.
    pub fn are_writes(&self) -> bool {
        let verb = Verb::NAMED.into_iter().find(|verb| verb.as_str() == self.verb).unwrap_or(Verb::Other);
        RequestInfo { group: self.group.clone(), resource: self.resource.clone(), ..RequestInfo::to(verb) }
            .is_write()
    }

    /// Whether the agent answered these requests itself.
    pub fn are_refused(&self) -> bool {
        ![FORWARDED, DRY_RUN, CANCELLED].contains(&self.outcome.as_str())
    }
}

/// Counts of what sharding did to the watches, reads and writes of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceCounters {
    /// The cluster that the resource is in.
    #[serde(default, skip_serializing_if = "ClusterId::is_home")]
    pub cluster: ClusterId,
    /// The API group.
    pub group: String,
    /// The resource, as in [`RequestCount`].
    pub resource: String,
    /// Watches that are open now.
    pub open_watches: u64,
    /// List items and watch events that the filter passed on.
    pub kept: u64,
    /// List items and watch events that the filter dropped.
    pub dropped: u64,
    /// Writes to objects outside the shard, whether they passed or were fenced.
    pub writes_outside_shard: u64,
}
