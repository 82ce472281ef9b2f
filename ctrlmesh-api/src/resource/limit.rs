//! The `limits` and `shared` of a ShardingConfig: which objects are in a shard, and which are in every shard.

use ctrlmesh_wire::problem::ValidationProblems;
use ctrlmesh_wire::selector::LabelSelector;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::names::{self, ResourcePattern};

/// A condition that objects of some resources must meet to be in the shard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = reject_object_selector)]
pub struct ShardLimitSpec {
    /// The resources that are limited. With none, all are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub relate_resources: Vec<RelatedResources>,
    /// The clusters in which they are limited. With none, in all. The pod's own is "home".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    /// The objects that are in the shard. The keys ctrlmesh.kusionstack.io/namespace, /shard-hash, /bucket
    /// and /control are computed from an object's namespace, /object-bucket from its name or its controller's, and
    /// /cluster is its cluster; any other key is one of its labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

/// Published manifests spell `selector` this way. The apiserver would prune an undeclared field, and the
/// shard would then see everything. An `enum` gets the fix into its error even where there is no CEL.
fn reject_object_selector(schema: &mut Schema) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        let rejected = json!({
            "description": "Always rejected: the field is called selector.",
            "x-kubernetes-preserve-unknown-fields": true,
            "enum": ["none: rename objectSelector to selector"],
        });
        properties.insert("objectSelector".to_owned(), rejected);
    }
}

/// Resources, named as in RBAC. An empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RelatedResources {
    /// API groups: "" is the core group, and "*" is any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    /// Plural resource names, or "*".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
}

/// Objects that every shard sees. An empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SharedObjectsSpec {
    /// API groups: "" is the core group, and "*" is any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    /// Plural resource names, or "*".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// Namespaces, or "*".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Clusters, or "*". The pod's own is "home".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    /// More writes that every shard may make to them. With Delete, an operator that sweeps up what it takes for
    /// orphans deletes the other shards' objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<SharedWriteKind>,
}

/// Delete covers deletecollection and eviction. Status is a write to the status subresource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "the type's own description has them")]
pub enum SharedWriteKind {
    Delete,
    Status,
}

/// The resources that a limit covers. The limit must have been validated: its problems are not reported again.
pub fn covered_resources(limit: &ShardLimitSpec) -> Vec<ResourcePattern> {
    let mut reported_already = ValidationProblems::default();
    let at = &mut reported_already.on("");
    if limit.relate_resources.is_empty() {
        return names::resource_patterns(&[], &[], at);
    }
    limit
        .relate_resources
        .iter()
        .flat_map(|it| names::resource_patterns(&it.api_groups, &it.resources, at))
        .collect()
}
