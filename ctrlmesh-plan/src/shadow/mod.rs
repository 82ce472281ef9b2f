//! Makes a plan's shadows from a workload and its policy.

mod change;
mod config;
mod drift;
mod owner;
mod pod;
mod setup;
#[cfg(test)]
mod tests;

pub use change::ProposedManifests;
pub use config::{config_copy, config_names, differs_only_in_config};
pub use drift::{cluster_path, differs_from_cluster};
pub use owner::{deadline_patch, owner_job};
pub use pod::{INJECTION_PROOF, PlanIdentity, ShadowGroup, ShadowPod};
pub use setup::OperatorSetup;

use serde_json::Value;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn items_mut<'a>(object: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The init containers and containers of a pod's `spec`.
fn containers_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = spec.as_object_mut().into_iter().flatten();
    let lists = lists.filter(|(key, _)| matches!(key.as_str(), "initContainers" | "containers"));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter(|it| it.is_object())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
