//! What Kubernetes 1.37 has added, on an apiserver of that version or later that serves every API it has.

use anyhow::{Context, ensure};
use ctrlmesh_api::resource::names::is_namespaced_builtin;
use ctrlmesh_tests::manifest::{config_map, resource, shard};
use ctrlmesh_tests::{Backend, Cluster, Result, Value, json};

const OLDEST_MINOR: u32 = 37;

async fn cluster() -> Result<Cluster> {
    let minor = Cluster::shared().await?.minor_version();
    ensure!(
        minor >= OLDEST_MINOR,
        "this needs Kubernetes 1.{OLDEST_MINOR} and has 1.{minor}; set CTRLMESH_KUBERNETES or KUBEBUILDER_ASSETS"
    );
    let cluster = Cluster::builder().flag("--feature-gates=AllAlpha=true,AllBeta=true");
    cluster.flag("--runtime-config=api/all=true").start().await
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[tokio::test]
async fn every_served_resource_is_known_with_its_scope() -> Result<()> {
    let cluster = cluster().await?;
    let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    let (mut served, mut wrong) = (0, Vec::new());
    for path in ["/api", "/apis"] {
        let discovery = cluster.admin().get(path).header("accept", accept).send().await?.success()?.json()?;
        for group in items(&discovery["items"]) {
            let name = group["metadata"]["name"].as_str().unwrap_or_default();
            for resource in items(&group["versions"]).flat_map(|it| items(&it["resources"])) {
                let plural = resource["resource"].as_str().context("a resource has no name")?;
                served += 1;
                if is_namespaced_builtin(name, plural) != Some(resource["scope"] == "Namespaced") {
                    wrong.push(format!("{plural}.{name} is {}", resource["scope"]));
                }
            }
        }
    }
    ensure!(served > 80 && wrong.is_empty(), "of {served}: {wrong:?}");
    Ok(())
}

#[tokio::test]
async fn an_eviction_request_is_paid_for_as_an_eviction() -> Result<()> {
    let cluster = cluster().await?;
    let rule = json!({
        "name": "pods", "bucket": {"burst": 2, "limit": 1, "interval": "24h"},
        "resourceRules": [{"resources": ["pods"], "verbs": ["delete"]}],
    });
    let policy = resource("CircuitBreaker", "careful", json!({"rateLimitings": [rule]}));
    let pod = cluster.pod(Backend::Auto).policy(policy.to_string()).start().await?;
    let namespace = cluster.namespace("shop").await?;
    let requests = format!("/apis/lifecycle.k8s.io/v1alpha1/namespaces/{namespace}/evictionrequests");
    for (name, intent, expected) in
        [("a", "Withdrawn", 201), ("b", "Eviction", 201), ("c", "Eviction", 201), ("d", "Eviction", 429)]
    {
        let metadata = json!({"namespace": namespace, "name": name});
        let spec = json!({"containers": [{"name": "web", "image": "web"}]});
        let target = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        let uid = cluster.admin().create(target).await?["metadata"]["uid"].take();
        let target = json!({"pod": {"name": name, "uid": uid}});
        let spec = json!({"target": target, "requester": "example.com/drain", "intent": intent});
        let reply =
            pod.client()?.post(&requests).json(&json!({"metadata": metadata, "spec": spec})).send().await?;
        assert_eq!(reply.status, expected, "{name}: {}", reply.text());
    }
    assert_eq!(cluster.admin().get(&requests).send().await?.names()?, ["a", "b", "c"]);
    Ok(())
}

#[tokio::test]
async fn a_streaming_list_is_compressed_unless_it_is_filtered() -> Result<()> {
    let cluster = cluster().await?;
    let (own, other) = (cluster.namespace("own").await?, cluster.namespace("other").await?);
    for namespace in [&own, &other] {
        cluster.admin().create(config_map(namespace, "a")).await?;
    }
    let pod = cluster.pod(Backend::Auto).policy(shard("east", &[&own]).to_string()).start().await?;
    let query = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&timeoutSeconds=1";
    let client = pod.client()?;
    let stream =
        |path: String| client.get(format!("/api/v1/{path}?{query}")).header("accept-encoding", "gzip").send();

    let whole = stream(format!("namespaces/{own}/configmaps")).await?.success()?;
    assert_eq!(whole.header("content-encoding"), Some("gzip"));
    let filtered = stream("configmaps".to_owned()).await?.success()?.text();
    assert!(
        filtered.contains(&own) && !filtered.contains(&other) && filtered.contains("BOOKMARK"),
        "{filtered}"
    );
    Ok(())
}
