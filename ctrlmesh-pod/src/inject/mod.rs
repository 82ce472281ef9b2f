//! Injection: what is added to a pod so that it is meshed.
//!
//! A pod is handled as plain JSON and only ever added to, so fields that are newer than this release survive.
//! Each addition is made only if it is missing. So injecting twice changes nothing, and a container that
//! another webhook has added since is still taken in.

mod containers;
mod intercepts;
mod patch;
mod revision;
mod settings;
pub(crate) mod shadows;
mod suitability;
#[cfg(test)]
mod tests;
pub(crate) mod volumes;

use ctrlmesh_api::resource::keys;
pub use revision::{Revision, Template};
use serde_json::{Value, json};
pub use settings::{BackendChoice, LogLevel, Mode, Settings};

use self::patch::{Patch, items};
use crate::installation::SERVICE_ACCOUNT_DIR;
use crate::intercept::{self, Intercepts};

/// The name of the container that redirects the pod.
pub const INIT_CONTAINER: &str = "ctrlmesh-init";
/// The name of the agent's container.
pub const AGENT_CONTAINER: &str = "ctrlmesh-proxy";

/// The variable of `ctrlmesh-init wait` in which the node's agent finds the pod's backend.
pub(crate) const BACKEND_VARIABLE: &str = "CTRLMESH_BACKEND";

const INIT_CONTAINERS: &str = "/spec/initContainers";
const CONTAINERS: &str = "/spec/containers";

/// Whether a pod is injected during admission or earlier, as a manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A pod in admission. Kubernetes has already given it its token, if it is to have one.
    Admission,
    /// A manifest, or a workload's template.
    Manifest,
}

/// Why a pod cannot be meshed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsuitable(String);

/// A pod with ctrlmesh in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Injected {
    /// The pod after injection.
    pub pod: Value,
    /// The JSON patch from the original pod to this one. Every operation is an `add`.
    pub patch: Vec<Value>,
    /// Warnings about what will probably not work as the pod's author expects.
    pub warnings: Vec<String>,
}

/// Whether a pod asks to be meshed: by its label or, if it has none, by its annotation.
pub fn is_requested(pod: &Value) -> bool {
    let [label, annotation] = ["labels", "annotations"].map(|map| &pod["metadata"][map][keys::ENABLE_PROXY]);
    label == "true" || (label.is_null() && annotation == "true")
}

/// Whether a cluster of this version runs an init container with `restartPolicy: Always` as a sidecar.
pub fn has_native_sidecars(major: u32, minor: u32) -> bool {
    (major, minor) >= (1, 29)
}

/// Meshes `pod`, or a pod template. Its annotations override `defaults`.
pub fn inject(pod: Value, defaults: &Settings, stage: Stage) -> Result<Injected, Unsuitable> {
    let mut settings = defaults.for_pod(&pod)?;
    // A pod that was injected as a manifest keeps the layout that it was given then.
    if let Some(list) =
        [INIT_CONTAINERS, CONTAINERS].into_iter().find(|it| position(&pod, it, AGENT_CONTAINER).is_some())
    {
        (settings.mode, settings.native_sidecar) = (Mode::Sidecar, Some(list == INIT_CONTAINERS));
    } else if waiter(&pod).is_some() {
        settings.mode = Mode::Node;
    }
    suitability::check(&pod, &settings)?;

    let mut patch = Patch::new(pod);
    if position(&patch.document, INIT_CONTAINERS, INIT_CONTAINER).is_none() {
        add_containers(&mut patch, &settings);
    } else if position(&patch.document, "/spec/volumes", volumes::POLICY).is_some()
        != settings.policy_config_map.is_some()
    {
        let reason = "it was injected with another source of policy; inject the original manifest instead";
        return Err(Unsuitable(reason.to_owned()));
    } else if intercepts(&patch.document).is_ok_and(|it| {
        let Intercepts { webhook, is_shadow, .. } = settings.intercepts.clone();
        Intercepts { webhook, is_shadow, ..it } != settings.intercepts
    }) {
        let reason = "it was injected with other kubeconfigs, gateways or egress; inject the original manifest instead";
        return Err(Unsuitable(reason.to_owned()));
    }
    if settings.intercepts.is_shadow {
        mark_as_shadow(&mut patch);
    }
    let mut warnings = Vec::new();
    shadows::mount_copies(&mut patch, &settings.intercepts, &mut warnings);
    volumes::mount_trust(&mut patch, stage, &mut warnings);
    if settings.policy_config_map.is_none() {
        patch.default(&["metadata", "labels", keys::INJECTED], json!(settings.mode));
    }
    Ok(Injected { pod: patch.document, patch: patch.operations, warnings })
}

