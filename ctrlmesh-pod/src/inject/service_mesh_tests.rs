//! Tests of injection before and after the webhook of Istio or Linkerd, whose edits are imitated.

use ctrlmesh_api::resource::keys;
use serde_json::{Value, json};

use super::patch::items;
use super::*;

/// A mesh's init container, its proxy, and the proxy's uid.
type Mesh = (&'static str, &'static str, u32);

const ISTIO: Mesh = ("istio-init", "istio-proxy", 1337);
const ISTIO_CNI: Mesh = ("istio-validation", "istio-proxy", 1337);
const LINKERD: Mesh = ("linkerd-init", "linkerd-proxy", 2102);
const LINKERD_CNI: Mesh = ("linkerd-network-validator", "linkerd-proxy", 2102);

fn operator(annotations: Value) -> Value {
    let spec = json!({"initContainers": [], "containers": [{"name": "operator"}]});
    json!({"metadata": {"annotations": annotations}, "spec": spec})
}

fn admit(pod: Value, mode: AgentMode, is_native: bool) -> Result<InjectedPod, InjectionError> {
    let settings =
        InjectionSettings { mode, native_sidecar: Some(is_native), ..InjectionSettings::default() };
    let mut injected = inject(pod, &settings, InjectionInput::Admission)?;
    injected.warnings.retain(|it| !it.contains("no container has a token"));
    Ok(injected)
}

/// A native proxy goes first. Otherwise Istio's goes last, and Linkerd's ahead of the other containers.
fn add_mesh(mut pod: Value, (init, proxy, uid): Mesh, is_native: bool) -> Value {
    let (is_istio, has_cni) = (proxy == "istio-proxy", !init.ends_with("-init"));
    let [init, mut proxy] =
        [init, proxy].map(|name| json!({"name": name, "securityContext": {"runAsUser": uid}}));
    let inits = pod["spec"]["initContainers"].as_array_mut().unwrap();
    for probe in inits.iter_mut().filter_map(|it| it.get_mut("startupProbe")).filter(|_| is_istio) {
        probe["httpGet"] = json!({"path": "/app-health/ctrlmesh-proxy/startupz", "port": 15020});
    }
    if is_native {
        proxy["restartPolicy"] = json!("Always");
        inits.splice(..0, [init, proxy]);
        return pod;
    }
    inits.insert(if is_istio && has_cni { 0 } else { inits.len() }, init);
    let containers = pod["spec"]["containers"].as_array_mut().unwrap();
    containers.insert(if is_istio { containers.len() } else { 0 }, proxy);
    pod
}

/// What our webhook makes of `pod` if it is called before and after the mesh's, and if only after it.
fn in_both_orders(
    pod: &Value,
    (mode, is_native): (AgentMode, bool),
    mesh: Mesh,
    is_mesh_native: bool,
) -> [Result<InjectedPod, InjectionError>; 2] {
    [admit(pod.clone(), mode, is_native).unwrap().pod, pod.clone()]
        .map(|pod| admit(add_mesh(pod, mesh, is_mesh_native), mode, is_native))
}

