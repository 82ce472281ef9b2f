use ctrlmesh_api::resource::{WebhookSpec, keys};
use serde_json::{Value, json};

use super::*;
use crate::inject::{self, InjectionInput, InjectionSettings};

fn pod(annotations: &[(&str, &str)]) -> Value {
    let mounts = json!([
        {"name": "members", "mountPath": "/etc/members"},
        {"name": "one", "mountPath": "/etc/members/west", "subPath": "configs/west"},
        {"name": "certs", "mountPath": "/certs"},
    ]);
    let volumes = ["members", "one", "certs"].map(|name| json!({"name": name, "secret": {}}));
    let annotations: serde_json::Map<_, _> =
        annotations.iter().map(|(key, value)| ((*key).into(), json!(value))).collect();
    json!({
        "metadata": {"annotations": annotations},
        "spec": {"containers": [{"name": "operator", "volumeMounts": mounts}], "volumes": volumes},
    })
}

fn injected(pod: Value) -> Value {
    let settings = InjectionSettings { native_sidecar: Some(true), ..InjectionSettings::default() };
    inject::inject(pod, &settings, InjectionInput::Manifest).unwrap().pod
}

#[test]
fn a_pod_that_asks_for_nothing_gets_nothing_more() {
    let text = injected(pod(&[])).to_string();
    assert!(
        [VARIABLE, COPIES_VOLUME, VOLUMES_DIR, "SSL_CERT_FILE"].iter().all(|it| !text.contains(it)),
        "{text}"
    );
}

#[test]
fn the_operator_keeps_its_paths_and_a_second_injection_changes_nothing() {
    let once = injected(pod(&[
        (keys::KUBECONFIGS, "/etc/members/east,\n west=/etc/members/west"),
        (keys::EGRESS_PORTS, "443"),
        (keys::EGRESS_INSPECT, "*.Example.com"),
    ]));
    let mounts = once["spec"]["containers"][0]["volumeMounts"].as_array().unwrap();
    let at = |path: &str| {
        mounts.iter().find(|it| it["mountPath"] == path).map(|it| json!([it["name"], it["subPath"]]))
    };
    assert_eq!(at("/etc/members"), Some(json!([COPIES_VOLUME, "members"])));
    assert_eq!(at("/etc/members/west"), Some(json!([COPIES_VOLUME, "one/configs/west"])));
    assert_eq!(at("/certs"), Some(json!(["certs", null])));

    let intercepts = inject::intercepts(&once).unwrap();
    assert_eq!(Vec::from_iter(intercepts.volumes()), ["members", "one"]);
    assert_eq!(
        ["a.example.com", "a.b.example.com", "example.com"].map(|it| intercepts.inspects(it)),
        [true, false, false]
    );
    assert_eq!(injected(once.clone()), once);
}

#[test]
fn a_mistake_is_refused_with_its_remedy() {
    for (key, value, expected) in [
        (keys::KUBECONFIGS, "/root/config", "mount one there"),
        (keys::KUBECONFIGS, "/etc/members", "a whole volume"),
        (keys::KUBECONFIGS, "home=/etc/members/a", "cannot be called"),
        (keys::KUBECONFIGS, "a=/etc/members/a a=/etc/members/b", "twice"),
        (keys::GATEWAYS, "/apis/proxy", "{cluster}"),
        (keys::EGRESS_PORTS, "80-90", "list each"),
        (keys::EGRESS_PORTS, "5443", "own ports"),
        (keys::EGRESS_INSPECT, "a.test", "add the annotation"),
        (keys::EGRESS_INSPECT, "*.com", "is not a host"),
    ] {
        let error = Intercepts::of(&pod(&[(key, value)]), None).unwrap_err();
        assert!(error.contains(expected), "{value}: {error}");
    }
    let webhook = WebhookSpec { cert_dir: "/tmp/certs".into(), port: 9443 };
    assert!(Intercepts::of(&pod(&[]), Some(&webhook)).unwrap_err().contains("mount one there"));
    assert!(r#"{"newer": 1}"#.parse::<Intercepts>().is_err());
}

#[test]
fn an_address_is_diverted_alone_and_a_name_with_all_of_its_port() {
    let server = |host: &str, port| ServerAddress { host: host.into(), port };
    let redirects = Intercepts::default().redirects(&[server("10.0.0.1", 6443), server("a.test", 443)]);
    let others = [server("10.0.0.1", 6443), server("10.0.0.2", 6443), server("b.test", 443)];
    assert_eq!(others.map(|it| redirects.cover(&it)), [true, false, true]);
}

#[test]
fn a_shadow_has_every_port_but_dns_governed() {
    let annotated =
        |value: &str| Intercepts::of(&json!({"metadata": {"annotations": {keys::SHADOW: value}}}), None);
    let shadow = annotated("true").unwrap();
    for (port, expected) in [(1, true), (DNS_PORT, false), (443, true), (u16::MAX, true)] {
        assert_eq!((shadow.governs_port(port), shadow.redirects([]).cover_port(port)), (expected, expected));
    }
    assert!(annotated("false").unwrap().is_empty());
    assert!(annotated("yes").unwrap_err().contains(keys::SHADOW));
}
