//! The custom resources of `ctrlmesh.kusionstack.io/v1alpha1`, as manifests spell them.
//!
//! The doc comments on fields become the descriptions that `kubectl explain` shows.

#![expect(clippy::duplicated_attributes, reason = "it takes two printer columns of one type for a repeat")]

mod breaker;
mod duration;
mod fault;
pub mod keys;
mod labelling;
mod level;
pub mod names;
mod percent;
mod rollout;
mod sharding;
mod status;
mod tally;

pub use breaker::{makes_shadow, *};
pub use duration::GoDuration;
pub use fault::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, Resource};
pub use labelling::targets;
pub use level::{BucketLevel, KeptLevel};
pub use percent::Percent;
pub use rollout::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use sharding::*;
pub use status::*;

/// The API group of all three resources.
pub const GROUP: &str = "ctrlmesh.kusionstack.io";
/// The `apiVersion` of all three resources.
pub const API_VERSION: &str = "ctrlmesh.kusionstack.io/v1alpha1";

/// The definitions that a cluster needs in order to serve the resources.
pub fn definitions() -> [CustomResourceDefinition; 3] {
    [ShardingConfig::crd(), CircuitBreaker::crd(), FaultInjection::crd()]
}

/// `Kind/name`, as problems and refusals name a resource.
pub fn title<R: Resource<DynamicType = ()>>(resource: &R) -> String {
    format!("{}/{}", R::kind(&()), resource.meta().name.as_deref().unwrap_or_default())
}

/// Requests to the apiserver. A request must match every list; an empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceRule {
    /// API groups, as in RBAC: "" is the core group, and "*" is any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    /// Plural resource names, or "*". "pods" covers its subresources; "pods/status" and "*/status" name one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// Any of get, list, watch, create, update, patch, delete and deletecollection, or "*".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub verbs: Vec<String>,
    /// Namespaces, or "*".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Names of objects, or "*".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Clusters, or "*". The pod's own is "home".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
