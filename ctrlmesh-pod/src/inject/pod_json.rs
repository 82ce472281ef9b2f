//! Reads a pod's JSON: whether it asks to be meshed, its containers, and what an earlier injection has added.

use ctrlmesh_api::resource::keys;
use serde_json::Value;

use super::patch::items;
use crate::intercept::{self, Intercepts};

/// The name of the container that redirects the pod.
pub const INIT_CONTAINER: &str = "ctrlmesh-init";

/// The name of the agent's container.
pub const AGENT_CONTAINER: &str = "ctrlmesh-proxy";

/// The variable of `ctrlmesh-init wait` in which the node's agent finds the pod's backend.
pub(crate) const BACKEND_VARIABLE: &str = "CTRLMESH_BACKEND";

pub(super) const INIT_CONTAINERS: &str = "/spec/initContainers";

pub(super) const CONTAINERS: &str = "/spec/containers";

/// Whether a pod asks to be meshed: by its label or, if it has none, by its annotation.
pub fn is_requested(pod: &Value) -> bool {
    let [label, annotation] = ["labels", "annotations"].map(|map| &pod["metadata"][map][keys::ENABLE_PROXY]);
    label == "true" || (label.is_null() && annotation == "true")
}

/// The init container that holds a pod back until the node's agent serves it, if the pod is in node mode.
pub fn wait_container(pod: &Value) -> Option<&Value> {
    items(pod, INIT_CONTAINERS).iter().find(|it| it["name"] == INIT_CONTAINER && it["command"][1] == "wait")
}

/// What an injected pod intercepts besides its own apiserver.
pub fn intercepts(pod: &Value) -> Result<Intercepts, String> {
    let init = items(pod, INIT_CONTAINERS).iter().filter(|it| it["name"] == INIT_CONTAINER);
    let variable = init.flat_map(|it| items(it, "/env")).find(|it| it["name"] == intercept::VARIABLE);
    variable.and_then(|it| it["value"].as_str()).map_or_else(|| Ok(Intercepts::default()), str::parse)
}

/// The index of the entry called `name` in one of the pod's lists.
pub(super) fn position(pod: &Value, list: &str, name: &str) -> Option<usize> {
    items(pod, list).iter().position(|entry| entry["name"] == name)
}

/// The pod's own containers, which are all but ctrlmesh's, each with its JSON pointer.
pub(super) fn own_containers(pod: &Value) -> impl Iterator<Item = (String, &Value)> {
    let of = move |list| {
        items(pod, list).iter().enumerate().map(move |(index, it)| (format!("{list}/{index}"), it))
    };
    let is_ours =
        |container: &Value| container["name"] == INIT_CONTAINER || container["name"] == AGENT_CONTAINER;
    of(CONTAINERS).chain(of(INIT_CONTAINERS)).filter(move |(_, container)| !is_ours(container))
}

/// The pod's own containers that start after `ctrlmesh-init`. The others are not redirected, and would find its volumes
/// empty.
pub(super) fn meshed_containers(pod: &Value) -> impl Iterator<Item = (String, &Value)> {
    let earlier = 0..position(pod, INIT_CONTAINERS, INIT_CONTAINER).unwrap_or_default();
    let earlier: Vec<_> = earlier.map(|index| format!("{INIT_CONTAINERS}/{index}")).collect();
    own_containers(pod).filter(move |(pointer, _)| !earlier.contains(pointer))
}

/// The JSON pointer to the pod, or the pod template, in an object of one of Kubernetes' own kinds.
pub fn pod_in(object: &Value) -> Option<&'static str> {
    let group = object["apiVersion"].as_str()?.rsplit_once('/').map_or("", |(group, _)| group);
    match (group, object["kind"].as_str()?) {
        ("", "Pod") => Some(""),
        ("", "ReplicationController") | ("batch", "Job") => Some("/spec/template"),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") => Some("/spec/template"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}
