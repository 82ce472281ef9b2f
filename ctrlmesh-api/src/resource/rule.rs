//! The requests to the apiserver that a rule of a CircuitBreaker or a FaultInjection covers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
