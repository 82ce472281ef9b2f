//! The order of a rollout's writes.

use super::*;

/// Returns a namespace whose root has a rollout that has yet to be reconciled, and whose one pod runs `v1`.
async fn with_rollout() -> ReconcilerFixture {
    let fixture = ReconcilerFixture::sharded().await;
    let metadata = json!({"namespace": "ns", "name": "db-v1"});
    fixture
        .api
        .insert("controllerrevisions", json!({"metadata": metadata, "data": stateful_set("ns", "v1")}));
    fixture.api.edit(
        "pods",
        "ns/db-0",
        json!({"metadata": {"labels": {keys::CONTROLLER_REVISION: "db-v1"}}}),
    );
    fixture.api.edit("shardingconfigs", "ns/root", json!({"spec": {"root": {"rollout": {}}}}));
    fixture
}

/// Returns a namespace whose workload has just been given the image `v2`.
async fn with_new_image() -> ReconcilerFixture {
    let fixture = with_rollout().await;
    fixture.settle().await;
    fixture.api.edit("statefulsets", "ns/db", stateful_set("ns", "v2"));
    fixture
}

fn rollout_status(fixture: &ReconcilerFixture) -> Value {
    fixture.api.get("shardingconfigs", "ns/root")["status"]["rollout"].clone()
}

#[tokio::test(start_paused = true)]
async fn no_revision_is_approved_until_its_template_is_stored() {
    let fixture = with_rollout().await;
    fixture.api.fail("create controllerrevisions", 500);
    fixture.reconcile().await;
    assert!(rollout_status(&fixture).is_null());

    fixture.api.recover();
    fixture.settle().await;
    let stable = rollout_status(&fixture)["stableRevision"].as_str().unwrap().to_owned();
    assert_eq!(
        fixture.api.names("controllerrevisions"),
        [format!("ns/ctrlmesh-root-{stable}"), "ns/db-v1".into()]
    );
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_deleted_only_after_the_status_has_approved_the_new_revision() {
    let fixture = with_new_image().await;
    fixture.api.fail("patch shardingconfigs/status", 500);
    assert_eq!(fixture.reconcile().await.writes_to(&["pods", "events"]), [""; 0]);

    fixture.api.recover();
    assert_eq!(fixture.reconcile().await.writes_to(&["pods"]), [""; 0]);
    assert_eq!(rollout_status(&fixture)["updatedShards"], json!(["db-1-normal"]));
    let outcome = fixture.reconcile().await;
    assert_eq!(outcome.writes_to(&["pods", "events"]), ["delete pods ns/db-0", "create events PodUpdated"]);
}

#[tokio::test(start_paused = true)]
async fn a_rollback_is_paused_in_the_same_reconcile_and_a_stale_cache_does_not_lift_the_pause() {
    let fixture = with_new_image().await;
    fixture.reconcile().await;
    let revision = rollout_status(&fixture)["newRevision"].as_str().unwrap().to_owned();
    fixture.api.edit("pods", "ns/db-0", json!({"metadata": {"labels": {keys::REVISION: revision}}}));
    let abort = format!("abort {revision} {}", clock::now());
    fixture.api.edit(
        "shardingconfigs",
        "ns/root",
        json!({"metadata": {"annotations": {keys::ROLLOUT: abort}}}),
    );
    let before = fixture.caches().await;

    fixture.reconcile().await;
    assert_eq!(rollout_status(&fixture)["phase"], "RollingBack");
    let pause = format!("ns/rollout-root-{revision}");
    assert_eq!(fixture.api.get("circuitbreakers", &pause)["spec"]["writes"], "Paused");

    // The watch of CircuitBreakers has seen the pause, but that of ShardingConfigs has not seen the status.
    let after = fixture.caches().await;
    let mut namespace = after.snapshot("ns");
    namespace.shards = before.snapshot("ns").shards;
    fixture.reconciler.reconcile(namespace, after.rbac("ns")).await;
    assert_eq!(fixture.api.names("circuitbreakers"), [pause]);

    fixture.api.remove("pods", "ns/db-0");
    wait_seconds(100).await;
    fixture.settle().await;
    assert_eq!(fixture.api.names("circuitbreakers"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_status_of_a_rollout_that_was_removed_is_cleared() {
    let fixture = with_rollout().await;
    fixture.settle().await;
    assert_eq!(rollout_status(&fixture)["phase"], "Stable");
    fixture.api.edit("shardingconfigs", "ns/root", json!({"spec": {"root": {"rollout": null}}}));
    fixture.settle().await;
    assert!(rollout_status(&fixture).is_null());
}
