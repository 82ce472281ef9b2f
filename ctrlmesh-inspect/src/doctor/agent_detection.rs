//! Tells from a pod or its template whether it has an agent, or asks for one.

use ctrlmesh_api::resource::keys::{self, ENABLE_PROXY};
use ctrlmesh_pod::inject::{AGENT_CONTAINER, INIT_CONTAINER};
use ctrlmesh_wire::selector::Labels;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::ResourceExt;

/// Whether a pod's requests pass through an agent.
pub fn has_agent(pod: &Pod) -> bool {
    pod.labels().contains_key(keys::INJECTED) || pod.spec.as_ref().is_some_and(runs_agent)
}

/// Whether a pod's agent reads a policy file, and not the cluster's resources.
pub(super) fn has_file_policy(pod: &Pod) -> bool {
    has_agent(pod) && !pod.labels().contains_key(keys::INJECTED)
}

pub(super) fn runs_agent(spec: &PodSpec) -> bool {
    // In node mode, a pod has only the init container.
    let mut containers = spec.init_containers.iter().flatten().chain(&spec.containers);
    containers.any(|it| it.name == INIT_CONTAINER || it.name == AGENT_CONTAINER)
}

/// Whether these labels or annotations ask for injection.
pub(super) fn asks_for_injection(pairs: &Option<Labels>) -> bool {
    pairs.as_ref().and_then(|it| it.get(ENABLE_PROXY)).is_some_and(|it| it == "true")
}
