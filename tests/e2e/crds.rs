//! A real apiserver takes the generated CRDs, keeps every field of the examples, and rejects bad values.

use std::fs;

use anyhow::{Context, ensure};
use ctrlmesh_api::resource::{self, API_VERSION};
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_tests::{Client, Cluster, Result, Value, json};

/// Installs the CRDs, and returns an administrator's client and a new namespace.
async fn install() -> Result<(Client, String)> {
    let cluster = Cluster::shared().await?;
    cluster.install_crds().await?;
    Ok((cluster.admin(), cluster.namespace("crds").await?))
}

fn collection(namespace: &str, kind: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{namespace}/{}s", kind.to_lowercase())
}

fn object(namespace: &str, kind: &str, spec: &Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "x", "namespace": namespace}, "spec": spec})
}

fn specs(resources: &PolicyResources) -> Value {
    let PolicyResources { shards, breakers, faults } = resources;
    let all = [json!(shards), json!(breakers), json!(faults)];
    all.iter().flat_map(Value::as_array).flatten().map(|it| it["spec"].clone()).collect()
}

#[tokio::test]
async fn every_example_is_stored_with_no_field_lost() -> Result<()> {
    let (admin, namespace) = install().await?;
    let is_oldest = Cluster::shared().await?.minor_version() == 21;
    let mut stored = Vec::new();
    let mut expected = PolicyResources::default();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/policies"))? {
        let text = fs::read_to_string(file?.path())?;
        expected.append(ctrlmesh_policy::load(text.as_bytes())?);
        for mut document in serde_saphyr::from_multiple::<Value>(&text)? {
            document["metadata"]["namespace"] = json!(namespace);
            let created = admin.create(document.clone()).await?;
            assert_eq!(created["spec"], document["spec"]);
            // Server-side apply reads the schema in its own way. On 1.21 it takes `match` to be always a map.
            let mut faults = document["spec"]["httpFault"].as_array().into_iter().flatten();
            if !(is_oldest && faults.any(|fault| fault["match"].is_array())) {
                admin.remove(&created).await?;
                assert_eq!(admin.apply(document.clone()).await?["spec"], document["spec"]);
            }
            stored.push(created);
        }
    }
    assert!(stored.len() >= 3);
    let exported = json!({"apiVersion": "v1", "kind": "List", "items": stored}).to_string();
    assert_eq!(specs(&ctrlmesh_policy::load(exported.as_bytes())?), specs(&expected));
    Ok(())
}

#[tokio::test]
async fn a_cluster_and_a_file_reject_the_same_bad_values() -> Result<()> {
    let (admin, namespace) = install().await?;
    let shard = |spec| ("ShardingConfig", spec);
    let root = |size| {
        shard(
            json!({"root": {"prefix": "p", "targetStatefulSet": "s", "auto": {"shardingSize": size, "everyShardReplicas": 1}}}),
        )
    };
    let rule = |rule| ("CircuitBreaker", json!({"rateLimitings": [rule]}));
    let bucket = |burst, interval| {
        rule(json!({"name": "a", "bucket": {"burst": burst, "limit": 1, "interval": interval}}))
    };
    let fault = |fault| ("FaultInjection", json!({"httpFault": [fault]}));
    let percent = |percent| fault(json!({"abort": {"httpStatus": 500, "percent": percent}}));
    for ((kind, spec), expected) in [
        (
            shard(json!({"limits": [{"objectSelector": {"matchLabels": {"a": "b"}}}]})),
            "rename objectSelector to selector",
        ),
        (shard(json!({"selector": {"matchExpressions": [{"key": "a", "operator": "in"}]}})), "operator"),
        (root(0), "shardingSize"),
        (root(257), "shardingSize"),
        (("CircuitBreaker", json!({"writes": "Off"})), "spec.writes"),
        (rule(json!({"triggerPolicy": "Normal"})), "name: Required"),
        (rule(json!({"name": "a", "triggerPolicy": "Open"})), "triggerPolicy"),
        (bucket(-1, "1s"), "burst"),
        (bucket(1, "1d"), "interval"),
        (percent(json!(101)), "percent"),
        (percent(json!("101")), "percent"),
        (percent(json!("5%")), "percent"),
        (percent(json!(true)), "percent"),
        (percent(json!([5])), "percent"),
        (percent(json!({"value": 5})), "percent"),
        (fault(json!({"abort": {"httpStatus": 42}})), "httpStatus"),
        (fault(json!({"match": "pods"})), "match"),
        (fault(json!({"match": 1})), "match"),
        (fault(json!({"match": [{"method": "GET"}]})), "url"),
        (fault(json!({"match": {"resources": [{"verbs": "get"}]}})), "verbs"),
        (fault(json!({"effectiveTime": {"months": [0]}})), "months"),
    ] {
        let object = object(&namespace, kind, &spec);
        let reply = admin.post(collection(&namespace, kind)).json(&object).send().await?;
        assert_eq!(reply.status, 422, "{spec}: {}", reply.text());
        assert!(reply.text().contains(expected), "{spec}: {}", reply.text());
        assert!(ctrlmesh_policy::load(object.to_string().as_bytes()).is_err(), "{spec}");
    }
    Ok(())
}

#[tokio::test]
async fn a_status_is_kept_and_shows_in_the_printer_columns() -> Result<()> {
    let (admin, namespace) = install().await?;
    admin.create(object(&namespace, "CircuitBreaker", &json!({"writes": "Paused"}))).await?;
    let now = "2025-01-02T03:04:05Z";
    let status = json!({"observedGeneration": 1, "lastUpdatedTime": now, "currentSpecHash": "h", "targetStatus": [{
        "podName": "p", "podIP": "10.0.0.1", "configHash": "h", "message": "m",
        "limitingSnapshots": [{"name": "a", "state": "Closed"}, {"name": "b", "state": "Opened", "lastTransitionTime": now}],
    }]});
    let path = format!("{}/x", collection(&namespace, "CircuitBreaker"));
    admin.merge(format!("{path}/status"), json!({"status": status})).await?;
    let typed: resource::CircuitBreaker = serde_json::from_value(admin.read(&path).await?)?;
    assert_eq!(json!(typed.status), status);

    let table = admin
        .get(&path)
        .header("accept", "application/json;as=Table;g=meta.k8s.io;v=v1")
        .send()
        .await?
        .json()?;
    let cells = table["rows"][0]["cells"].as_array().context("no row")?;
    ensure!(cells.starts_with(&[json!("x"), json!("Paused"), json!("b")]), "{cells:?}");
    Ok(())
}
