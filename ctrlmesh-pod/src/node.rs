//! Node mode: which of a node's pods its agent serves, and where kubelet keeps what belongs to them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::inject::{self, BackendChoice, volumes};
use crate::intercept::{COPIES_VOLUME, Intercepts};

/// A pod that waits for the node's agent, or is served by it. None of this can change while the pod lives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeModePod {
    /// The pod's UID, which is safe as a file's name.
    pub uid: String,
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The mechanism that is to redirect the pod's connections.
    pub backend: BackendChoice,
    /// Whether the pod's `ca.crt` also holds the cluster's CA.
    pub keep_cluster_ca: bool,
    has_policy_file: bool,
    /// The pod's intercepts, with the directory of each volume that they name; or why they cannot be served.
    intercepts: Result<(Intercepts, BTreeMap<String, String>), String>,
}

/// Where the node has the volumes that the agent reads for one pod. kubelet writes these kinds itself, and mounts them
/// read-only whatever a pod asks for, so no container can plant a link in them.
#[derive(Debug, PartialEq, Eq)]
pub struct NodeVolumePaths {
    /// The directory that holds `token` and `ca.crt`.
    pub account: PathBuf,
    /// The file of the pod's labels.
    pub labels: PathBuf,
    /// The pod's policy file, if its policy comes from a ConfigMap.
    pub policy: Option<PathBuf>,
}

impl NodeModePod {
    /// Reads a pod. `None` if it was not injected for node mode, or has ended. This goes by the spec, because a label
    /// could be taken off a running pod.
    pub fn read(pod: &Value) -> Option<Self> {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let has_ended = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let waiter = inject::wait_container(pod).filter(|_| !has_ended && spec["hostNetwork"] != true)?;
        let named = |list: &Value, name: &str| list.as_array()?.iter().find(|it| it["name"] == name).cloned();
        let backend = named(&waiter["env"], inject::BACKEND_VARIABLE)
            .and_then(|mut variable| serde_json::from_value(variable["value"].take()).ok());
        Some(Self {
            uid: metadata["uid"].as_str().filter(|uid| is_uid(uid))?.to_owned(),
            namespace: metadata["namespace"].as_str()?.to_owned(),
            name: metadata["name"].as_str()?.to_owned(),
            backend: backend.unwrap_or(BackendChoice::Auto),
            keep_cluster_ca: waiter["command"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it == "--keep-cluster-ca"),
            has_policy_file: named(&spec["volumes"], volumes::POLICY).is_some(),
            intercepts: inject::intercepts(pod).and_then(|intercepts| {
                let names =
                    intercepts.volumes().into_iter().chain(intercepts.uses_copies().then_some(COPIES_VOLUME));
                let dirs = names.map(|name| Ok((name.to_owned(), volumes::dir_on_node(pod, name)?)));
                dirs.collect::<Result<_, String>>().map(|dirs| (intercepts.clone(), dirs))
            }),
        })
    }

    /// The pod's intercepts, and where the volumes for them are, given the `pods` directory of kubelet. Unlike
    /// [`Self::volumes`], a container may have put anything in these.
    pub fn intercepts(&self, pods: &Path) -> Result<(Intercepts, BTreeMap<String, PathBuf>), String> {
        let (intercepts, dirs) = self.intercepts.clone()?;
        let volumes = pods.join(&self.uid).join("volumes");
        Ok((intercepts, dirs.into_iter().map(|(name, dir)| (name, volumes.join(dir))).collect()))
    }

    /// The pod's `/etc/hosts`, as kubelet has written it.
    pub fn hosts_file(&self, pods: &Path) -> PathBuf {
        pods.join(&self.uid).join("etc-hosts")
    }

