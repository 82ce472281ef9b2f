//! Fits a pod to the sidecar of Istio or Linkerd.
//!
//! Their rules send each connection that leaves the pod through their proxy, the agent's included. So that proxy must
//! run before the agent needs it, and must be exempt from our redirect, or it would lead the agent back to itself.
//! Their webhooks are called after ours, which is then called again and finds their containers.

use ctrlmesh_api::resource::keys;
use serde_json::{Value, json};

use super::patch::{PatchBuilder, items};
use super::pod_json::{AGENT_CONTAINER, CONTAINERS, INIT_CONTAINERS, intercepts, position};
use super::settings::{AgentMode, InjectionSettings};

/// The names by which a service mesh is known in a pod.
struct ServiceMesh {
    proxy: &'static str,
    /// The init container that writes the mesh's rules.
    init: &'static str,
    /// The init container that takes its place if a CNI plugin writes them, before any container starts.
    validator: &'static str,
    /// The annotation that makes the proxy a native sidecar.
    native: &'static str,
    /// The annotations that can take the apiserver out of the mesh.
    exclusions: &'static [&'static str],
}

const MESHES: &[ServiceMesh] = &[
    ServiceMesh {
        proxy: "istio-proxy",
        init: "istio-init",
        validator: "istio-validation",
        native: "sidecar.istio.io/nativeSidecar",
        exclusions: &[
            "traffic.sidecar.istio.io/excludeOutboundIPRanges",
            "traffic.sidecar.istio.io/excludeOutboundPorts",
            "traffic.sidecar.istio.io/includeOutboundIPRanges",
        ],
    },
    ServiceMesh {
        proxy: "linkerd-proxy",
        init: "linkerd-init",
        validator: "linkerd-network-validator",
        native: "config.alpha.linkerd.io/proxy-enable-native-sidecar",
        exclusions: &["config.linkerd.io/skip-outbound-ports"],
    },
];

/// Whether a service mesh has added `container`.
pub fn owns(container: &Value) -> bool {
    MESHES.iter().flat_map(|it| [it.proxy, it.init, it.validator]).any(|name| container["name"] == name)
}

/// The proxy of a service mesh in one pod.
pub struct MeshSidecar<'a> {
    mesh: &'static ServiceMesh,
    pod: &'a Value,
    /// The list of containers that has the proxy, and its index there.
    list: &'static str,
    index: usize,
}

impl<'a> MeshSidecar<'a> {
    pub fn of(pod: &'a Value) -> Option<Self> {
        let places = MESHES.iter().flat_map(|mesh| [(mesh, INIT_CONTAINERS), (mesh, CONTAINERS)]);
        let mut found = places.filter_map(|(mesh, list)| {
            Some(Self { mesh, pod, list, index: position(pod, list, mesh.proxy)? })
        });
        // With this image, the container only holds settings for the proxy that Istio has yet to add.
        found.find(|it| it.proxy()["image"] != "auto")
    }

    /// `None` for root, since any other container could be that too.
    pub fn uid(&self) -> Option<u32> {
        let uid = self.proxy()["securityContext"]["runAsUser"].as_u64()?;
        uid.try_into().ok().filter(|uid| *uid != 0)
    }

    /// The index in `list` for a container that should start first, but after a proxy that does.
    pub fn first_place_in(&self, list: &str) -> usize {
        let starts_first = self.list == list && (list == INIT_CONTAINERS || self.index == 0);
        if starts_first { self.index + 1 } else { 0 }
    }

    /// Why the pod could never start, if its agent and the proxy would wait for each other.
    pub fn deadlock(&self, settings: &InjectionSettings) -> Option<String> {
        let ServiceMesh { proxy, native, exclusions, .. } = self.mesh;
        let exclusion = exclusions.first()?;
        (self.blocks_start(settings) && self.exclusion().is_none()).then(|| {
            format!(
                "its agent must reach the apiserver before {proxy} starts, which the mesh's CNI plugin prevents; give \
                 it the annotation {native}: \"true\", or take the apiserver out of the mesh with {exclusion}"
            )
        })
    }

    /// Whether the mesh's rules take the agent's connections before the proxy runs, while the pod waits for those.
    fn blocks_start(&self, settings: &InjectionSettings) -> bool {
        let waits_in_init = settings.mode == AgentMode::Node || settings.is_native();
        let has_cni = position(self.pod, INIT_CONTAINERS, self.mesh.validator).is_some();
        waits_in_init && has_cni && self.list == CONTAINERS && settings.policy_config_map.is_none()
    }

    /// An annotation of the pod that takes some traffic out of the mesh, which may be the apiserver's.
    fn exclusion(&self) -> Option<&'static str> {
        self.mesh.exclusions.iter().copied().find(|key| {
            let excludes_nothing = if key.contains("include") { "*" } else { "" };
            self.pod["metadata"]["annotations"][*key].as_str().is_some_and(|it| it != excludes_nothing)
        })
    }

    fn proxy(&self) -> &'a Value {
        items(self.pod, self.list).get(self.index).unwrap_or(&Value::Null)
    }
}

/// Keeps the agent's start from depending on a proxy that starts later, and warns of what cannot be helped.
pub fn adapt(patch: &mut PatchBuilder, settings: &InjectionSettings, warnings: &mut Vec<String>) {
    let pod = &patch.document;
    let Some(sidecar) = MeshSidecar::of(pod) else { return };
    let proxy = sidecar.mesh.proxy;
    if settings.intercepts.mesh_proxy_uid.is_none() {
        warnings.push(format!(
            "{proxy} runs as root or has no runAsUser, so it is redirected too and may lead the agent back to itself"
        ));
    }
    if intercepts(pod).is_ok_and(|it| it.mesh_proxy_uid != settings.intercepts.mesh_proxy_uid) {
        warnings.push(format!(
            "it was injected with another image, so {proxy} is redirected too and may lead the agent back to itself; \
             inject the original manifest with the annotation {}", keys::MESH_PROXY_UID
        ));
    }
    if let Some(exclusion) = sidecar.exclusion().filter(|_| sidecar.blocks_start(settings)) {
        warnings.push(format!(
            "it will wait for {proxy} for ever, unless {exclusion} takes the apiserver out of the mesh"
        ));
    }
    if sidecar.list == INIT_CONTAINERS {
        return;
    }
    if position(pod, CONTAINERS, AGENT_CONTAINER).is_some_and(|agent| agent < sidecar.index)
        && settings.policy_config_map.is_none()
        && sidecar.exclusion().is_none()
    {
        warnings.push(format!(
            "{proxy} starts after the agent, which waits 2 minutes for it; have the mesh start its proxy first"
        ));
    }
    // Istio points an HTTP probe at its proxy, and a CNI plugin's rules send it there.
    if let Some(index) = position(pod, INIT_CONTAINERS, AGENT_CONTAINER)
        && pod["spec"]["initContainers"][index]["startupProbe"]["exec"].is_null()
    {
        patch.set(&format!("{INIT_CONTAINERS}/{index}"), "startupProbe", exec_startup_probe());
    }
}

/// A startup probe for the agent that needs no connection from outside the pod. It also allows a day.
fn exec_startup_probe() -> Value {
    // The command gives up by itself after 2 minutes, and says why.
    json!({
        "exec": {"command": ["ctrlmesh-agent", "wait"]},
        "periodSeconds": 1, "timeoutSeconds": 130, "failureThreshold": 720,
    })
}
