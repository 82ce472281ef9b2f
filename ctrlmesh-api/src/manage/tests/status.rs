use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;

use super::*;
use crate::report::{HeldResource, RuleState};
use crate::resource::BreakerState;

/// A pod of shard `a` has just tripped the one rule, which sleeps for a minute.
fn tripped() -> Namespace {
    let rule = json!({
        "name": "deletes", "bucket": {"burst": 1, "limit": 1, "interval": "1h"},
        "recoverPolicy": {"type": "SleepingWindow", "sleepingWindowSize": "1m"},
        "resourceRules": [{"verbs": ["delete"]}],
    });
    let mut namespace = Namespace::of(&[pod(1, 0)]);
    namespace.breakers.push(observed("careful", json!({"rateLimitings": [rule]})));
    let state = RuleState {
        cluster: String::new(),
        breaker: "careful".into(),
        rule: "deletes".into(),
        state: BreakerState::Opened,
        audit_state: None,
        opened_at: Some(MicroTime(namespace.now)),
        reset: None,
    };
    let held = HeldResource { uid: "careful".into(), generation: Some(1), ..HeldResource::default() };
    namespace.hear(&pod(1, 0), Some(Report { breakers: vec![state], resources: vec![held], ..holding("a") }));
    namespace
}

/// Stores the breaker's status, and returns how many breakers it has as open, and as newly so.
fn fold(namespace: &mut Namespace) -> (usize, usize) {
    let status = namespace.breaker_status(&namespace.breakers[0]);
    let counts = (status.open.len(), newly_opened(&namespace.breakers[0].resource, &status.open).count());
    namespace.breakers[0].resource.status = serde_json::from_value(json!(status)).unwrap();
    counts
}

#[test]
fn an_open_breaker_is_announced_once_and_lasts_without_its_pod_until_its_window_ends() {
    let mut namespace = tripped();
    assert_eq!([fold(&mut namespace), fold(&mut namespace)], [(1, 1), (1, 0)]);
    (namespace.pods, namespace.leases) = Default::default();
    namespace.now += Duration::from_secs(59);
    assert_eq!(fold(&mut namespace), (1, 0));
    namespace.now += Duration::from_secs(1);
    assert_eq!(fold(&mut namespace), (0, 0));
}

#[test]
fn a_report_from_before_a_reset_or_about_an_earlier_resource_opens_nothing() {
    let mut reset = tripped();
    fold(&mut reset);
    reset.breakers[0].resource.annotations_mut().insert(keys::RESET.into(), "1".into());
    assert_eq!(
        reset.breakers[0].resource.open_for(Some("a")).count(),
        0,
        "agents need not wait for the manager"
    );
    assert_eq!(fold(&mut reset), (0, 0));

    let mut recreated = tripped();
    recreated.breakers[0].resource.metadata.uid = Some("another".into());
    assert_eq!(fold(&mut recreated), (0, 0));
}

#[test]
fn what_a_shadow_trips_stays_in_its_pod() {
    let mut namespace = tripped();
    namespace.leases.values_mut().flat_map(|it| &mut it.report).for_each(|report| report.shadow = true);
    assert_eq!(fold(&mut namespace), (0, 0));
}

#[test]
fn time_alone_changes_no_status_until_an_agent_falls_silent() {
    let mut namespace = tripped();
    namespace.now += Duration::from_millis(1500);
    fold(&mut namespace);
    let stored = namespace.breakers[0].resource.status.clone().unwrap();
    namespace.now += Duration::from_secs(10);
    assert_eq!(namespace.breaker_status(&namespace.breakers[0]), stored);

    namespace.now += LEASE_DURATION;
    let status = namespace.breaker_status(&namespace.breakers[0]).delivery;
    assert_eq!(status.target_status[0].target.message.as_deref(), Some("its agent has stopped reporting"));
    assert_eq!(status.conditions[0], stored.delivery.conditions[0]);
}