fn start_order(pod: &Value) -> Vec<&str> {
    let all = items(pod, "/spec/initContainers").iter().chain(items(pod, "/spec/containers"));
    all.map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn a_native_proxy_starts_first_and_is_exempt() {
    for mesh in [ISTIO, ISTIO_CNI, LINKERD, LINKERD_CNI] {
        for mode in [AgentMode::Sidecar, AgentMode::Node] {
            for injected in in_both_orders(&operator(json!({})), (mode, true), mesh, true) {
                let InjectedPod { pod, warnings, .. } = injected.unwrap();
                assert_eq!(start_order(&pod)[..3], [mesh.0, mesh.1, INIT_CONTAINER]);
                assert_eq!((intercepts(&pod).unwrap().mesh_proxy_uid, warnings), (Some(mesh.2), vec![]));
                assert_eq!(admit(pod, mode, true).unwrap().patch, [Value::Null; 0]);
            }
        }
    }
}

#[test]
fn the_startup_probe_does_not_pass_through_a_proxy_that_starts_later() {
    for mesh in [ISTIO, LINKERD] {
        for injected in in_both_orders(&operator(json!({})), (AgentMode::Sidecar, true), mesh, false) {
            let pod = injected.unwrap().pod;
            assert_eq!(start_order(&pod)[..3], [INIT_CONTAINER, AGENT_CONTAINER, mesh.0]);
            let probe = &pod["spec"]["initContainers"][1]["startupProbe"];
            assert!(probe["httpGet"].is_null() && probe["exec"].is_object(), "{probe}");
            assert_eq!(admit(pod, AgentMode::Sidecar, true).unwrap().patch, [Value::Null; 0]);
        }
    }
}

#[test]
fn a_pod_whose_agent_and_proxy_would_wait_for_each_other_is_refused_and_the_advice_works() {
    for (mesh, exclusion, value) in [
        (ISTIO_CNI, "traffic.sidecar.istio.io/excludeOutboundIPRanges", "10.96.0.1/32"),
        (LINKERD_CNI, "config.linkerd.io/skip-outbound-ports", "443"),
    ] {
        for mode in [AgentMode::Sidecar, AgentMode::Node] {
            let outcomes = |annotations| in_both_orders(&operator(annotations), (mode, true), mesh, false);
            // Istio's webhook adds this annotation by itself.
            for refused in outcomes(json!({"traffic.sidecar.istio.io/includeOutboundIPRanges": "*"})) {
                assert!(refused.unwrap_err().0.contains(exclusion));
            }
            for annotations in [json!({exclusion: value}), json!({keys::POLICY_CONFIG_MAP: "policy"})] {
                let warns = |it: InjectedPod| it.warnings.concat().contains(exclusion);
                let is_excluded = annotations[exclusion].is_string();
                assert_eq!(outcomes(annotations).map(|it| warns(it.unwrap())), [is_excluded; 2]);
            }
        }
    }
}

#[test]
fn without_native_sidecars_the_agent_follows_a_proxy_that_starts_first_and_warns_of_another() {
    let outcomes = |mesh| in_both_orders(&operator(json!({})), (AgentMode::Sidecar, false), mesh, false);
    for InjectedPod { pod, warnings, .. } in outcomes(LINKERD).map(Result::unwrap) {
        assert_eq!(start_order(&pod)[2..], ["linkerd-proxy", AGENT_CONTAINER, "operator"]);
        assert_eq!(pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"], "operator");
        assert_eq!(warnings, [""; 0]);
    }
    for injected in outcomes(ISTIO) {
        assert!(injected.unwrap().warnings.concat().contains("istio-proxy starts after the agent"));
    }
}

#[test]
fn no_uid_is_exempt_that_the_operator_may_have() {
    let admit = |pod| admit(pod, AgentMode::Sidecar, true);
    let mut shared = operator(json!({}));
    shared["spec"]["securityContext"] = json!({"runAsUser": 1337});
    assert!(admit(add_mesh(shared, ISTIO, true)).unwrap_err().0.contains(r#""operator" runs as uid 1337"#));

    let root = admit(add_mesh(operator(json!({})), ("istio-init", "istio-proxy", 0), true)).unwrap();
    assert_eq!(intercepts(&root.pod).unwrap().mesh_proxy_uid, None);
    assert!(root.warnings.concat().contains("istio-proxy runs as root"));

    let annotated = |uid: &str| admit(operator(json!({keys::MESH_PROXY_UID: uid})));
    assert_eq!(intercepts(&annotated("5678").unwrap().pod).unwrap().mesh_proxy_uid, Some(5678));
    assert!(annotated("0").is_err() && annotated("istio").is_err());

    let as_proxy = json!({"name": "envoy", "securityContext": {"runAsUser": 5678}});
    let with = |field: &str, value: Value| {
        let mut pod = operator(json!({keys::MESH_PROXY_UID: "5678"}));
        pod["spec"][field] = value;
        pod
    };
    assert!(admit(with("containers", json!([{"name": "operator"}, as_proxy]))).is_ok());
    assert!(admit(with("containers", json!([as_proxy]))).is_err());
    assert!(admit(with("securityContext", json!({"runAsUser": 5678}))).is_err());
}

#[test]
fn an_init_container_may_have_the_proxys_uid_only_if_it_ends_before_ours() {
    let mut pod = operator(json!({}));
    pod["spec"]["initContainers"] = json!([{"name": "migrate", "securityContext": {"runAsUser": 1337}}]);
    let pod = add_mesh(pod, ISTIO, false);
    assert_eq!(
        [false, true].map(|is_native| admit(pod.clone(), AgentMode::Sidecar, is_native).is_ok()),
        [true, false]
    );
}

#[test]
fn a_manifest_of_another_image_that_does_not_exempt_the_proxy_says_so() {
    let mut pod = admit(operator(json!({})), AgentMode::Sidecar, true).unwrap().pod;
    pod["spec"]["initContainers"][0]["image"] = json!("earlier");
    let injected = admit(add_mesh(pod, ISTIO, true), AgentMode::Sidecar, true).unwrap();
    assert!(injected.warnings.concat().contains(keys::MESH_PROXY_UID));
}
