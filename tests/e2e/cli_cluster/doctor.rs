//! A cluster is set up one mistake at a time. The doctor names each, and its fix makes the finding go.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::Cluster;

use super::*;

impl CliUser {
    /// Waits until the doctor's errors have just these causes. Returns what it then prints.
    async fn finds(&self, expected: &[&str]) -> Result<String> {
        eventually(&format!("the doctor finds {expected:?}"), || async {
            let CommandOutput { status, stdout, stderr } = self.command("doctor").outcome().await?;
            let errors =
                stdout.lines().filter_map(|line| Some(line.strip_prefix("error[")?.split_once(']')?.0));
            let is_right = errors.collect::<BTreeSet<_>>() == expected.iter().copied().collect();
            ensure!(is_right && status.success() == expected.is_empty(), "{status}: {stdout}{stderr}");
            Ok(stdout)
        })
        .await
    }
}

/// The injector's configuration alone. It has no rules, so the apiserver never calls it.
async fn configure_webhook(site: &ManagedNamespace, person: &CliUser) -> Result<()> {
    let service = json!({"namespace": "ctrlmesh-system", "name": "ctrlmesh-manager"});
    let hook = json!({
        "name": "inject.ctrlmesh.kusionstack.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"service": service, "caBundle": "Y2E="},
    });
    site.admin
        .apply(json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": "ctrlmesh"}, "webhooks": [hook],
        }))
        .await?;
    person.finds(&["WebhookDown", "NothingMeshed"]).await?;
    let mut metadata = service;
    metadata["labels"] = json!({"kubernetes.io/service-name": "ctrlmesh-manager"});
    let endpoints = json!([{"addresses": [ctrlmesh_tests::NODE.v4.to_string()]}]);
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": metadata, "addressType": "IPv4", "endpoints": endpoints,
    });
    site.admin.create(slice).await.map(drop)
}

fn shard(resource: &str) -> Value {
    json!({
        "selector": {"matchLabels": {"app": "operator"}},
        "controller": {"leaderElectionName": LOCK},
        "limits": [{
            "relateResources": [{"apiGroups": [""], "resources": [resource]}],
            "selector": {"matchLabels": {keys::NAMESPACE: "default"}},
        }],
    })
}

async fn remove(site: &ManagedNamespace, path: String) -> Result<()> {
    site.admin.delete(path).send().await?.success().map(drop)
}

async fn mistakes_in_opting_in(site: &ManagedNamespace, person: &CliUser) -> Result<()> {
    let workload = site.workload("Deployment", "db", 1, json!({keys::ENABLE_PROXY: "true"})).await?;
    let metadata =
        json!({"namespace": site.namespace, "name": "early", "labels": {keys::ENABLE_PROXY: "true"}});
    site.cluster.service_account(&site.namespace, "early", &json!([])).await?;
    let spec = json!({"serviceAccountName": "early", "containers": [{"name": "a", "image": "a"}]});
    let early = site
        .admin
        .create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await?;
    let said = person.finds(&["LabelOnWorkload", "NotInjected", "NothingMeshed"]).await?;
    assert!(said.contains(&format!("fix: kubectl -n {} delete pod early\n", site.namespace)), "{said}");
    site.admin.remove(&workload).await?;
    site.admin.remove(&early).await
}

#[tokio::test]
async fn it_names_each_mistake_on_the_way_to_a_working_shard() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (site, elsewhere) = (ManagedNamespace::on(&cluster).await?, ManagedNamespace::on(&cluster).await?);
    let person = CliUser::admin(&site).await?;
    person.finds(&["CrdsMissing", "ManagerMissing", "WebhookMissing", "NothingMeshed"]).await?;
    let manager = cluster.manager().await?;
    configure_webhook(&site, &person).await?;
    mistakes_in_opting_in(&site, &person).await?;

    let unsharded = site.replica(0).start().await?;
    site.disown(&unsharded).await?;
    person.finds(&["Unsharded"]).await?;
    elsewhere.apply("ShardingConfig", "one", shard("pods")).await?;
    person.finds(&["PolicyElsewhere"]).await?;
    remove(&site, elsewhere.path("ShardingConfig", "one")).await?;
    site.apply("ShardingConfig", "one", shard("pods")).await?;
    person.finds(&["OlderShard"]).await?;
    site.delete(&unsharded).await?;
    person.finds(&["SelectsNoPod", "NothingMeshed"]).await?;

    let pod = site.replica(1).start().await?;
    person.finds(&["LockNeverRequested"]).await?;
    assert_eq!(take_lock(&pod).await?, 403);
    person.finds(&["LockForbidden"]).await?;
    cluster.service_account(&site.namespace, pod.name(), &lease_rules()).await?;
    assert!(
        person
            .finds(&[])
            .await?
            .contains(&format!("ok: namespace {}: 1 meshed pod, 0 errors", site.namespace))
    );
    assert_eq!(person.json("doctor -A").await?["errors"], 0);
    let reads = json!([{"apiGroups": ["apps", "coordination.k8s.io", "ctrlmesh.kusionstack.io"], "resources": ["*"], "verbs": ["list"]}, {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]);
    let said = CliUser::with(&site, reads).await?.finds(&[]).await?;
    assert!(said.contains("warning[Unchecked] did not check the injector"), "{said}");

    site.apply("ShardingConfig", "two", shard("widgets")).await?;
    site.apply("CircuitBreaker", "bad", json!({"rateLimitings": [{"name": "no-bucket"}]})).await?;
    let says = [
        "error[ShardUnclear] Pod/db-1",
        "error[ResourceNotServed] ShardingConfig/two",
        "error[InvalidPolicy] CircuitBreaker/bad",
    ];
    for expected in says {
        person.fails("doctor", expected).await?;
    }
    remove(&site, site.path("ShardingConfig", "two")).await?;
    remove(&site, site.path("CircuitBreaker", "bad")).await?;

    manager.stop().await?;
    pod.agent().stop().await?;
    person.finds(&["ManagerDown", "NoReport"]).await.map(drop)
}
