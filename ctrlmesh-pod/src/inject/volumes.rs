//! The volumes that are added, and how the pod's own containers come to trust the agent.

use serde_json::{Value, json};

use super::patch::{PatchBuilder, items};
use super::pod_json::{INIT_CONTAINER, INIT_CONTAINERS, meshed_containers, own_containers, position};
use super::service_mesh;
use super::settings::{AgentMode, BackendChoice, InjectionInput, InjectionSettings};
use crate::installation::SERVICE_ACCOUNT_DIR;
use crate::intercept::COPIES_VOLUME;

pub const STATE: &str = "ctrlmesh-state";
pub const TRUST: &str = "ctrlmesh-trust";
pub const TOKEN: &str = "ctrlmesh-token";
/// The volume that has the pod's labels.
pub const POD: &str = "ctrlmesh-pod";
pub const CGROUP: &str = "ctrlmesh-cgroup";
pub const POLICY: &str = "ctrlmesh-policy";

pub const POD_DIR: &str = "/etc/ctrlmesh/pod";
pub const TOKEN_DIR: &str = "/etc/ctrlmesh/token";
pub const CGROUP_DIR: &str = "/run/ctrlmesh/cgroup";
pub const POLICY_DIR: &str = "/etc/ctrlmesh/policy";
/// The key of a ConfigMap that holds a pod's policy.
pub const POLICY_KEY: &str = "policy.yaml";

/// The kinds of volume that a node's agent can find, and kubelet's directory for each.
const KINDS: [(&str, &str); 6] = [
    ("secret", "secret"),
    ("configMap", "configmap"),
    ("projected", "projected"),
    ("downwardAPI", "downward-api"),
    ("emptyDir", "empty-dir"),
    ("csi", "csi"),
];

