//! The status of resources, and the Events that go with it.

use super::*;

/// Returns a namespace in which `db-0` has just reported that its breaker is open.
async fn tripped() -> ReconcilerFixture {
    let fixture = ReconcilerFixture::sharded().await;
    let rule = json!({
        "name": "deletes", "bucket": {"burst": 1, "limit": 1, "interval": "1h"},
        "recoverPolicy": {"type": "Manual"}, "resourceRules": [{"verbs": ["delete"]}],
    });
    let metadata = json!({"namespace": "ns", "name": "careful", "uid": "careful"});
    fixture.api.insert("circuitbreakers", json!({"metadata": metadata, "spec": {"rateLimitings": [rule]}}));
    let open = json!({"breaker": "careful", "rule": "deletes", "state": "Opened", "openedAt": MicroTime(clock::now())});
    fixture.report(LEASE, json!({"breakers": [open], "resources": [{"uid": "careful", "generation": 1}]}));
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_opens_gets_one_event_even_if_the_cache_is_behind() {
    let fixture = tripped().await;
    let (stale, of_interest) = (fixture.caches().await, ["circuitbreakers/status", "events"]);
    assert_eq!(
        fixture.reconcile_from(&stale, "ns").await.writes_to(&of_interest),
        ["patch circuitbreakers/status ns/careful", "create events BreakerOpened"]
    );
    assert_eq!(
        fixture.reconcile_from(&stale, "ns").await.writes_to(&of_interest),
        ["patch circuitbreakers/status ns/careful"]
    );
    assert_eq!(fixture.reconcile().await.writes_to(&of_interest), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_stays_until_its_open_breaker_is_in_the_status() {
    let fixture = tripped().await;
    fixture.api.remove("pods", "ns/db-0");
    wait_seconds(200).await;
    fixture.api.fail("patch circuitbreakers/status", 500);
    fixture.reconcile().await;
    assert_eq!(fixture.api.names("leases"), [LEASE]);

    fixture.api.recover();
    fixture.settle().await;
    assert_eq!(fixture.api.names("leases"), [""; 0]);
    assert_eq!(fixture.api.get("circuitbreakers", "ns/careful")["status"]["open"][0]["podName"], "db-0");
}

#[tokio::test(start_paused = true)]
async fn resources_that_do_not_parse_get_a_status_once_and_hold_up_nothing() {
    let fixture = ReconcilerFixture::new();
    let resources = ["circuitbreakers", "faultinjections", "shardingconfigs"];
    for resource in resources {
        let metadata = json!({"namespace": "ns", "name": "broken"});
        fixture.api.insert(resource, json!({"metadata": metadata, "spec": {"selector": 7}}));
    }
    fixture.api.insert("shardingconfigs", root("ns", 1));
    let writes = fixture.settle().await;
    for resource in resources {
        let write = format!("patch {resource}/status ns/broken");
        assert_eq!(writes.iter().filter(|it| **it == write).count(), 1, "{writes:?}");
        assert_eq!(fixture.api.get(resource, "ns/broken")["spec"], json!({"selector": 7}));
    }
    assert!(writes.contains(&"create shardingconfigs ns/db-1-normal".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_root_gets_no_status_from_a_workload_that_could_not_be_read() {
    let fixture = ReconcilerFixture::new();
    fixture.api.insert("shardingconfigs", root("ns", 1));
    fixture.api.fail("get statefulsets", 500);
    let outcome = fixture.reconcile().await;
    assert_eq!(outcome.writes_to(&["shardingconfigs/status"]), [""; 0]);
    assert!(outcome.messages().contains(&"cannot read StatefulSet db: InternalError (500)".to_owned()));

    fixture.api.recover();
    fixture.api.remove("statefulsets", "ns/db");
    let outcome = fixture.reconcile().await;
    assert!(outcome.writes.contains(&"patch shardingconfigs/status ns/root".to_owned()), "{outcome:?}");
    assert!(outcome.errors.is_empty(), "a workload that does not exist is no error: {outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_long_event_note_is_cut_between_characters() {
    let api = FakeApiserver::default();
    let pod: k8s_openapi::api::core::v1::Pod = serde_json::from_value(meshed_pod(0)).unwrap();
    let warning = kube::runtime::events::EventType::Warning;
    crate::apiserver::record_event(&api.client(), &pod, warning, "Long", "€".repeat(400)).await;
    assert_eq!(api.take_requests()[0].body["note"], "€".repeat(341));
}