fn add_containers(patch: &mut Patch, settings: &Settings) {
    let account = volumes::real_account(&patch.document)
        .unwrap_or_else(|| volumes::mount(volumes::TOKEN, SERVICE_ACCOUNT_DIR, true));
    let (init, agent) = (containers::init(settings, account.clone()), containers::agent(settings));
    if settings.mode == Mode::Node {
        patch.insert(INIT_CONTAINERS, 0, containers::waiter(settings, account));
    } else if settings.is_native() {
        // First, so that the pod's own init containers are meshed too.
        patch.insert(INIT_CONTAINERS, 0, init);
        patch.insert(INIT_CONTAINERS, 1, agent);
    } else {
        // Last, since until the agent runs nothing that is redirected can reach the apiserver.
        patch.push(INIT_CONTAINERS, init);
        let first = patch.document["spec"]["containers"][0]["name"].clone();
        patch.default(&["metadata", "annotations", "kubectl.kubernetes.io/default-container"], first);
        patch.insert(CONTAINERS, 0, agent);
    }
    for volume in volumes::of(settings) {
        patch.push("/spec/volumes", volume);
    }
    for name in &settings.image_pull_secrets {
        if position(&patch.document, "/spec/imagePullSecrets", name).is_none() {
            patch.push("/spec/imagePullSecrets", json!({"name": name}));
        }
    }
}

/// Records in the init container that the pod is a shadow. A manifest may have been injected before that was known.
fn mark_as_shadow(patch: &mut Patch) {
    let Some(earlier) = intercepts(&patch.document).ok().filter(|it| !it.is_shadow) else { return };
    let Some(init) = position(&patch.document, INIT_CONTAINERS, INIT_CONTAINER) else { return };
    let env = format!("{INIT_CONTAINERS}/{init}/env");
    let mut variable = containers::intercepts_variable(&Intercepts { is_shadow: true, ..earlier });
    match position(&patch.document, &env, intercept::VARIABLE) {
        Some(index) => patch.set(&format!("{env}/{index}"), "value", variable["value"].take()),
        None => patch.push(&env, variable),
    }
}

/// The init container that holds a pod back until the node's agent serves it, if the pod is in node mode.
pub fn waiter(pod: &Value) -> Option<&Value> {
    items(pod, INIT_CONTAINERS).iter().find(|it| it["name"] == INIT_CONTAINER && it["command"][1] == "wait")
}

/// What an injected pod intercepts besides its own apiserver.
pub fn intercepts(pod: &Value) -> Result<Intercepts, String> {
    let init = items(pod, INIT_CONTAINERS).iter().filter(|it| it["name"] == INIT_CONTAINER);
    let variable = init.flat_map(|it| items(it, "/env")).find(|it| it["name"] == intercept::VARIABLE);
    variable.and_then(|it| it["value"].as_str()).map_or_else(|| Ok(Intercepts::default()), str::parse)
}

/// The index of the entry called `name` in one of the pod's lists.
fn position(pod: &Value, list: &str, name: &str) -> Option<usize> {
    items(pod, list).iter().position(|entry| entry["name"] == name)
}

/// The pod's own containers, which are all but ctrlmesh's, each with its JSON pointer.
fn own_containers(pod: &Value) -> impl Iterator<Item = (String, &Value)> {
    let of = move |list| {
        items(pod, list).iter().enumerate().map(move |(index, it)| (format!("{list}/{index}"), it))
    };
    let is_ours =
        |container: &Value| container["name"] == INIT_CONTAINER || container["name"] == AGENT_CONTAINER;
    of(CONTAINERS).chain(of(INIT_CONTAINERS)).filter(move |(_, container)| !is_ours(container))
}

/// The pod's own containers that start after `ctrlmesh-init`. The others are not redirected, and would find its volumes
/// empty.
fn meshed_containers(pod: &Value) -> impl Iterator<Item = (String, &Value)> {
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

/// `pod` with the annotation `key`, unless it has that already.
pub fn annotated(pod: Value, key: &str, value: &str) -> Value {
    let mut patch = Patch::new(pod);
    patch.default(&["metadata", "annotations", key], json!(value));
    patch.document
}
