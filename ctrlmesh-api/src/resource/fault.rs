//! FaultInjection: failures to rehearse.
//!
//! Two spellings are in public use. Both are kept as written, and [`HttpFault`]'s methods read either.

use std::borrow::Cow;

use ctrlmesh_wire::selector::LabelSelector;
use kube::{CustomResource, ResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::rule::ResourceRule;
use super::{FaultInjectionStatus, GoDuration, Percent, is_default, keys};

/// Delays and failures to inject.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "ctrlmesh.kusionstack.io", version = "v1alpha1", kind = "FaultInjection", namespaced)]
#[kube(shortname = "fj", category = "ctrlmesh", status = "FaultInjectionStatus")]
#[kube(derive = "PartialEq", derive = "Default")]
#[kube(doc = "Delays or fails some of an operator's requests, to rehearse failure.")]
#[kube(printcolumn(name = "Disabled", type_ = "boolean", json_path = ".spec.disabled"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", default)]
pub struct FaultInjectionSpec {
    /// The pods of this namespace that it applies to. With none, every meshed pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// Inject nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub disabled: bool,
    /// The faults. Delays add up, and the first abort wins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub http_fault: Vec<HttpFault>,
}

impl FaultInjection {
    /// Whether `spec.disabled` or the label [`keys::DISABLE_FAULTS`] switches the resource off.
    pub fn is_disabled(&self) -> bool {
        self.spec.disabled || self.labels().contains_key(keys::DISABLE_FAULTS)
    }
}

/// A fault, and the requests that it strikes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HttpFault {
    /// Names the fault in errors and metrics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Holds requests back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<DelaySpec>,
    /// Fails requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abort: Option<AbortSpec>,
    /// Ends watches early.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<WatchFault>,
    /// The requests: either {resources, httpMatch}, or a list of {method, url}.
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub matches: Option<FaultMatchSpec>,
    /// Another spelling of match.resources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_rules: Vec<ResourceRule>,
    /// When the fault is active. With none, always.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effective_time: Option<EffectiveTime>,
}

/// Each entry comes with its path below the fault, such as `match.resources[0]`, to report problems at.
impl HttpFault {
    /// The rules for requests to the apiserver, under any spelling.
    pub fn all_resource_rules(&self) -> Vec<(String, &ResourceRule)> {
        let mut rules = Vec::new();
        if let Some(FaultMatchSpec::Rules(matches)) = &self.matches {
            rules.extend(with_paths("match.resources", &matches.resources));
            rules.extend(with_paths("match.relatedResources", &matches.related_resources));
        }
        rules.extend(with_paths("resourceRules", &self.resource_rules));
        rules
    }

    /// The rules that match requests to other hosts by host, path and headers.
    pub fn http_matches(&self) -> Vec<(String, &HttpMatch)> {
        match &self.matches {
            Some(FaultMatchSpec::Rules(matches)) => {
                with_paths("match.httpMatch", &matches.http_match).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The rules that match requests to other hosts by URL.
    pub fn url_matches(&self) -> Vec<(String, &UrlMatch)> {
        match &self.matches {
            Some(FaultMatchSpec::Urls(urls)) => with_paths("match", urls).collect(),
            _ => Vec::new(),
        }
    }
}

fn with_paths<'a, T>(list: &'static str, items: &'a [T]) -> impl Iterator<Item = (String, &'a T)> {
    items.iter().enumerate().map(move |(index, item)| (format!("{list}[{index}]"), item))
}

/// Holds requests back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DelaySpec {
    /// For how long, such as 2s.
    pub fixed_delay: GoDuration,
    /// The share of matching requests, from 0 to 100. The default is 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<Percent>,
}

/// Fails requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AbortSpec {
    /// The status code to answer with.
    #[schemars(with = "i32", range(min = 200, max = 599))]
    pub http_status: u16,
    /// The share of matching requests, from 0 to 100. The default is 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<Percent>,
    /// Let a write take effect first, and then report that it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_commit: bool,
}

/// Ends watches early.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WatchFault {
    /// Cut each watch off after this long, as a lost connection would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop_after: Option<GoDuration>,
    /// End each watch with 410 Gone after this long, so that the client must list again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expire_after: Option<GoDuration>,
}

/// The two shapes of `match`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FaultMatchSpec {
    /// `match` is a list. This variant comes first because serde would also read a list as a struct's fields in order.
    Urls(Vec<UrlMatch>),
    /// `match` is an object.
    Rules(FaultMatchRules),
}

/// A structural schema has no unions, but it may leave the type open and describe both shapes.
impl JsonSchema for FaultMatchSpec {
    fn schema_name() -> Cow<'static, str> {
        "Match".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": FaultMatchRules::json_schema(generator).get("properties"),
            "items": UrlMatch::json_schema(generator),
            // A bound applies only to its own type, so these contradictory ones are met only by what is neither a list
            // nor an object.
            "not": {"minItems": 1, "maxItems": 0, "minProperties": 1, "maxProperties": 0},
        })
    }
}

/// The requests that a fault strikes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FaultMatchRules {
    /// Requests to the apiserver.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceRule>,
    /// Another spelling of resources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub related_resources: Vec<ResourceRule>,
    /// Requests to other hosts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub http_match: Vec<HttpMatch>,
}

/// Requests to another host, by URL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UrlMatch {
    /// The HTTP method. With none, any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The URL, in which "*" stands for any text.
    pub url: String,
}

/// Requests to another host. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HttpMatch {
    /// The host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<TextMatch>,
    /// The path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<TextMatch>,
    /// The HTTP method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Headers that the request must have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<HeaderMatch>,
}

/// A condition on some text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TextMatch {
    /// The text itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact: Option<String>,
    /// A regular expression that it matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regex: Option<String>,
}

/// A header that a request must have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeaderMatch {
    /// Its name.
    pub name: String,
    /// Its value. With none, any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

/// When a fault is active, in UTC. Every part that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EffectiveTime {
    /// The time of day at which it starts, as HH:MM:SS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<String>,
    /// The time of day at which it ends. If that is before startTime, the window spans midnight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<String>,
    /// Days of the week, from 0 (Sunday) to 6.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(range(min = 0, max = 6)))]
    pub days_of_week: Vec<i32>,
    /// Days of the month, from 1 to 31.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(range(min = 1, max = 31)))]
    pub days_of_month: Vec<i32>,
    /// Months, from 1 to 12.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(range(min = 1, max = 12)))]
    pub months: Vec<i32>,
}
