//! `spec.writes`: under `Paused` and `DryRun`, no write changes anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use ctrlmesh_tests::{MockServer, NODE, eventually};
use http::{Method, Response};
use http_body_util::Full;

use super::*;

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const GROUP: &str = "writes.example.com";

fn writes(mode: &str) -> String {
    // The rule refuses nothing, but has each deletecollection counted and rewritten on its way.
    let rule =
        budget("delete", 1000, json!({"resourceRules": [{"verbs": ["delete"], "apiGroups": ["", GROUP]}]}));
    breaker(json!({"writes": mode, "rateLimitings": [rule]})).to_string()
}

/// A short length-delimited protobuf field.
fn field(number: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    assert!(payload.len() < 128);
    [&[number << 3 | 2, payload.len() as u8], payload].concat()
}

fn envelope(api_version: &str, kind: &str, message: Vec<u8>) -> Vec<u8> {
    [b"k8s\0".to_vec(), field(1, [field(1, api_version), field(2, kind)].concat()), field(2, message)]
        .concat()
}

/// Method, path, `Content-Type` and body.
type Write = (&'static str, String, &'static str, Vec<u8>);

/// Every verb and patch type, on the objects that [`populate`] makes.
fn every_write(namespace: &str) -> Vec<Write> {
    let core = format!("/api/v1/namespaces/{namespace}");
    let (maps, widgets) =
        (format!("{core}/configmaps"), format!("/apis/{GROUP}/v1/namespaces/{namespace}/widgets"));
    let (map, data) = (format!("{maps}/old"), json!({"data": {"a": "b"}}));
    let mut changed = config_map(namespace, "old");
    changed["data"] = data["data"].clone();
    let in_protobuf =
        |name| envelope("v1", "ConfigMap", [field(1, field(1, name)), field(2, field(1, "a"))].concat());
    let eviction = json!({"apiVersion": "policy/v1beta1", "kind": "Eviction", "metadata": {"name": "old"}, "deleteOptions": {}});
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "old"}, "target": {"name": "node"}});
    let evict_in_protobuf =
        envelope("policy/v1beta1", "Eviction", [field(1, field(1, "old")), field(2, "")].concat());
    let writes: Vec<Write> = vec![
        ("POST", maps.clone(), JSON, text(config_map(namespace, "new"))),
        ("POST", maps.clone(), PROTOBUF, in_protobuf("new")),
        ("POST", format!("{maps}?dryRun=All%"), JSON, text(config_map(namespace, "new"))),
        ("PUT", map.clone(), JSON, text(changed.clone())),
        ("PUT", map.clone(), PROTOBUF, in_protobuf("old")),
        ("PATCH", map.clone(), "application/merge-patch+json", text(data.clone())),
        ("PATCH", map.clone(), "application/strategic-merge-patch+json", text(data.clone())),
        (
            "PATCH",
            map.clone(),
            "application/json-patch+json",
            text(json!([{"op": "add", "path": "/data", "value": {"a": "b"}}])),
        ),
        ("PATCH", format!("{map}?fieldManager=m"), "application/apply-patch+yaml", text(changed)),
        (
            "PATCH",
            format!("{maps}/new?fieldManager=m"),
            "application/apply-patch+yaml",
            text(config_map(namespace, "new")),
        ),
        (
            "PATCH",
            format!("{core}/pods/old/status"),
            "application/merge-patch+json",
            text(json!({"status": {"message": "m"}})),
        ),
        ("POST", format!("{core}/pods/old/eviction"), JSON, text(eviction)),
        ("POST", format!("{core}/pods/old/eviction"), PROTOBUF, evict_in_protobuf),
        ("POST", format!("{core}/pods/old/binding"), JSON, text(binding)),
        ("POST", widgets.clone(), JSON, text(widget(namespace, "new"))),
        ("PATCH", format!("{widgets}/old"), "application/merge-patch+json", text(data)),
    ];
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    let targets = [
        map,
        maps,
        format!("{widgets}/old"),
        widgets,
        format!("{core}/pods/old"),
        core,
        format!("{leases}/old"),
    ];
    writes.into_iter().chain(targets.into_iter().flat_map(every_delete)).collect()
}

