//! Leases, orders, children, and the pods that a handover replaces.

use super::*;

/// Returns a namespace in which `db-0` has confirmed its fence, so the next reconcile deletes it.
async fn fenced() -> ReconcilerFixture {
    let fixture = ReconcilerFixture::sharded().await;
    fixture.set_shard_count(2);
    fixture.reconcile().await;
    fixture.apply_orders();
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_new_root_gets_its_webhook_before_any_orders_and_its_status_last() {
    let fixture = ReconcilerFixture::new();
    fixture.api.insert("shardingconfigs", root("ns", 1));
    fixture.api.insert("pods", meshed_pod(0));
    let outcome = fixture.reconcile().await;
    assert_eq!(
        outcome.writes,
        [
            "apply mutatingwebhookconfigurations ctrlmesh-sharded",
            "create leases ns/ctrlmesh-db-0-u0",
            "apply roles ns/ctrlmesh:agent:db",
            "apply roles ns/ctrlmesh:lock:ns:db",
            "apply rolebindings ns/ctrlmesh:agent:db",
            "apply rolebindings ns/ctrlmesh:lock:ns:db",
            "create shardingconfigs ns/db-1-normal",
            "patch shardingconfigs/status ns/root",
        ]
    );
    assert!(outcome.errors.is_empty(), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_settled_namespace_is_not_written_to_as_time_passes() {
    let fixture = ReconcilerFixture::sharded().await;
    for _ in 0..10 {
        wait_seconds(10).await;
        fixture.apply_orders();
        let outcome = fixture.reconcile().await;
        assert!(outcome.writes.is_empty() && outcome.errors.is_empty(), "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn orders_are_written_only_onto_the_version_that_was_read() {
    let fixture = ReconcilerFixture::sharded().await;
    let orders = fixture.annotation(LEASE, keys::ORDERS);
    fixture.set_shard_count(2);
    let stale = fixture.caches().await;
    fixture.report(LEASE, json!({"leader": true}));

    let outcome = fixture.reconcile_from(&stale, "ns").await;
    assert_eq!(outcome.messages()[0], format!("cannot write Lease {LEASE}: Conflict (409)"));
    assert!(outcome.errors.iter().all(is_conflict), "{outcome:?}");
    assert_eq!(fixture.annotation(LEASE, keys::ORDERS), orders);

    fixture.reconcile().await;
    assert!(fixture.annotation(LEASE, keys::ORDERS)["fence"]["keeping"].is_array());
    assert_eq!(fixture.annotation(LEASE, keys::REPORT)["leader"], true, "the agent's report must stay");
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_the_cache_has_yet_to_see_is_not_overwritten() {
    let fixture = ReconcilerFixture::new();
    fixture.api.insert("pods", meshed_pod(0));
    let stale = fixture.caches().await;
    fixture.settle().await;
    let lease = fixture.api.get("leases", LEASE);

    let outcome = fixture.reconcile_from(&stale, "ns").await;
    assert_eq!(outcome.messages(), [format!("cannot create Lease {LEASE}: Conflict (409)")]);
    assert_eq!(fixture.api.get("leases", LEASE), lease);
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_shard_has_changed_is_deleted_only_after_it_confirms_its_fence() {
    let fixture = ReconcilerFixture::sharded().await;
    fixture.set_shard_count(2);
    for _ in 0..3 {
        assert_eq!(fixture.reconcile().await.writes_to(&["pods"]), [""; 0]);
    }
    fixture.apply_orders();
    let outcome = fixture.reconcile().await;
    assert_eq!(outcome.writes_to(&["pods", "events"]), ["delete pods ns/db-0", "create events PodReplaced"]);
}

#[tokio::test(start_paused = true)]
async fn a_later_pod_of_the_same_name_is_not_deleted() {
    let fixture = fenced().await;
    let stale = fixture.caches().await;
    fixture.api.edit("pods", "ns/db-0", json!({"metadata": {"uid": "later"}}));
    let outcome = fixture.reconcile_from(&stale, "ns").await;
    assert_eq!(outcome.writes_to(&["pods", "events"]), ["delete pods ns/db-0"]);
    assert_eq!(fixture.api.names("pods"), ["ns/db-0"]);
}

#[tokio::test(start_paused = true)]
async fn neither_a_pod_that_has_gone_nor_a_refused_event_is_an_error() {
    let fixture = fenced().await;
    let stale = fixture.caches().await;
    fixture.api.remove("pods", "ns/db-0");
    fixture.api.fail("create events", 403);
    let outcome = fixture.reconcile_from(&stale, "ns").await;
    assert_eq!(outcome.writes_to(&["pods", "events"]), ["delete pods ns/db-0", "create events PodReplaced"]);
    assert!(outcome.errors.is_empty(), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn no_orders_are_given_while_unmeshed_pods_cannot_be_listed_but_other_steps_go_on() {
    let fixture = ReconcilerFixture::sharded().await;
    fixture.set_shard_count(2);
    fixture.api.fail("list pods ns/", 500);
    let outcome = fixture.reconcile().await;
    assert_eq!(outcome.messages()[0], "cannot list the pods of StatefulSet/db: InternalError (500)");
    assert_eq!(outcome.writes_to(&["leases"]), [""; 0]);
    assert!(fixture.api.names("shardingconfigs").contains(&"ns/db-2-normal".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn the_lease_of_a_deleted_pod_stays_until_its_writes_must_have_ended() {
    let fixture = ReconcilerFixture::sharded().await;
    fixture.api.remove("pods", "ns/db-0");
    wait_seconds(99).await;
    fixture.settle().await;
    assert_eq!(fixture.api.names("leases"), [LEASE]);
    wait_seconds(1).await;
    let outcome = fixture.reconcile().await;
    assert_eq!(outcome.writes_to(&["leases"]), [format!("delete leases {LEASE}")]);
    assert!(outcome.errors.is_empty(), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_was_renewed_after_it_was_read_is_not_deleted() {
    let fixture = ReconcilerFixture::sharded().await;
    fixture.api.remove("pods", "ns/db-0");
    wait_seconds(100).await;
    let stale = fixture.caches().await;
    fixture.report(LEASE, json!({}));
    let outcome = fixture.reconcile_from(&stale, "ns").await;
    assert!(outcome.writes.contains(&format!("delete leases {LEASE}")), "{outcome:?}");
    assert_eq!(fixture.api.names("leases"), [LEASE]);
}

#[tokio::test(start_paused = true)]
async fn a_child_is_removed_before_another_takes_its_objects() {
    let fixture = ReconcilerFixture::new();
    fixture.api.insert("shardingconfigs", root("ns", 2));
    fixture.settle().await;
    fixture.set_shard_count(1);
    assert_eq!(
        fixture.reconcile().await.writes_to(&["shardingconfigs"]),
        ["delete shardingconfigs ns/db-2-normal", "update shardingconfigs ns/db-1-normal"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_root_in_use_without_a_resource_selector_is_migrated_once_and_no_pod_is_replaced() {
    let fixture = ReconcilerFixture::sharded().await;
    let spec = fixture.api.get("shardingconfigs", "ns/root")["spec"].clone();
    fixture.api.edit("shardingconfigs", "ns/root", json!({"spec": {"root": {"resourceSelector": null}}}));
    let writes = fixture.settle().await;
    assert_eq!(
        writes_to(&writes, &["shardingconfigs", "events", "leases", "pods"]),
        ["patch shardingconfigs ns/root", "create events RootMigrated"]
    );
    assert_eq!(fixture.api.get("shardingconfigs", "ns/root")["spec"], spec);
}
