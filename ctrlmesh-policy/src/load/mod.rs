//! Reads a policy file: whatever `kubectl apply` would take, but with no mistake let through.

mod schema;
#[cfg(test)]
mod tests;

use ctrlmesh_api::resource::{API_VERSION, GROUP};
use ctrlmesh_api::spelling::closest;
use ctrlmesh_wire::manifest;
use ctrlmesh_wire::problem::{FieldReporter, ValidationProblems};
use kube::{CustomResourceExt, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::resources::PolicyResources;

const KINDS: [&str; 3] = ["ShardingConfig", "CircuitBreaker", "FaultInjection"];

/// The resources in a file of YAML or JSON documents. Those of other kinds are skipped.
///
/// This checks the documents against their schemas. [`PolicyResources::validate`] checks what they say.
pub fn load(bytes: &[u8]) -> Result<PolicyResources, ValidationProblems> {
    let mut loader = PolicyLoader::default();
    match manifest::parse(bytes) {
        Ok(documents) => {
            for (document, number) in documents.into_iter().zip(1..) {
                loader.document(document, &format!("document {number}"));
            }
        }
        Err(message) => loader.problems.on("").error(message),
    }
    let PolicyLoader { resources, mut problems, .. } = loader;
    resources.reject_duplicates(&mut problems);
    if problems.has_errors() { Err(problems) } else { Ok(resources) }
}

/// The resources and problems that have been found in a file so far.
#[derive(Default)]
struct PolicyLoader {
    resources: PolicyResources,
    problems: ValidationProblems,
    schemas: schema::CrdSchemas,
}

impl PolicyLoader {
    /// Reads one document. `place` names it in messages until its kind and name are known.
    fn document(&mut self, mut document: Value, place: &str) {
        let text = |pointer| document.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let (api_version, kind, name) = (text("/apiVersion"), text("/kind"), text("/metadata/name"));
        if kind.ends_with("List")
            && let Some(items) = document.get_mut("items")
        {
            return self.list(items.take(), place);
        }
        let title =
            if kind.is_empty() || name.is_empty() { place.to_owned() } else { format!("{kind}/{name}") };
        let at = &mut self.problems.on(title);
        match document {
            Value::Null => return,
            Value::Object(_) => {}
            Value::Array(_) => {
                return at.error("is a list; put \"---\" between resources, or use kind: List");
            }
            _ => return at.error("is not a Kubernetes resource: it has no apiVersion and kind"),
        }
        if !is_ours(&api_version, &kind, at) {
            return;
        }
        let PolicyResources { shards, breakers, faults } = &mut self.resources;
        match kind.as_str() {
            "ShardingConfig" => shards.extend(decode(document, &mut self.schemas, at)),
            "CircuitBreaker" => breakers.extend(decode(document, &mut self.schemas, at)),
            _ => faults.extend(decode(document, &mut self.schemas, at)),
        }
    }

    fn list(&mut self, items: Value, place: &str) {
        match items {
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.document(item, &format!("{place}, items[{index}]"));
                }
            }
            Value::Null => {}
            _ => self.problems.on(place).child("items").error("must be a list; start each entry with \"- \""),
        }
    }
}

/// Whether this is one of our kinds. One that only nearly is gets an error, since skipping it would lift its limits.
fn is_ours(api_version: &str, kind: &str, at: &mut FieldReporter<'_>) -> bool {
    let group = api_version.split_once('/').map_or(api_version, |(group, _)| group).to_lowercase();
    let near_group = group.contains("ctrlmesh") || closest(&group, [GROUP]).is_some();
    // Other projects have a CircuitBreaker and a FaultInjection too.
    let foreign_group = !near_group && group.contains('.') && !group.contains("kusionstack");
    match closest(kind, KINDS) {
        _ if kind.is_empty() => at.child("kind").error(format!("is required; ours are {}", KINDS.join(", "))),
        Some(meant) if meant == kind && api_version == API_VERSION => return true,
        Some(meant) if foreign_group && meant != "ShardingConfig" => {}
        Some(meant) if meant == kind => {
            at.child("apiVersion").error(format!("must be {API_VERSION}, not {api_version:?}"));
        }
        Some(meant) => at.child("kind").error(format!("unknown kind {kind:?}; did you mean {meant:?}?")),
        None if kind == "List" => at.child("items").error("is required"),
        // controller-mesh keeps its own state in a ManagerState, which an export of its resources has too.
        None if near_group && kind != "ManagerState" => {
            at.child("kind").error(format!("unknown kind {kind:?}; use one of {}", KINDS.join(", ")));
        }
        None => {}
    }
    false
}

fn decode<R>(mut document: Value, schemas: &mut schema::CrdSchemas, at: &mut FieldReporter<'_>) -> Option<R>
where
    R: Resource<DynamicType = ()> + CustomResourceExt + DeserializeOwned,
{
    // `kubectl apply` ignores a status too.
    document.as_object_mut()?.remove("status");
    if !schema::conform(&mut document, schemas.of::<R>(), at) {
        return None;
    }
    let mut resource: R =
        serde_json::from_value(document).map_err(|error| at.error(error.to_string())).ok()?;
    resource.meta_mut().namespace.take_if(|namespace| namespace.is_empty());
    Some(resource)
}