fn text(value: Value) -> Vec<u8> {
    value.to_string().into_bytes()
}

fn every_delete(path: String) -> Vec<Write> {
    let options = [
        (JSON, Vec::new()),
        (JSON, text(json!({"propagationPolicy": "Foreground"}))),
        (JSON, text(json!({"dryRun": []}))),
        (JSON, b"null".to_vec()),
        ("application/yaml", b"gracePeriodSeconds: 0\n".to_vec()),
        (PROTOBUF, envelope("v1", "DeleteOptions", Vec::new())),
        (PROTOBUF, envelope("v1", "DeleteOptions", field(4, "Background"))),
    ];
    let trap = ("DELETE", format!("{path}?dryRun=All"), JSON, b"{}".to_vec());
    options
        .into_iter()
        .map(|(content_type, body)| ("DELETE", path.clone(), content_type, body))
        .chain([trap])
        .collect()
}

fn widget(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Widget", "metadata": {"namespace": namespace, "name": name}})
}

async fn populate(admin: &Client, namespace: &str) -> Result<()> {
    let metadata = json!({"namespace": namespace, "name": "old"});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
    for object in
        [config_map(namespace, "old"), pod_object(namespace, "old"), widget(namespace, "old"), lease]
    {
        admin.create(object).await?;
    }
    Ok(())
}

/// Everything that [`every_write`] aims at, resource versions and all.
async fn contents(admin: &Client, namespace: &str) -> Result<Vec<Value>> {
    let mut contents = vec![admin.read(format!("/api/v1/namespaces/{namespace}")).await?];
    let custom = format!("apis/{GROUP}");
    for (api, resource) in
        [("api", "configmaps"), ("api", "pods"), (&custom, "widgets"), ("apis/coordination.k8s.io", "leases")]
    {
        contents
            .push(admin.read(format!("/{api}/v1/namespaces/{namespace}/{resource}")).await?["items"].take());
    }
    Ok(contents)
}

#[tokio::test]
async fn no_write_changes_anything() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let admin = cluster.admin().connect().await?;
    admin.define(GROUP, "Widget", "Namespaced").await?;
    let namespace = cluster.namespace("writes").await?;
    populate(&admin, &namespace).await?;
    let before = contents(&admin, &namespace).await?;

    // Like most operators, it may not read APIServices.
    let rbac = json!([{"apiGroups": ["", GROUP, "coordination.k8s.io", "authorization.k8s.io"], "resources": ["*"], "verbs": ["*"]}]);
    let pod = cluster.pod(Backend::Auto).rbac(rbac).start().await?;
    let client = pod.client()?.connect().await?;
    for mode in ["DryRun", "Paused"] {
        pod.set_policy(writes(mode)).await?;
        // A pause spares every Lease.
        for (method, path, content_type, body) in
            every_write(&namespace).into_iter().filter(|it| mode == "DryRun" || !it.1.contains("leases"))
        {
            let what = format!("{mode}: {method} {path} with {}", body.escape_ascii());
            let reply = client.request(method, &path).body(content_type, body.clone()).send().await?;
            if mode == "Paused" {
                assert!(refusal(&reply)?.contains("writes: Paused"), "{what}");
            } else if reply.status == 406 {
                // Kubernetes 1.21 takes no protobuf options for a custom resource's deletecollection, from anyone.
                let direct = admin.request(method, &path).body(content_type, body).send().await?;
                assert_eq!(direct.status, 406, "{what}");
            } else {
                assert!(reply.status.is_success(), "{what}: {reply:?}");
            }
            assert_eq!(contents(&admin, &namespace).await?, before, "{what}");
        }
        let review = json!({"spec": {"resourceAttributes": {"verb": "get", "resource": "pods"}}});
        let reply = client
            .post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .json(&review)
            .send()
            .await?;
        assert_eq!(reply.json()?["status"]["allowed"], true, "{mode}: {reply:?}");
        assert_eq!(contents(&client, &namespace).await?, before, "{mode}: reads pass");
        client
            .delete(format!("/api/v1/namespaces/{namespace}/configmaps/old?dryRun=All"))
            .send()
            .await?
            .success()?;
    }
    assert_eq!(contents(&admin, &namespace).await?, before);
    Ok(())
}