    /// Where the pod's volumes are, given the `pods` directory of kubelet.
    pub fn volumes(&self, pods: &Path) -> NodeVolumePaths {
        let of =
            |kind: &str, name: &str| pods.join(format!("{}/volumes/kubernetes.io~{kind}/{name}", self.uid));
        NodeVolumePaths {
            account: of("projected", volumes::TOKEN),
            labels: of("downward-api", volumes::POD).join("labels"),
            policy: self.has_policy_file.then(|| of("configmap", volumes::POLICY).join(volumes::POLICY_KEY)),
        }
    }
}

/// The UID of the pod that kubelet gave a cgroup of this name, under the cgroupfs driver or the systemd one.
pub fn pod_of_cgroup(name: &str) -> Option<String> {
    let uid = match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
        None => name.strip_prefix("pod")?.to_owned(),
    };
    is_uid(&uid).then_some(uid)
}

/// Whether `text` looks like a pod's UID. That of a static pod has no dashes.
fn is_uid(text: &str) -> bool {
    (32..=36).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::inject::{AgentMode, InjectionInput, InjectionSettings};
    use ctrlmesh_api::resource::keys;

    const UID: &str = "0b1c7f3e-52a4-4c1d-9e55-7d1f0a9b3c21";

    fn injected(mode: AgentMode, annotations: Value) -> Value {
        let pod = json!({
            "metadata": {"uid": UID, "namespace": "n", "name": "p", "annotations": annotations},
            "spec": {"containers": [{"name": "operator"}]},
        });
        inject::inject(
            pod,
            &InjectionSettings { mode, ..InjectionSettings::default() },
            InjectionInput::Manifest,
        )
        .unwrap()
        .pod
    }

    #[test]
    fn a_pods_cgroup_is_known_in_each_layout() {
        for (name, is_pod) in [
            ("pod0b1c7f3e-52a4-4c1d-9e55-7d1f0a9b3c21", true),
            ("kubepods-pod0b1c7f3e_52a4_4c1d_9e55_7d1f0a9b3c21.slice", true),
            ("kubepods-burstable-pod0b1c7f3e_52a4_4c1d_9e55_7d1f0a9b3c21.slice", true),
            ("kubelet-kubepods-besteffort-pod0b1c7f3e_52a4_4c1d_9e55_7d1f0a9b3c21.slice", true),
            ("kubepods", false),
            ("kubepods-burstable.slice", false),
            ("podruntime", false),
            ("cri-containerd-0b1c7f3e52a44c1d9e557d1f0a9b3c21.scope", false),
            ("crio-conmon-0b1c7f3e52a44c1d9e557d1f0a9b3c21.scope", false),
        ] {
            assert_eq!(pod_of_cgroup(name).as_deref(), is_pod.then_some(UID), "{name}");
        }
    }

    #[test]
    fn a_member_is_what_injection_made_one_whatever_its_labels_say_now() {
        let mut pod =
            injected(AgentMode::Node, json!({keys::BACKEND: "iptables", keys::POLICY_CONFIG_MAP: "mine"}));
        pod["metadata"]["labels"] = json!({keys::MODE: "sidecar"});
        pod["metadata"]["annotations"] = json!({});
        let member = NodeModePod::read(&pod).unwrap();
        assert_eq!(member.backend, BackendChoice::Iptables);
        let policy = format!("/pods/{UID}/volumes/kubernetes.io~configmap/ctrlmesh-policy/policy.yaml");
        assert_eq!(member.volumes("/pods".as_ref()).policy, Some(policy.into()));
    }

    #[test]
    fn other_pods_are_left_alone() {
        assert_eq!(NodeModePod::read(&injected(AgentMode::Sidecar, json!({}))), None);
        for (part, field, value) in [
            ("status", "phase", json!("Succeeded")),
            ("spec", "hostNetwork", json!(true)),
            ("spec", "initContainers", json!([])),
            ("metadata", "uid", json!(format!("../{}", &UID[3..]))),
        ] {
            let mut pod = injected(AgentMode::Node, json!({}));
            assert!(NodeModePod::read(&pod).is_some());
            pod[part][field] = value;
            assert_eq!(NodeModePod::read(&pod), None, "{field}");
        }
    }
}
