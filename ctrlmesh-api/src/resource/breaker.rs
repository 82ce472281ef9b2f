//! CircuitBreaker: limits on what a pod may do.

use std::collections::BTreeMap;

use ctrlmesh_wire::selector::LabelSelector;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rule::ResourceRule;
use super::{CircuitBreakerStatus, GoDuration, OpenBreaker, is_default, keys};

/// Rate limits, breakers and a switch for all writes.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "ctrlmesh.kusionstack.io", version = "v1alpha1", kind = "CircuitBreaker", namespaced)]
#[kube(shortname = "cbk", category = "ctrlmesh", status = "CircuitBreakerStatus")]
#[kube(derive = "PartialEq", derive = "Default")]
#[kube(doc = "Limits the rate of an operator's requests, and stops it when it runs away.")]
#[kube(printcolumn(name = "Writes", type_ = "string", json_path = ".spec.writes"))]
#[kube(printcolumn(
    name = "Open",
    type_ = "string",
    json_path = r#".status.targetStatus[*].limitingSnapshots[?(@.state=="Opened")].name"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", default)]
pub struct CircuitBreakerSpec {
    /// The pods of this namespace that it applies to. With none, every meshed pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The rules. Of those that match a request, only the ones with the most specific pattern apply.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rate_limitings: Vec<RateLimitingSpec>,
    /// Hosts outside the cluster that may or may not be called.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub traffic_intercept_rules: Vec<TrafficInterceptRule>,
    /// Paused refuses every write. DryRun sends each as a server-side dry run. The default is Allowed.
    #[serde(skip_serializing_if = "is_default")]
    pub writes: WriteMode,
    /// The name of the operator's leader lock, if no ShardingConfig gives it. No rule applies to the lock,
    /// and under DryRun "---dryrun" is added to its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader_election_name: Option<String>,
}

impl CircuitBreaker {
    /// Whether the label [`keys::DISABLE_BREAKER`] switches the resource off.
    pub fn is_disabled(&self) -> bool {
        self.labels().contains_key(keys::DISABLE_BREAKER)
    }

    /// The open breakers that its status records.
    pub fn open(&self) -> &[OpenBreaker] {
        self.status.as_ref().map_or(&[], |status| &status.open)
    }

    /// The recorded open breakers that a pod of `shard` must keep open too. A reset takes effect at once, even while
    /// the manager is down.
    pub fn open_for<'a>(&'a self, shard: Option<&'a str>) -> impl Iterator<Item = &'a OpenBreaker> {
        let reset = self.annotations().get(keys::RESET);
        self.open().iter().filter(move |open| open.holds_for(shard) && !open.is_reset_by(reset))
    }
}

/// What becomes of a pod's writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WriteMode {
    /// Writes pass, within the rules.
    #[default]
    Allowed,
    /// Writes are refused.
    Paused,
    /// Writes become server-side dry runs.
    DryRun,
}

/// A rule: some requests, and the rate at which they may pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RateLimitingSpec {
    /// Names the rule in refusals, metrics and status. Unique within the resource.
    pub name: String,
    /// The rate. A request takes a token, and a delete one for each object that it removes. Under Normal, a write
    /// that is rejected takes none. ForceOpened and ForceClosed need no bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<BucketSpec>,
    /// With the bucket empty, Normal (the default) opens the breaker and LimiterOnly refuses just that
    /// request. ForceOpened always refuses, and ForceClosed never does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger_policy: Option<TriggerPolicy>,
    /// How an open breaker closes again. The default is Manual.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recover_policy: Option<RecoverPolicy>,
    /// The requests to the apiserver that the rule covers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_rules: Vec<ResourceRule>,
    /// Covers only the objects whose labels match. With none, every object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_selector: Option<LabelSelector>,
    /// Leaves out the objects whose labels match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exempt_selector: Option<LabelSelector>,
    /// For how long after the operator has created an object it may delete it for free, under Normal.
    /// The default is 10m, and 0s turns this off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_objects_free_for: Option<GoDuration>,
    /// The requests to other hosts that the rule covers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rest_rules: Vec<RestRule>,
    /// Give each object a bucket of its own, so that one hot loop does not stop the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per_object: bool,
    /// Audit counts and logs what the rule would refuse, and lets it pass. The default is Enforce.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enforcement: RuleEnforcement,
    /// Further settings. statusCode replaces 429 as the code of a refusal.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

/// A token bucket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BucketSpec {
    /// How many tokens it starts with, and holds at most.
    #[schemars(with = "i64", range(min = 0, max = u32::MAX))]
    pub burst: u32,
    /// How many tokens it gains every interval, evenly.
    #[schemars(with = "i64", range(min = 0, max = u32::MAX))]
    pub limit: u32,
    /// A duration, such as 500ms or 1h30m.
    pub interval: GoDuration,
}

/// What a rule does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TriggerPolicy {
    /// An empty bucket opens the breaker.
    #[default]
    Normal,
    /// An empty bucket refuses that one request.
    LimiterOnly,
    /// Always refuses.
    ForceOpened,
    /// Never refuses.
    ForceClosed,
}

/// Whether a rule's refusals are real.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RuleEnforcement {
    /// The rule refuses requests.
    #[default]
    Enforce,
    /// What the rule would refuse is only counted and logged.
    Audit,
}

/// How an open breaker closes again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoverPolicy {
    /// Manual waits for a new value in the annotation ctrlmesh.kusionstack.io/reset.
    /// SleepingWindow waits for sleepingWindowSize.
    #[serde(rename = "type")]
    pub kind: RecoverType,
    /// How long the breaker stays open, such as 15m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sleeping_window_size: Option<GoDuration>,
}

/// What closes an open breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RecoverType {
    /// A person closes the breaker, by setting the reset annotation.
    #[default]
    Manual,
    /// The breaker closes when its sleeping window has passed.
    SleepingWindow,
}

/// Requests to a host outside the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RestRule {
    /// The URL. It may end in "/*".
    pub url: String,
    /// The HTTP method. With none, any.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub method: String,
}

/// Hosts outside the cluster that may or may not be called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrafficInterceptRule {
    /// Names the rule in refusals.
    pub name: String,
    /// Blacklist refuses what matches. Once any Whitelist exists, what matches no rule is refused.
    pub intercept_type: InterceptType,
    /// Whether contents are host names (Normal, the default) or regular expressions (Regexp).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_type: Option<HostPatternType>,
    /// The hosts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contents: Vec<String>,
    /// The HTTP methods. With none, any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
}

/// Whether the listed hosts may be called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InterceptType {
    /// The listed hosts may be called.
    Whitelist,
    /// The listed hosts may not be called.
    Blacklist,
}

/// How hosts are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HostPatternType {
    /// Each entry is a host name.
    Normal,
    /// Each entry is a regular expression.
    Regexp,
}

/// Whether a new pod to which `breakers` apply is a shadow.
pub fn makes_shadow<'a>(breakers: impl IntoIterator<Item = &'a CircuitBreaker>) -> bool {
    breakers.into_iter().any(|it| it.spec.writes == WriteMode::DryRun && !it.is_disabled())
}
