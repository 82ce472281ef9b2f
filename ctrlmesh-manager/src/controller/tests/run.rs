//! The whole loop: the watches, the queue, retries and the resync.

use std::sync::Arc;

use futures_util::FutureExt;

use super::sharded_webhooks::webhooks;
use super::*;
use crate::labeller::LabellerOptions;
use crate::metrics::ManagerMetrics;

/// Runs a newly elected controller for as long as `test` takes.
async fn while_leading(api: &FakeApiserver, test: impl Future<Output = ()>) {
    while_counting(api, Arc::default(), test).await;
}

async fn while_counting(api: &FakeApiserver, metrics: Arc<ManagerMetrics>, test: impl Future<Output = ()>) {
    let labelling = LabellerOptions { label_resources: Vec::new(), label_rate: 50 };
    let run =
        crate::controller::run(api.client(), PrometheusClient::new(None).unwrap(), &labelling, true, metrics);
    tokio::select! {
        never = run => match never {},
        () = test => {}
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_pod_gets_its_lease_without_waiting_for_the_resync() {
    let api = FakeApiserver::with_chart();
    while_leading(&api, async {
        wait_seconds(1).await;
        api.insert("pods", meshed_pod(0));
        api.insert("pods", unmeshed_pod(1));
        wait_seconds(1).await;
        assert_eq!(api.names("leases"), [LEASE]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_writes_nothing_to_a_settled_namespace_even_while_one_list_fails() {
    for resource in ["pods", "leases", "shardingconfigs", "roles", "rolebindings"] {
        let fixture = ReconcilerFixture::sharded().await;
        fixture.api.fail(&format!("list {resource}"), 500);
        while_leading(&fixture.api, async {
            wait_seconds(3).await;
            fixture.api.recover();
            wait_seconds(30).await;
        })
        .await;
        let requests = fixture.api.take_requests();
        assert!(
            requests.iter().any(|it| it.summary() == "get statefulsets ns/db"),
            "it must have reconciled"
        );
        assert!(!requests.iter().any(|it| it.is_write()), "{resource}: {requests:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_retried_sooner_than_another_failure() {
    for (code, delay) in [(409, Duration::from_millis(200)), (500, Duration::from_secs(2))] {
        let fixture = ReconcilerFixture::sharded().await;
        fixture.api.remove("roles", "ns/ctrlmesh:agent:db");
        fixture.api.fail("apply roles", code);
        while_leading(&fixture.api, wait_seconds(5)).await;
        let tries: Vec<_> = fixture.api.take_requests().into_iter().filter(|it| it.is_write()).collect();
        assert_eq!(tries[2].at - tries[1].at, delay, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_hangs_holds_up_only_its_own_namespace_and_only_until_the_timeout() {
    let api = FakeApiserver::with_chart();
    api.hang("create leases ns/");
    api.insert("pods", meshed_pod(0));
    while_leading(&api, async {
        wait_seconds(1).await;
        api.recover();
        api.insert("shardingconfigs", root("other", 1));
        wait_seconds(28).await;
        assert_eq!(api.names("shardingconfigs"), ["other/db-1-normal", "other/root"]);
        assert_eq!(api.names("leases"), [""; 0]);
        wait_seconds(4).await;
        assert_eq!(api.names("leases"), [LEASE]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_resync_deletes_a_lease_that_has_expired() {
    let fixture = ReconcilerFixture::sharded().await;
    fixture.api.remove("pods", "ns/db-0");
    while_leading(&fixture.api, wait_seconds(111)).await;
    assert_eq!(fixture.api.names("leases"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_webhook_of_a_namespace_that_was_emptied_without_a_leader_is_removed() {
    let api = ReconcilerFixture::sharded().await.api;
    for resource in ["pods", "leases", "shardingconfigs", "roles", "rolebindings", "statefulsets"] {
        api.names(resource).iter().for_each(|name| api.remove(resource, name));
    }
    assert_eq!(webhooks(&api).len(), 1);
    while_leading(&api, wait_seconds(11)).await;
    assert_eq!(webhooks(&api).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_queues_its_namespace_only_if_the_report_has_changed() {
    let fixture = ReconcilerFixture::sharded().await;
    let (caches, client, queue) = (ClusterCaches::default(), fixture.api.client(), NamespaceQueue::default());
    let is_queued = async || {
        wait_seconds(1).await;
        queue.take().now_or_never().inspect(|namespace| queue.finish(namespace, Duration::ZERO)).is_some()
    };
    let test = async {
        assert!(is_queued().await, "by the first list");
        let tally = json!({"millis": 1000, "requests": 7, "errors": 0, "writes": 0, "deletes": 0});
        fixture.report(LEASE, json!({"tally": tally}));
        assert!(!is_queued().await);
        fixture.report(LEASE, json!({"leader": true}));
        assert!(is_queued().await);
        fixture.api.remove("leases", LEASE);
        assert!(is_queued().await);
    };
    tokio::select! {
        never = caches.watch(&client, &queue) => match never {},
        () = test => {}
    }
}

#[tokio::test(start_paused = true)]
async fn the_metrics_count_failures_and_a_queue_that_hangs_and_clear_with_the_lead() {
    let (api, metrics) = (FakeApiserver::with_chart(), Arc::new(ManagerMetrics::default()));
    api.hang("create leases ns/");
    api.insert("pods", meshed_pod(0));
    let reconciles = |result: &str| metrics.value(&format!("reconciles_total{{result=\"{result}\"}}"));
    while_counting(&api, metrics.clone(), async {
        wait_seconds(1).await;
        api.recover();
        api.insert("pods", meshed_pod(1));
        wait_seconds(1).await;
        assert_eq!(["leader", "queue_depth"].map(|it| metrics.value(it)), [Some(1.0); 2]);
        assert_eq!(["success", "error"].map(reconciles), [Some(0.0); 2]);
        wait_seconds(33).await;
        assert!(reconciles("error") == Some(1.0) && reconciles("success") >= Some(1.0));
        assert_eq!(metrics.value("reconcile_duration_seconds_sum").map(f64::round), Some(30.0));
        assert_eq!(metrics.value("queue_depth"), Some(0.0));
        assert_eq!(
            metrics.value("queue_wait_seconds_count"),
            metrics.value("reconcile_duration_seconds_count")
        );
    })
    .await;
    assert_eq!(metrics.value("leader"), Some(0.0));
}

#[tokio::test(start_paused = true)]
async fn a_handover_is_timed_until_its_last_pod_has_done_its_part() {
    let (fixture, metrics) = (ReconcilerFixture::sharded().await, Arc::new(ManagerMetrics::default()));
    let start = || {
        metrics.value(r#"handover_start_timestamp_seconds{operator_namespace="ns",sharding_config="root"}"#)
    };
    while_counting(&fixture.api, metrics.clone(), async {
        wait_seconds(1).await;
        assert_eq!(start(), None);
        let began = clock::now().as_second() as f64;
        fixture.set_shard_count(2);
        wait_seconds(15).await;
        assert_eq!((start(), metrics.value("handover_duration_seconds_count")), (Some(began), Some(0.0)));

        fixture.apply_orders();
        wait_seconds(1).await;
        fixture.report(LEASE, json!({"stopped": true, "handover": {"finished": true, "drained": true}}));
        wait_seconds(2).await;
        assert_eq!((start(), metrics.value("handover_duration_seconds_count")), (None, Some(1.0)));
        assert!((15.0..18.0).contains(&metrics.value("handover_duration_seconds_sum").unwrap()));
    })
    .await;
}
