//! The `ctrlmesh-sharded` webhook configuration, and the unmeshed pods of sharded workloads.

use super::*;

const APPLY: &str = "apply mutatingwebhookconfigurations ctrlmesh-sharded";

/// Returns the webhooks of sharded workloads, in all namespaces.
pub fn webhooks(api: &FakeApiserver) -> Vec<Value> {
    api.get(WEBHOOK_CONFIGS, "ctrlmesh-sharded")["webhooks"].as_array().cloned().unwrap_or_default()
}

/// Returns a namespace in which the meshed `db-0` waits for its shard, beside the unmeshed `db-1`.
fn half_meshed() -> ReconcilerFixture {
    let fixture = ReconcilerFixture::new();
    fixture.api.insert("shardingconfigs", root("ns", 2));
    fixture.api.insert("pods", meshed_pod(0));
    fixture.api.insert("pods", unmeshed_pod(1));
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_new_webhook_has_time_to_take_effect_before_unmeshed_pods_are_listed() {
    let fixture = half_meshed();
    let caches = fixture.caches().await;
    fixture.reconciler.reconcile(caches.snapshot("ns"), caches.rbac("ns")).await;
    let requests = fixture.api.take_requests();
    let time_of = |summary: &str| requests.iter().find(|it| it.summary() == summary).unwrap().at;
    assert_eq!(time_of("list pods ns/") - time_of(APPLY), Duration::from_secs(2));

    let webhook = webhooks(&fixture.api).remove(0);
    assert_eq!(webhook["clientConfig"]["service"]["path"], "/inject/statefulset/db");
    assert_eq!(webhook["objectSelector"]["matchLabels"], json!({"app": "db"}));
}

#[tokio::test(start_paused = true)]
async fn an_unmeshed_pod_is_deleted_only_once_its_replacement_would_be_injected() {
    let fixture = half_meshed();
    fixture.api.fail(APPLY, 403);
    fixture.reconcile().await;
    fixture.apply_orders();
    let outcome = fixture.reconcile().await;
    assert_eq!(outcome.writes_to(&["pods"]), [""; 0]);
    assert_eq!(
        outcome.messages(),
        ["cannot write MutatingWebhookConfiguration ctrlmesh-sharded: Forbidden (403)"]
    );
    assert!(fixture.annotation(LEASE, keys::ORDERS)["hold"].is_null(), "the shard must wait for that pod");

    fixture.api.recover();
    assert_eq!(
        fixture.reconcile().await.writes_to(&[WEBHOOK_CONFIGS, "pods"]),
        [APPLY, "delete pods ns/db-1"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_manager_without_webhooks_registers_none_and_deletes_no_unmeshed_pod() {
    let mut fixture = half_meshed();
    fixture.reconciler =
        NamespaceReconciler::new(fixture.api.client(), PrometheusClient::new(None).unwrap(), false);
    assert_eq!(writes_to(&fixture.settle().await, &[WEBHOOK_CONFIGS, "pods"]), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_another_owner_that_has_the_same_labels_is_left_alone() {
    let fixture = half_meshed();
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "db", "uid": "job", "controller": true});
    fixture.api.edit("pods", "ns/db-1", json!({"metadata": {"ownerReferences": [job]}}));
    assert_eq!(writes_to(&fixture.settle().await, &["pods"]), [""; 0]);
    assert!(!fixture.annotation(LEASE, keys::ORDERS)["hold"].is_null());
}

#[tokio::test(start_paused = true)]
async fn removing_the_webhook_of_one_namespace_leaves_that_of_another() {
    let fixture = ReconcilerFixture::sharded().await;
    fixture.api.insert("statefulsets", stateful_set("other", "v1"));
    fixture.api.insert("shardingconfigs", root("other", 1));
    let mut pod = meshed_pod(0);
    pod["metadata"]["namespace"] = json!("other");
    fixture.api.insert("pods", pod);
    fixture.reconcile_from(&fixture.caches().await, "other").await;
    assert_eq!(fixture.reconciler.namespaces_with_webhooks().await, ["ns", "other"]);

    fixture.reconcile_from(&ClusterCaches::default(), "ns").await;
    assert_eq!(fixture.reconciler.namespaces_with_webhooks().await, ["other"]);
}

#[tokio::test(start_paused = true)]
async fn the_webhook_of_a_deleted_workload_stays_while_its_pods_run() {
    let fixture = ReconcilerFixture::sharded().await;
    let before = webhooks(&fixture.api);
    fixture.api.remove("statefulsets", "ns/db");
    fixture.settle().await;
    assert_eq!((before.len(), webhooks(&fixture.api)), (1, before));
}

#[tokio::test(start_paused = true)]
async fn a_webhook_follows_the_injectors_ca_bundle() {
    let fixture = ReconcilerFixture::sharded().await;
    let mut injector = fixture.api.get(WEBHOOK_CONFIGS, "ctrlmesh");
    injector["webhooks"][0]["clientConfig"]["caBundle"] = json!("bmV3");
    fixture.api.insert(WEBHOOK_CONFIGS, injector);
    wait_seconds(5).await;
    assert_eq!(fixture.settle().await, [APPLY]);
    assert_eq!(webhooks(&fixture.api)[0]["clientConfig"]["caBundle"], "bmV3");
}

#[tokio::test(start_paused = true)]
async fn a_missing_configuration_is_an_error_only_for_a_sharded_namespace() {
    let fixture = ReconcilerFixture::new();
    fixture.api.remove(WEBHOOK_CONFIGS, "ctrlmesh-sharded");
    fixture.api.insert("pods", meshed_pod(0));
    assert_eq!(fixture.reconcile().await.messages(), [""; 0]);
    fixture.api.insert("shardingconfigs", root("ns", 1));
    assert_eq!(
        fixture.reconcile().await.messages(),
        ["cannot read MutatingWebhookConfiguration ctrlmesh-sharded, which the chart makes: NotFound (404)"]
    );
}
