//! Migrates a root that has no `resourceSelector`.
//!
//! Release 0.1.0 let a root leave that field out, and then divided every resource. Such a root is refused now, unless
//! it is in use: then it is given the explicit form, which means the same.

use serde_json::{Value, json};

use crate::resource::names::ANY;
use crate::resource::{RelatedResources, ShardLimitSpec, ShardingConfig};

/// The `resourceSelector` that divides every resource.
pub fn every_resource() -> Vec<ShardLimitSpec> {
    let all = RelatedResources { api_groups: vec![ANY.to_owned()], resources: vec![ANY.to_owned()] };
    vec![ShardLimitSpec { relate_resources: vec![all], ..ShardLimitSpec::default() }]
}

/// Whether `config` is a root that is refused for having no `resourceSelector`.
pub fn lacks_resource_selector(config: &ShardingConfig) -> bool {
    config.spec.root.as_ref().is_some_and(|root| !root.disable && root.resource_selector.is_empty())
}

/// Gives `config` the explicit form, if it is a root that has no `resourceSelector`.
pub fn make_explicit(config: &mut ShardingConfig) {
    if lacks_resource_selector(config)
        && let Some(root) = &mut config.spec.root
    {
        root.resource_selector = every_resource();
    }
}

/// As [`make_explicit`], for the `spec` of any resource that has yet to be parsed.
pub fn explicit_spec(spec: &Value) -> Value {
    let mut spec = spec.clone();
    if let Some(Value::Object(root)) = spec.get_mut("root")
        && root.get("resourceSelector").is_none_or(|it| it.is_null() || *it == json!([]))
    {
        root.insert("resourceSelector".to_owned(), json!(every_resource()));
    }
    spec
}