#[tokio::test]
async fn what_has_no_dry_run_is_refused() -> Result<()> {
    let scene = PodWithConfigMaps::start(String::new(), 0).await?;
    let core = format!("/api/v1/namespaces/{}", scene.pod.namespace());
    for mode in ["DryRun", "Paused"] {
        scene.pod.set_policy(writes(mode)).await?;
        for (method, path) in [
            ("POST", format!("{core}/pods/a/exec?command=true&dryRun=All")),
            ("GET", format!("{core}/pods/a/exec?command=true")),
            ("POST", format!("{core}/pods/a/attach")),
            ("POST", format!("{core}/pods/a/portforward")),
            ("DELETE", format!("{core}/services/a/proxy/x?dryRun=All")),
            ("POST", format!("{core}/serviceaccounts/a/token")),
            ("POST", format!("{core}/configmaps?dryRun=All;")),
            ("POST", "/version".to_owned()),
        ] {
            let message = refusal(&scene.client.request(method, &path).send().await?)?;
            assert!(message.contains(mode), "{method} {path}: {message}");
        }
    }
    Ok(())
}

/// Registers the aggregated API `extra.example.com`, which knows nothing of dry runs and counts its writes.
async fn aggregate(cluster: &Cluster) -> Result<(MockServer, Arc<AtomicUsize>)> {
    let applied = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&applied);
    let server = MockServer::start(cluster.server_tls()?, move |request| {
        counter.fetch_add(usize::from(request.method() != Method::GET), Ordering::Relaxed);
        let things = json!({"name": "things", "namespaced": false, "kind": "Thing", "verbs": ["create", "get", "list"]});
        let list = json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "extra.example.com/v1", "resources": [things]});
        let code = if request.uri().path().contains("extra.example.com") { 200 } else { 404 };
        let reply = Response::builder().status(code).header("content-type", JSON);
        async move { Ok(reply.body(Full::new(Bytes::from(list.to_string())))?) }
    })
    .await?;
    let (admin, name) = (cluster.admin(), json!({"namespace": "default", "name": "extra"}));
    let spec = json!({"type": "ExternalName", "externalName": NODE.v4.to_string()});
    admin.create(json!({"apiVersion": "v1", "kind": "Service", "metadata": name, "spec": spec})).await?;
    let spec = json!({
        "group": "extra.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true,
        "service": {"namespace": "default", "name": "extra", "port": server.address().port()},
    });
    let metadata = json!({"name": "v1.extra.example.com"});
    admin.create(json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata, "spec": spec})).await?;
    eventually("the aggregated API is served", || admin.read("/apis/extra.example.com/v1/things")).await?;
    Ok((server, applied))
}

/// An aggregated API and CBOR both need a cluster of their own, so they share one.
#[tokio::test]
async fn an_aggregated_api_is_not_trusted() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (_server, applied) = aggregate(&cluster).await?;
    let things = "/apis/extra.example.com/v1/things?dryRun=All";
    for groups in [json!(["*"]), json!(["", "extra.example.com"])] {
        let rbac = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
        let pod = cluster.pod(Backend::Auto).rbac(rbac).policy(writes("DryRun")).start().await?;
        let client = pod.client()?;
        assert!(refusal(&client.post(things).json(&json!({})).send().await?)?.contains("aggregated"));
        client.read(things).await?;

        pod.set_policy(writes("Paused")).await?;
        refusal(&client.post(things).json(&json!({})).send().await?)?;
    }
    assert_eq!(applied.load(Ordering::Relaxed), 0);
    cluster.admin().post(things).json(&json!({})).send().await?.success()?;
    assert_eq!(applied.load(Ordering::Relaxed), 1, "the server does apply a dry run");
    Ok(())
}

#[tokio::test]
async fn delete_options_in_cbor_are_no_way_round() -> Result<()> {
    let scene = PodWithConfigMaps::start(writes("DryRun"), 1).await?;
    let options: &[u8] = b"\xd9\xd9\xf7\xa1\x52gracePeriodSeconds\x00";
    scene
        .client
        .delete(format!("{}/c0", scene.maps))
        .body("application/cbor", options)
        .send()
        .await?
        .success()?;
    assert_eq!(scene.left().await?.len(), 1);
    Ok(())
}
