//! Tests of a CircuitBreaker's status: open breakers and bucket levels.

use std::time::Duration;

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{BreakerState, BucketLevel};
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_policy::breaker::RuleReport;
use ctrlmesh_policy::observed::AppliedResource;
use ctrlmesh_wire::cluster::ClusterId;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;

use super::*;
use crate::status::newly_opened;

/// A pod of shard `a` has just tripped the one rule, which sleeps for a minute.
fn tripped() -> NamespaceSnapshot {
    let rule = json!({
        "name": "deletes", "bucket": {"burst": 1, "limit": 1, "interval": "1h"},
        "recoverPolicy": {"type": "SleepingWindow", "sleepingWindowSize": "1m"},
        "resourceRules": [{"verbs": ["delete"]}],
    });
    let mut namespace = NamespaceSnapshot::of(&[pod(1, 0)]);
    namespace.breakers.push(observed("careful", json!({"rateLimitings": [rule]})));
    let state = RuleReport {
        cluster: ClusterId::Home,
        breaker: "careful".into(),
        rule: "deletes".into(),
        state: BreakerState::Opened,
        audit_state: None,
        opened_at: Some(MicroTime(namespace.now)),
        reset: None,
    };
    let held = AppliedResource { uid: "careful".into(), generation: Some(1), ..AppliedResource::default() };
    namespace.receive_report(
        &pod(1, 0),
        Some(AgentReport { breakers: vec![state], resources: vec![held], ..version("a") }),
    );
    namespace
}

/// Stores the breaker's status, and returns how many breakers it has as open, and as newly so.
fn store_status(namespace: &mut NamespaceSnapshot) -> (usize, usize) {
    let status = namespace.breaker_status(&namespace.breakers[0]);
    let counts = (status.open.len(), newly_opened(&namespace.breakers[0].resource, &status.open).count());
    namespace.breakers[0].resource.status = serde_json::from_value(json!(status)).unwrap();
    counts
}

#[test]
fn an_open_breaker_is_announced_once_and_lasts_without_its_pod_until_its_window_ends() {
    let mut namespace = tripped();
    assert_eq!([store_status(&mut namespace), store_status(&mut namespace)], [(1, 1), (1, 0)]);
    (namespace.pods, namespace.leases) = Default::default();
    namespace.now += Duration::from_secs(59);
    assert_eq!(store_status(&mut namespace), (1, 0));
    namespace.now += Duration::from_secs(1);
    assert_eq!(store_status(&mut namespace), (0, 0));
}

#[test]
fn a_report_from_before_a_reset_or_about_an_earlier_resource_opens_nothing() {
    let mut reset = tripped();
    store_status(&mut reset);
    reset.breakers[0].resource.annotations_mut().insert(keys::RESET.into(), "1".into());
    assert_eq!(
        reset.breakers[0].resource.open_for(Some("a")).count(),
        0,
        "agents need not wait for the manager"
    );
    assert_eq!(store_status(&mut reset), (0, 0));

    let mut recreated = tripped();
    recreated.breakers[0].resource.metadata.uid = Some("another".into());
    assert_eq!(store_status(&mut recreated), (0, 0));
}

#[test]
fn what_a_shadow_trips_stays_in_its_pod() {
    let mut namespace = tripped();
    namespace.leases.values_mut().flat_map(|it| &mut it.report).for_each(|report| report.shadow = true);
    assert_eq!(store_status(&mut namespace), (0, 0));
}

#[test]
fn time_alone_changes_no_status_until_an_agent_falls_silent() {
    let mut namespace = tripped();
    namespace.now += Duration::from_millis(1500);
    store_status(&mut namespace);
    let stored = namespace.breakers[0].resource.status.clone().unwrap();
    namespace.now += Duration::from_secs(10);
    assert_eq!(namespace.breaker_status(&namespace.breakers[0]), stored);

    namespace.now += LEASE_DURATION;
    let status = namespace.breaker_status(&namespace.breakers[0]).delivery;
    assert_eq!(status.target_status[0].target.message.as_deref(), Some("its agent has stopped reporting"));
    assert_eq!(status.conditions[0], stored.delivery.conditions[0]);
}

/// Has `pod` report that its bucket holds `tokens` of 10.
fn spend(namespace: &mut NamespaceSnapshot, pod: &MeshedPod, shard: Option<&str>, tokens: u32) {
    let (rule, at) = ("deletes".to_owned(), MicroTime(namespace.now));
    let level = BucketLevel { rule, cluster: ClusterId::Home, tokens, burst: 10, at, reset: None };
    let report = AgentReport {
        shard: shard.map(str::to_owned),
        resources: vec![AppliedResource { uid: "careful".into(), ..AppliedResource::default() }],
        buckets: [("careful".to_owned(), vec![level])].into(),
        ..AgentReport::default()
    };
    namespace.receive_report(pod, Some(report));
}

/// A namespace whose one bucket of 10 gains a token a minute.
fn with_bucket() -> NamespaceSnapshot {
    let rule = json!({"name": "deletes", "bucket": {"burst": 10, "limit": 1, "interval": "1m"}, "resourceRules": [{}]});
    NamespaceSnapshot {
        breakers: vec![observed("careful", json!({"rateLimitings": [rule]}))],
        ..NamespaceSnapshot::of(&[])
    }
}

/// Stores the breaker's status, and returns the tokens of each level in it.
fn kept_tokens(namespace: &mut NamespaceSnapshot) -> Vec<u32> {
    store_status(namespace);
    namespace.breakers[0]
        .resource
        .status
        .iter()
        .flat_map(|it| &it.buckets)
        .map(|it| it.level.tokens)
        .collect()
}

#[test]
fn the_lowest_level_of_each_shard_outlasts_its_pod_until_the_bucket_is_full() {
    let mut namespace = with_bucket();
    for (serial, shard, tokens) in [(0, None, 8), (1, Some("a"), 6), (2, Some("a"), 3), (3, Some("b"), 9)] {
        spend(&mut namespace, &pod(1, serial), shard, tokens);
    }
    assert_eq!(kept_tokens(&mut namespace), [8, 3, 9]);

    spend(&mut namespace, &pod(1, 2), Some("a"), 4);
    assert_eq!(kept_tokens(&mut namespace), [8, 4, 9], "its own pod can raise a level");
    namespace.now += Duration::from_secs(60);
    spend(&mut namespace, &pod(1, 2), Some("a"), 5);
    assert_eq!(kept_tokens(&mut namespace), [8, 4], "a bucket that only fills is not written again");

    namespace.leases.clear();
    namespace.now += Duration::from_secs(299);
    assert_eq!(kept_tokens(&mut namespace), [4]);
    namespace.breakers[0].resource.annotations_mut().insert(keys::RESET.into(), "1".into());
    assert_eq!(kept_tokens(&mut namespace), [0; 0]);
}

#[test]
fn a_status_keeps_a_bounded_number_of_levels() {
    let mut namespace = with_bucket();
    (0..600)
        .for_each(|n| spend(&mut namespace, &pod(1, n), Some(&format!("s{n}")), if n < 88 { 9 } else { 1 }));
    assert_eq!(kept_tokens(&mut namespace), [1; 512]);
}
