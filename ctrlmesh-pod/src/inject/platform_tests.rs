//! Tests of what managed clusters and their add-ons need of an injected pod.

use serde_json::{Value, json};

use super::patch::items;
use super::*;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

fn admitted(pod: Value, mode: AgentMode) -> InjectedPod {
    inject(pod, &InjectionSettings { mode, ..InjectionSettings::default() }, InjectionInput::Admission)
        .unwrap()
}

/// The volumes for which the cluster autoscaler would keep the pod's node.
fn keeping_the_node(pod: &Value) -> Vec<&Value> {
    let safe: Vec<_> = pod["metadata"]["annotations"][SAFE_TO_EVICT].as_str().unwrap().split(',').collect();
    let is_local = |it: &&Value| {
        it["hostPath"].is_object() || it["emptyDir"].is_object() && it["emptyDir"]["medium"] != "Memory"
    };
    let local = items(pod, "/spec/volumes").iter().filter(is_local).map(|it| &it["name"]);
    local.filter(|name| safe.iter().all(|it| name != it)).collect()
}

#[test]
fn only_the_pods_own_volumes_keep_its_node_from_the_autoscaler() {
    for mode in [AgentMode::Sidecar, AgentMode::Node] {
        for (annotations, expected) in [
            (Value::Null, &["data", "cache"][..]),
            (json!({SAFE_TO_EVICT: ""}), &["data", "cache"]),
            (json!({SAFE_TO_EVICT: "cache"}), &["data"]),
        ] {
            let volumes = json!([{"name": "data", "emptyDir": {}}, {"name": "cache", "emptyDir": {}}]);
            let spec = json!({"containers": [{"name": "operator"}], "volumes": volumes});
            let pod = admitted(json!({"metadata": {"annotations": annotations}, "spec": spec}), mode).pod;
            assert_eq!(keeping_the_node(&pod), expected);
            assert_eq!(admitted(pod, mode).patch, [Value::Null; 0]);
        }
    }
}

#[test]
fn on_openshift_the_init_container_has_a_seccomp_profile_only_if_the_pod_does() {
    let profile = json!({"type": "RuntimeDefault"});
    for (assigned_user_ids, own, expected) in
        [(true, &profile, &profile), (true, &Value::Null, &Value::Null), (false, &Value::Null, &profile)]
    {
        let settings = InjectionSettings { mode: AgentMode::Node, assigned_user_ids, ..Default::default() };
        let spec = json!({"containers": [{"name": "operator"}], "securityContext": {"seccompProfile": own}});
        let pod =
            inject(json!({"metadata": {}, "spec": spec}), &settings, InjectionInput::Admission).unwrap().pod;
        assert_eq!(pod["spec"]["initContainers"][0]["securityContext"]["seccompProfile"], *expected);
    }
}

#[test]
fn a_containers_own_apiserver_host_is_intercepted_also_if_a_later_webhook_sets_it() {
    let plain = json!({"metadata": {}, "spec": {"containers": [{"name": "operator"}]}});
    let (host, port) = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT");
    for (env, expected, is_warned) in [
        (json!([{"name": host, "value": "API.example.com"}]), &["api.example.com:443"][..], false),
        (
            json!([{"name": host, "value": "fd00::1"}, {"name": port, "value": "6443"}]),
            &["[fd00::1]:6443"],
            false,
        ),
        (json!([{"name": host, "value": "kubernetes.default.svc"}]), &[], false),
        (json!([{"name": host, "value": "127.0.0.1"}]), &[], false),
        (json!([{"name": host, "value": "$(NODE_IP)"}]), &[], true),
        (json!([{"name": host, "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}]), &[], true),
    ] {
        for mut pod in [plain.clone(), admitted(plain.clone(), AgentMode::Sidecar).pod] {
            pod["spec"]["containers"][0]["env"] = env.clone();
            let InjectedPod { pod, warnings, .. } = admitted(pod, AgentMode::Sidecar);
            let aliases = intercepts(&pod).unwrap().apiserver_aliases;
            assert_eq!(Vec::from_iter(aliases.iter().map(ToString::to_string)), expected);
            assert_eq!(warnings.iter().any(|it| it.contains(host)), is_warned, "{env}");
        }
    }
}
