//! The steps of an injection, in order.

use ctrlmesh_api::resource::keys;
use serde_json::{Value, json};

use super::error::InjectionError;
use super::patch::PatchBuilder;
use super::pod_json::{
    AGENT_CONTAINER, CONTAINERS, INIT_CONTAINER, INIT_CONTAINERS, intercepts, position, wait_container,
};
use super::service_mesh::{self, MeshSidecar};
use super::settings::{AgentMode, InjectionInput, InjectionSettings};
use super::{apiserver_aliases, containers, copies, suitability, volumes};
use crate::installation::SERVICE_ACCOUNT_DIR;
use crate::intercept::{self, Intercepts};

/// A pod with ctrlmesh in it.
#[derive(Clone, Debug, PartialEq)]
pub struct InjectedPod {
    /// The pod after injection.
    pub pod: Value,
    /// The JSON patch from the original pod to this one. Every operation is an `add`.
    pub patch: Vec<Value>,
    /// Warnings about what will probably not work as the pod's author expects.
    pub warnings: Vec<String>,
}

/// Meshes `pod`, or a pod template. Its annotations override `defaults`.
pub fn inject(
    pod: Value,
    defaults: &InjectionSettings,
    input: InjectionInput,
) -> Result<InjectedPod, InjectionError> {
    let mut settings = defaults.for_pod(&pod)?;
    // A pod that was injected as a manifest keeps the layout that it was given then.
    if let Some(list) =
        [INIT_CONTAINERS, CONTAINERS].into_iter().find(|it| position(&pod, it, AGENT_CONTAINER).is_some())
    {
        (settings.mode, settings.native_sidecar) = (AgentMode::Sidecar, Some(list == INIT_CONTAINERS));
    } else if wait_container(&pod).is_some() {
        settings.mode = AgentMode::Node;
    }
    suitability::check(&pod, &settings)?;

    let mut patch = PatchBuilder::new(pod);
    if position(&patch.document, INIT_CONTAINERS, INIT_CONTAINER).is_none() {
        add_containers(&mut patch, &settings);
    } else if position(&patch.document, "/spec/volumes", volumes::POLICY).is_some()
        != settings.policy_config_map.is_some()
    {
        let reason = "it was injected with another source of policy; inject the original manifest instead";
        return Err(InjectionError(reason.to_owned()));
    } else if intercepts(&patch.document).is_ok_and(|it| {
        let Intercepts { apiserver_aliases, mesh_proxy_uid, webhook, is_shadow, .. } =
            settings.intercepts.clone();
        Intercepts { apiserver_aliases, mesh_proxy_uid, webhook, is_shadow, ..it } != settings.intercepts
    }) {
        let reason = "it was injected with other kubeconfigs, gateways or egress; inject the original manifest instead";
        return Err(InjectionError(reason.to_owned()));
    }
    amend_intercepts(&mut patch, &settings);
    let mut warnings = apiserver_aliases::warnings(&patch.document).collect();
    service_mesh::adapt(&mut patch, &settings, &mut warnings);
    copies::mount_copies(&mut patch, &settings.intercepts, &mut warnings);
    volumes::mount_trust(&mut patch, input, &mut warnings);
    volumes::mark_safe_to_evict(&mut patch);
    if settings.policy_config_map.is_none() {
        patch.set_default(&["metadata", "labels", keys::INJECTED], json!(settings.mode));
    }
    Ok(InjectedPod { pod: patch.document, patch: patch.operations, warnings })
}

fn add_containers(patch: &mut PatchBuilder, settings: &InjectionSettings) {
    let account = volumes::service_account_mount(&patch.document)
        .unwrap_or_else(|| volumes::mount(volumes::TOKEN, SERVICE_ACCOUNT_DIR, true));
    let (init, agent) = (containers::init(settings, account.clone()), containers::agent(settings));
    // The agent's connections pass through a service mesh's proxy, which must therefore run first.
    let mesh = MeshSidecar::of(&patch.document);
    let [first_init, first] =
        [INIT_CONTAINERS, CONTAINERS].map(|list| mesh.as_ref().map_or(0, |it| it.first_place_in(list)));
    if settings.mode == AgentMode::Node {
        let wait = containers::wait_container(settings, &patch.document, account);
        patch.insert(INIT_CONTAINERS, first_init, wait);
    } else if settings.is_native() {
        // First, so that the pod's own init containers are meshed too.
        patch.insert(INIT_CONTAINERS, first_init, init);
        patch.insert(INIT_CONTAINERS, first_init + 1, agent);
    } else {
        // Last, since until the agent runs nothing that is redirected can reach the apiserver.
        patch.push(INIT_CONTAINERS, init);
        let main = patch.document["spec"]["containers"][first]["name"].clone();
        patch.set_default(&["metadata", "annotations", "kubectl.kubernetes.io/default-container"], main);
        patch.insert(CONTAINERS, first, agent);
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

/// Records in the init container what has become known since it was added: that the pod is a shadow, or what a later
/// webhook has added, such as the alias of the apiserver on AKS or the proxy of a service mesh.
fn amend_intercepts(patch: &mut PatchBuilder, settings: &InjectionSettings) {
    let Ok(earlier) = intercepts(&patch.document) else { return };
    let Some(init) = position(&patch.document, INIT_CONTAINERS, INIT_CONTAINER) else { return };
    let mut amended =
        Intercepts { is_shadow: earlier.is_shadow || settings.intercepts.is_shadow, ..earlier.clone() };
    // A manifest may have been injected with a release that would reject them.
    if patch.document["spec"]["initContainers"][init]["image"] == settings.image.as_str() {
        amended.apiserver_aliases.clone_from(&settings.intercepts.apiserver_aliases);
        amended.mesh_proxy_uid = settings.intercepts.mesh_proxy_uid;
    }
    if amended == earlier {
        return;
    }
    let (env, mut variable) =
        (format!("{INIT_CONTAINERS}/{init}/env"), containers::intercepts_variable(&amended));
    match position(&patch.document, &env, intercept::VARIABLE) {
        Some(index) => patch.set(&format!("{env}/{index}"), "value", variable["value"].take()),
        None => patch.push(&env, variable),
    }
}

/// `pod` with the annotation `key`, unless it has that already.
pub fn annotated(pod: Value, key: &str, value: &str) -> Value {
    let mut patch = PatchBuilder::new(pod);
    patch.set_default(&["metadata", "annotations", key], json!(value));
    patch.document
}