/// Where every Kubernetes client looks for its token and CA.
pub(super) const USUAL_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The volumes that a pod with these settings gets.
pub fn of(settings: &InjectionSettings) -> Vec<Value> {
    let field = |path: &str| json!({"items": [{"path": path, "fieldRef": {"fieldPath": format!("metadata.{path}")}}]});
    let mut volumes = vec![
        json!({"name": TRUST, "emptyDir": {}}),
        json!({"name": POD, "downwardAPI": field("labels")}),
        // The agent's own, since the operator's may be missing, for another audience, or unreadable to its uid.
        json!({"name": TOKEN, "projected": {"sources": [
            {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": field("namespace")},
        ]}}),
    ];
    if settings.mode == AgentMode::Sidecar {
        // On disk: a protobuf list is held here while it is filtered.
        volumes.insert(0, json!({"name": STATE, "emptyDir": {}}));
    }
    if settings.mode == AgentMode::Sidecar && settings.backend != BackendChoice::Iptables {
        volumes.push(json!({"name": CGROUP, "hostPath": {"path": "/sys/fs/cgroup", "type": "Directory"}}));
    }
    if settings.intercepts.uses_copies() {
        // The copies are kept in memory, as the Secrets are that they are made from.
        volumes.push(json!({"name": COPIES_VOLUME, "emptyDir": {"medium": "Memory"}}));
    }
    volumes.extend(
        settings.policy_config_map.iter().map(|name| json!({"name": POLICY, "configMap": {"name": name}})),
    );
    volumes
}

/// Tells the cluster autoscaler that the added volumes need not keep the pod's node. The pod's own still may.
pub fn mark_safe_to_evict(patch: &mut PatchBuilder) {
    const KEY: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
    let present = patch.document["metadata"]["annotations"][KEY].as_str().unwrap_or_default();
    let is_missing = |name: &&str| {
        position(&patch.document, "/spec/volumes", name).is_some() && present.split(',').all(|it| it != *name)
    };
    let missing: Vec<_> = [STATE, TRUST, CGROUP].into_iter().filter(is_missing).collect();
    match (present, missing.join(",")) {
        (_, missing) if missing.is_empty() => {}
        ("", missing) if patch.document["metadata"]["annotations"][KEY].is_null() => {
            patch.set_default(&["metadata", "annotations", KEY], missing.into());
        }
        (present, missing) => {
            let all = format!("{present},{missing}");
            patch.set("/metadata/annotations", KEY, all.trim_start_matches(',').into());
        }
    }
}

/// Where kubelet has the volume `name` of `pod`, below that pod's `volumes`.
pub fn dir_on_node(pod: &Value, name: &str) -> Result<String, String> {
    let volume = items(pod, "/spec/volumes").iter().find(|it| it["name"] == name).unwrap_or(&Value::Null);
    match KINDS.iter().find(|(field, _)| volume[field].is_object()) {
        Some(("csi", dir)) => Ok(format!("kubernetes.io~{dir}/{name}/mount")),
        Some((_, dir)) => Ok(format!("kubernetes.io~{dir}/{name}")),
        None => Err(format!(
            "a node's agent cannot read its volume {name}; use one of {}, or a sidecar",
            KINDS.map(|(field, _)| field).join(", ")
        )),
    }
}

/// An entry of `volumeMounts`.
pub fn mount(volume: &str, path: &str, read_only: bool) -> Value {
    json!({"name": volume, "mountPath": path, "readOnly": read_only})
}

/// The first service-account volume that the pod's containers have, as a mount at ctrlmesh's path for it.
pub fn service_account_mount(pod: &Value) -> Option<Value> {
    let mut mounts = own_containers(pod).flat_map(|(_, container)| items(container, "/volumeMounts"));
    let mut mount = mounts.find(|mount| below_usual_dir(mount) == Some(""))?.clone();
    mount["mountPath"] = SERVICE_ACCOUNT_DIR.into();
    Some(mount)
}

/// Whether `mount` puts a single file into the service-account directory.
pub fn is_inside_service_account_dir(mount: &Value) -> bool {
    below_usual_dir(mount).is_some_and(|rest| rest.starts_with('/'))
}

fn below_usual_dir(mount: &Value) -> Option<&str> {
    // /var/run is a link to /run.
    let path = mount["mountPath"].as_str()?.trim_end_matches('/');
    path.strip_prefix("/var").unwrap_or(path).strip_prefix(USUAL_DIR.trim_start_matches("/var"))
}

/// Moves each container's service-account volume aside, and puts the trust directory in its place.
/// A container that is not to have a token gets none.
pub fn mount_trust(patch: &mut PatchBuilder, input: InjectionInput, warnings: &mut Vec<String>) {
    let pod = patch.document.clone();
    let token_is_to_come =
        input == InjectionInput::Manifest && pod["spec"]["automountServiceAccountToken"] != false;
    let unmeshed = position(&pod, INIT_CONTAINERS, INIT_CONTAINER).unwrap_or_default();
    for container in items(&pod, INIT_CONTAINERS)
        .iter()
        .take(unmeshed)
        .filter(|it| it["restartPolicy"] == "Always" && !service_mesh::owns(it))
    {
        warnings.push(format!(
            "sidecar {} starts before ctrlmesh, and then cannot reach the apiserver",
            container["name"]
        ));
    }
    let mut any_has_token = false;
    for (pointer, container) in meshed_containers(&pod) {
        let (list, mounts) = (format!("{pointer}/volumeMounts"), items(container, "/volumeMounts"));
        let usual = mounts.iter().enumerate().find(|(_, mount)| below_usual_dir(mount) == Some(""));
        any_has_token |= usual.is_some() || token_is_to_come;
        match usual {
            Some((_, mount)) if mount["name"] == TRUST => continue,
            Some((index, _)) => {
                patch.set(&format!("{list}/{index}"), "mountPath", SERVICE_ACCOUNT_DIR.into())
            }
            None if token_is_to_come => patch.push(&list, mount(TOKEN, SERVICE_ACCOUNT_DIR, true)),
            None => continue,
        }
        patch.push(&list, mount(TRUST, USUAL_DIR, true));
    }
    if !any_has_token {
        warnings.push(format!(
            "no container has a token at {USUAL_DIR}; a client with a CA of its own will not trust ctrlmesh"
        ));
    }
}
