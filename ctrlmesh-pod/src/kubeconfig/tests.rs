use serde_json::{Value, json};

use crate::address::{ApiserverEndpoint, ServerAddress};
use crate::intercept::KubeconfigFile;
use crate::kubeconfig::{Gateway, Kubeconfig, KubeconfigCluster, PemSource};
use crate::volume_path::VolumePath;

const KARMADA: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";

fn open(gateway: &Gateway, path: &str) -> Result<Option<(String, String)>, ()> {
    gateway.strip_prefix(path).map(|inner| inner.map(|it| (it.cluster, it.path))).map_err(drop)
}

#[test]
fn a_gateway_gives_the_inner_request_however_the_path_is_spelled() {
    let gateway: Gateway = format!("{KARMADA}/{{cluster}}/proxy").parse().unwrap();
    let pods = Ok(Some(("east".to_owned(), "/api/v1/pods".to_owned())));
    for (rest, expected) in [
        ("/east/proxy/api/v1/pods", &pods),
        ("//e%61st%2fproxy%2Fapi/v1/pods", &pods),
        ("/east/status/api", &Ok(None)),
        ("/east", &Ok(None)),
        ("/east/proxy/healthz/../api/v1/pods", &Err(())),
        ("/east/proxy//api/v1/pods", &Err(())),
        ("/*/proxy/api/v1/pods", &Err(())),
    ] {
        assert_eq!(open(&gateway, &format!("{KARMADA}{rest}")), *expected, "{rest}");
    }
}

#[test]
fn a_gateway_must_name_a_cluster_and_a_header_cannot_hide_a_list() {
    for bad in ["", "/apis/x", "apis/*/proxy", "/*", "/a b/*"] {
        assert!(bad.parse::<Gateway>().is_err(), "{bad}");
    }
    for bad in ["/", "/api/v1", "/apis/apps/v1/namespaces/a/deployments", "/apis/apps/v1/*/a/b"] {
        assert!(Gateway::of_header(bad).is_err(), "{bad}");
    }
    let named = Gateway::of_header(&format!("{KARMADA}/*/proxy")).unwrap();
    assert_eq!(open(&named, &format!("{KARMADA}/west/proxy/api")), Ok(Some(("west".into(), "/api".into()))));
}

fn parse(cluster: &Value, user: &Value, name: Option<&str>) -> Result<Kubeconfig, String> {
    let config = json!({
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "u", "user": user}, {"name": "other", "user": {"client-certificate": "a", "client-key": "b"}}],
        "contexts": [{"name": "c", "context": {"cluster": "default", "user": "u"}}],
    });
    let at =
        VolumePath { volume: "v".into(), path: "east/config".into(), seen_at: "/etc/v/east/config".into() };
    let home = [ApiserverEndpoint { host: "10.0.0.1".into(), address: "10.0.0.1:443".parse().unwrap() }];
    Kubeconfig::parse(
        config.to_string().as_bytes(),
        &KubeconfigFile { cluster: name.map(Into::into), at },
        &home,
        &[ServerAddress { host: "hub.test".into(), port: 443 }].into(),
    )
}

#[test]
fn a_containers_own_name_for_the_apiserver_is_home() {
    for (server, expected) in [("https://Hub.test", true), ("https://hub.test:6443", false)] {
        let config = parse(&json!({"server": server}), &json!({"token": "t"}), None).unwrap();
        assert_eq!(config.entries[0].is_home, expected, "{server}");
    }
}

#[test]
fn a_cluster_has_the_certificates_of_its_own_users_alone() {
    let user = json!({"client-certificate": "../tls.crt", "client-key-data": "a2V5"});
    let config = parse(&json!({"server": "API.East.test."}), &user, Some("east")).unwrap();
    let [KubeconfigCluster { name, server, identities, is_home: false, .. }] = &config.entries[..] else {
        panic!()
    };
    assert_eq!([name, &server.to_string()], ["east", "api.east.test:443"]);
    let [[PemSource::File(certificate), PemSource::Data(key)]] = &identities[..] else { panic!() };
    assert_eq!((&*certificate.path, &key[..]), ("tls.crt", &b"key"[..]));
}

#[test]
fn the_copy_differs_only_in_whom_it_trusts() {
    let cluster = json!({"server": "https://[::1]:6443", "certificate-authority": "ca", "tls-server-name": "x", "new": 1});
    let user = json!({"exec": {"command": "login"}});
    let copy: Value =
        serde_json::from_slice(&parse(&cluster, &user, None).unwrap().copy_for_operator(|_| "CA".into()))
            .unwrap();
    let expected = json!({"server": "https://[::1]:6443", "certificate-authority-data": "Q0E=", "new": 1});
    assert_eq!((&copy["clusters"][0]["cluster"], &copy["users"][0]["user"]), (&expected, &user));
}

#[test]
fn what_cannot_be_intercepted_is_refused_and_never_quoted() {
    let with_key = |key: &str| json!({"client-certificate-data": "QQ==", "client-key-data": key});
    for (cluster, user, expected) in [
        (json!({"server": "http://secret"}), json!({}), "no URL"),
        (json!({"server": "a", "insecure-skip-tls-verify": true}), json!({}), "always verifies"),
        (json!({"server": "a", "proxy-url": "http://secret"}), json!({}), "proxy-url"),
        (
            json!({"server": "a", "certificate-authority": "/secret"}),
            json!({}),
            "outside the kubeconfig's volume",
        ),
        (json!({"server": "a"}), with_key("secret!"), "not base64"),
        (json!({"server": "kubernetes.default.svc"}), with_key("QQ=="), "own apiserver"),
    ] {
        let error = parse(&cluster, &user, None).err().unwrap();
        assert!(error.contains(expected) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn clusters_that_could_be_taken_for_each_other_are_refused() {
    let entry = |name, server: &str, tls_name: &str| {
        parse(&json!({"server": server, "tls-server-name": tls_name}), &json!({}), Some(name))
            .unwrap()
            .entries
            .remove(0)
    };
    let east = entry("east", "lb/east", "");
    let others = [
        entry("east", "lb/east", ""),
        entry("west", "lb/west", ""),
        entry("west", "lb/west", "west.test"),
        entry("west", "lb/east/", ""),
        entry("east", "other", ""),
    ];
    assert_eq!(others.map(|it| east.conflict(&it).is_some()), [false, false, true, true, true]);
}

#[test]
fn the_copy_can_be_read_as_yaml_whatever_it_holds() {
    let at = VolumePath { volume: "v".into(), path: "config".into(), seen_at: "/v/config".into() };
    let read = |content: &[u8]| {
        Kubeconfig::parse(content, &KubeconfigFile { cluster: None, at: at.clone() }, &[], &[].into())
    };
    let original = read(br#"{clusters: [{name: a, cluster: {server: a}}], note: "\x93"}"#).unwrap();
    assert!(read(&original.copy_for_operator(|_| String::new())).is_ok());
}
