//! Finds the pods that could not work if they were meshed. Such a pod is refused, because without an agent it would act
//! on every shard.

use serde_json::Value;

use super::error::InjectionError;
use super::patch::items;
use super::pod_json::{
    AGENT_CONTAINER, CONTAINERS, INIT_CONTAINER, INIT_CONTAINERS, meshed_containers, own_containers,
    position, wait_container,
};
use super::service_mesh::{self, MeshSidecar};
use super::settings::{AgentMode, InjectionSettings};
use super::volumes;
use crate::installation::AGENT_UID;
use crate::ports::{ADMIN_PORT, EGRESS_PORT, PROXY_PORT, WEBHOOK_PORT};

/// Fails with the first reason why `pod` cannot be meshed with these settings.
pub fn check(pod: &Value, settings: &InjectionSettings) -> Result<(), InjectionError> {
    let of_container = |(_, container): (String, &Value)| {
        Some(format!("container {} {}", container["name"], container_problem(pod, container, settings)?))
    };
    match pod_problem(pod, settings)
        .map(str::to_owned)
        .or_else(|| own_containers(pod).find_map(of_container))
        .or_else(|| exempt_container(pod, settings))
        .or_else(|| MeshSidecar::of(pod)?.deadlock(settings))
        .or_else(|| {
            let mut read =
                settings.intercepts.volumes().into_iter().filter(|_| settings.mode == AgentMode::Node);
            read.find_map(|name| volumes::dir_on_node(pod, name).err())
        }) {
        Some(problem) => Err(InjectionError(problem)),
        None => Ok(()),
    }
}

fn pod_problem(pod: &Value, settings: &InjectionSettings) -> Option<&'static str> {
    let spec = &pod["spec"];
    let has = |name| [INIT_CONTAINERS, CONTAINERS].iter().any(|list| position(pod, list, name).is_some());
    let runs_to_completion = spec["restartPolicy"] == "Never" || spec["restartPolicy"] == "OnFailure";
    Some(if items(pod, CONTAINERS).is_empty() {
        "it has no containers"
    } else if spec["hostNetwork"] == true {
        "it has hostNetwork: true, so the whole node's traffic would be redirected; give it a network of its own"
    } else if spec["hostUsers"] == false {
        "it has hostUsers: false, and in a user namespace the agent cannot be told from the operator; remove that field"
    } else if spec["os"]["name"] == "windows" {
        "it runs on Windows, and ctrlmesh needs Linux"
    } else if runs_to_completion && settings.mode == AgentMode::Sidecar && !settings.is_native() {
        "it runs to completion, as a Job does, and without the native sidecars of Kubernetes 1.29 the agent would keep it running"
    } else if settings.intercepts.is_planning
        && settings.mode == AgentMode::Sidecar
        && !settings.is_native()
        && own_containers(pod).any(|(pointer, _)| pointer.starts_with(INIT_CONTAINERS))
    {
        "it has init containers, and without the native sidecars of Kubernetes 1.29 those would write for real in a plan; use node mode"
    } else if (has(INIT_CONTAINER) && wait_container(pod).is_none()) != has(AGENT_CONTAINER) {
        "it has only one of the containers ctrlmesh-init and ctrlmesh-proxy; rename or remove that one"
    } else {
        return None;
    })
}

fn uid(pod: &Value, container: &Value) -> Option<u64> {
    container["securityContext"]["runAsUser"]
        .as_u64()
        .or(pod["spec"]["securityContext"]["runAsUser"].as_u64())
}

/// The problem with a container that would escape the redirect by having the uid of a service mesh's proxy.
fn exempt_container(pod: &Value, settings: &InjectionSettings) -> Option<String> {
    let exempt = settings.intercepts.mesh_proxy_uid?;
    // Without native sidecars, ours is the last init container, and those before it are never redirected.
    let ours_is_last = settings.mode == AgentMode::Sidecar && !settings.is_native();
    let ends_before_ours = |pointer: &str, it: &Value| {
        ours_is_last && pointer.starts_with(INIT_CONTAINERS) && it["restartPolicy"].is_null()
    };
    let redirected = meshed_containers(pod)
        .filter(|(pointer, it)| !ends_before_ours(pointer, it) && !service_mesh::owns(it));
    let (with_uid, others): (Vec<_>, Vec<_>) =
        redirected.partition(|(_, it)| uid(pod, it) == Some(exempt.into()));
    // The proxy of another mesh is known only by being the one container that asks for the uid, beside the operator.
    let is_proxy = matches!(with_uid.as_slice(), [(_, only)] if only["securityContext"]["runAsUser"] == exempt)
        && MeshSidecar::of(pod).is_none()
        && others.iter().any(|(pointer, _)| pointer.starts_with(CONTAINERS));
    let (_, container) = with_uid.first().filter(|_| !is_proxy)?;
    Some(format!(
        "container {} runs as uid {exempt}, that of the service mesh's proxy, which is not redirected; choose another runAsUser",
        container["name"]
    ))
}

fn container_problem(pod: &Value, container: &Value, settings: &InjectionSettings) -> Option<String> {
    if uid(pod, container) == Some(AGENT_UID.into()) {
        return Some(format!(
            "runs as uid {AGENT_UID}, the agent's, which is not redirected; choose another runAsUser"
        ));
    }
    let tcp_ports = items(container, "/ports")
        .iter()
        .filter(|port| port["protocol"].as_str().is_none_or(|it| it == "TCP"));
    let needed = [
        Some(PROXY_PORT),
        Some(ADMIN_PORT),
        settings.intercepts.webhook.as_ref().map(|_| WEBHOOK_PORT),
        settings.intercepts.uses_egress_port().then_some(EGRESS_PORT),
    ];
    if let Some(port) = tcp_ports
        .map(|port| &port["containerPort"])
        .find(|it| needed.iter().flatten().any(|port| **it == *port))
    {
        return Some(format!("has port {port}, which the agent needs; move it"));
    }
    let path = items(container, "/volumeMounts")
        .iter()
        .find(|mount| volumes::is_inside_service_account_dir(mount))?;
    Some(format!(
        "mounts {} by itself; mount one volume at the whole service-account directory",
        path["mountPath"]
    ))
}
