//! Takes injection out of a manifest again, so that its pods can be injected with other settings.

use serde_json::Value;

use super::pod_json::{AGENT_CONTAINER, INIT_CONTAINER};
use super::volumes::{self, USUAL_DIR};
use crate::installation::SERVICE_ACCOUNT_DIR;
use crate::intercept::COPIES_VOLUME;

const ADDED_VOLUMES: [&str; 6] =
    [volumes::STATE, volumes::TRUST, volumes::TOKEN, volumes::POD, volumes::CGROUP, volumes::POLICY];

/// The pod template without the containers, volumes and mounts that `ctrlmesh inject` has added.
pub fn without_injection(template: &Value) -> Result<Value, String> {
    let mut template = template.clone();
    let Some(spec) = template.get_mut("spec").and_then(Value::as_object_mut) else { return Ok(template) };
    let is_added = |entry: &Value| ADDED_VOLUMES.iter().any(|name| entry["name"] == *name);
    if let Some(Value::Array(volumes)) = spec.get_mut("volumes") {
        if volumes.iter().any(|it| it["name"] == COPIES_VOLUME) {
            return Err(
                "`ctrlmesh inject` has rewritten its kubeconfigs' mounts; let the manager inject it instead"
                    .to_owned(),
            );
        }
        volumes.retain(|it| !is_added(it));
    }
    for list in ["initContainers", "containers"] {
        let Some(Value::Array(containers)) = spec.get_mut(list) else { continue };
        containers.retain(|it| it["name"] != INIT_CONTAINER && it["name"] != AGENT_CONTAINER);
        for mounts in containers.iter_mut().filter_map(|it| it.get_mut("volumeMounts")?.as_array_mut()) {
            mounts.retain(|it| !is_added(it));
            let moved = mounts.iter_mut().filter(|it| it["mountPath"] == SERVICE_ACCOUNT_DIR);
            moved.for_each(|mount| mount["mountPath"] = USUAL_DIR.into());
        }
    }
    Ok(template)
}
