use ctrlmesh_policy::lock::LockResource;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use serde_json::{Value, json};

use super::*;
use crate::record::{DryRunResult, UsedLock, WriteEffects};

/// A shadow that gives each named ConfigMap this `data`. Those whose names begin with `new` do not exist yet.
fn shadow(shard: &str, writes: &[(&str, Value)]) -> ShadowOutcome {
    refused_shadow(shard, writes, None)
}

fn refused_shadow(shard: &str, writes: &[(&str, Value)], refusal: Option<&Refusal>) -> ShadowOutcome {
    let mut outcome = ShadowOutcome {
        pod: "pod".into(),
        shard: Some(shard.to_owned()).filter(|it| !it.is_empty()),
        ..Default::default()
    };
    for (name, data) in writes {
        let request = RequestInfo::of_line(&format!("PATCH /api/v1/namespaces/a/configmaps/{name}")).unwrap();
        let code = if name.starts_with("new") { 201 } else { 200 };
        let result = DryRunResult {
            request: &request,
            stored: Some(json!({})),
            code,
            reply: json!({"data": data}),
            refusal,
        };
        let WriteEffects::Known(writes) = result.effects("pod") else { panic!("unknown") };
        outcome.recording.writes.extend(writes);
        outcome.recording.written.entry("configmaps".into()).or_default();
    }
    outcome
}

fn pair(control: &[(&str, Value)], candidate: &[(&str, Value)]) -> ShadowOutcomes {
    ShadowOutcomes {
        control: vec![shadow("", control)],
        candidate: vec![shadow("", candidate)],
        second_control: vec![],
    }
}

fn paths(outcomes: &ShadowOutcomes) -> Vec<String> {
    let changes = outcomes.plan(&[]).changes;
    changes
        .iter()
        .flat_map(|change| change.fields.iter().map(|it| format!("{} {}", change.object.name, it.path)))
        .collect()
}

#[test]
fn what_the_control_does_too_is_left_out_field_by_field() {
    let control = [("one", json!({"same": 1})), ("two", json!({"same": 1})), ("old", json!({"only": 1}))];
    let outcomes = pair(&control, &[("one", json!({"same": 1})), ("two", json!({"same": 1, "more": 2}))]);
    assert_eq!(paths(&outcomes), ["two data.more"]);
    assert_eq!((outcomes.plan(&[]).left_out, outcomes.plan(&[]).verdict()), (1, PlanVerdict::Changes));
    assert!(!outcomes.needs_second_control());
    assert_eq!(pair(&control, &control).plan(&[]).verdict(), PlanVerdict::NoChanges);
}

#[test]
fn other_content_in_the_same_field_is_noise_only_if_the_control_differs_from_itself() {
    let mut outcomes = pair(
        &[("one", json!({"image": "v1", "nonce": "a"}))],
        &[("one", json!({"image": "v2", "nonce": "b"}))],
    );
    assert!(outcomes.needs_second_control());
    outcomes.second_control = vec![shadow("", &[("one", json!({"image": "v1", "nonce": "c"}))])];
    assert_eq!(paths(&outcomes), ["one data.image"]);
}

#[test]
fn a_time_is_noise_unless_it_is_another_time_altogether() {
    let times = |at: &str, expires: &str| [("one", json!({"at": at, "expires": expires}))];
    let mut outcomes = pair(
        &times("2026-01-01T10:00:00Z", "2026-01-02T10:00:00Z"),
        &times("2026-01-01T10:00:03Z", "2026-04-01T10:00:03Z"),
    );
    outcomes.second_control = vec![shadow("", &times("2026-01-01T10:01:00Z", "2026-01-02T10:01:00Z"))];
    assert_eq!(paths(&outcomes), ["one data.expires"]);
}

#[test]
fn random_names_are_matched_and_their_content_compared() {
    let mut outcomes = pair(&[("new-aaa", json!({"a": 1, "b": 1}))], &[("new-bbb", json!({"a": 2}))]);
    assert!(outcomes.needs_second_control());
    outcomes.second_control = vec![shadow("", &[("new-ccc", json!({"a": 1, "b": 1}))])];
    assert_eq!(paths(&outcomes), ["new-* data.a", "new-* data.b"]);

    outcomes.second_control = outcomes.control.clone();
    assert_eq!(paths(&outcomes), ["new-bbb data.a"]);
}

#[test]
fn shards_that_write_different_content_disagree() {
    let sum = |shard, total: u32| shadow(shard, &[("sum", json!({"total": total}))]);
    let outcomes = ShadowOutcomes {
        control: vec![sum("", 5)],
        candidate: vec![sum("one", 5), sum("two", 0)],
        second_control: vec![sum("", 5)],
    };
    let change = outcomes.plan(&[]).changes.remove(0);
    assert!(change.shards_disagree && change.shards == ["one", "two"]);
    assert_eq!(change.fields[0].after, [Some("5".to_owned()), Some("0".to_owned())]);
}

#[test]
fn a_refusal_counts_unless_the_owner_makes_the_same_write() {
    let (write, fence) = ([("one", json!({"a": 1}))], Refusal::OutsideShard("two".into()));
    let mut outcomes = pair(&write, &write);
    outcomes.candidate.push(refused_shadow("two", &write, Some(&fence)));
    assert_eq!(outcomes.plan(&[]).verdict(), PlanVerdict::NoChanges);
    outcomes.candidate.remove(0);
    assert_eq!(outcomes.plan(&[]).changes[0].refusals[0].shards, ["two"]);
}

#[test]
fn no_data_is_never_a_pass() {
    type Edit = fn(&mut ShadowOutcome);
    let edits: [(Edit, &str); 4] = [
        (|it| it.failure = Some("crashed".into()), "crashed"),
        (|it| it.recording.cut = 3, "was cut"),
        (|it| it.recording.unknown_writes = vec!["exec".into()], "cannot show"),
        (|it| it.recording.outside_calls = [("db:5432".to_owned(), true)].into(), "db:5432 were refused"),
    ];
    for (edit, words) in edits {
        for is_control in [false, true] {
            let mut outcomes = pair(&[], &[("one", json!({"a": 1}))]);
            edit(if is_control { &mut outcomes.control[0] } else { &mut outcomes.candidate[0] });
            let plan = outcomes.plan(&[]);
            assert!(
                plan.verdict() == PlanVerdict::CannotTell && plan.uncertainties[0].reason.contains(words),
                "{plan:?}"
            );
            assert_eq!(plan.changes.len(), 1);
        }
    }
    let mut outcomes = pair(&[], &[]);
    outcomes.candidate[0].recording.progress.denied_reads.insert("may not get secrets".into());
    assert_eq!(outcomes.plan(&[]).verdict(), PlanVerdict::CannotTell);
    outcomes.control[0].recording.progress.denied_reads.insert("may not get secrets".into());
    assert_eq!(outcomes.plan(&[]).verdict(), PlanVerdict::NoChanges);
}

#[test]
fn shards_that_would_share_a_lock_are_no_pass() {
    let mut outcomes = ShadowOutcomes { candidate: vec![shadow("one", &[])], ..Default::default() };
    let lock = UsedLock {
        resource: LockResource::Leases,
        namespace: "a".into(),
        name: "leader".into(),
        is_held: true,
    };
    outcomes.candidate[0].recording.progress.locks = vec![lock];
    let reasons = |lock: &str| {
        let spec = || serde_json::from_value(json!({"controller": {"leaderElectionName": lock}})).unwrap();
        outcomes.plan(&["one", "two"].map(|name| ShardingConfig::new(name, spec()))).uncertainties
    };
    assert_eq!(reasons("leader"), []);
    assert!(reasons("laeder")[0].reason.contains(r#"add {name: "leader", resource: "leases"}"#));
}

#[test]
fn a_changed_operator_that_does_not_lead_or_work_as_todays_does_is_no_pass() {
    let idle = pair(&[("one", json!({"a": 1}))], &[]).plan(&[]);
    assert_eq!(idle.uncertainties[0].reason, "unlike today's, the changed operator writes nothing at all");
    assert_eq!(idle.notes, ["Only today's operator would write to these: configmaps a/one."]);

    let mut outcomes = pair(&[], &[]);
    let lock =
        UsedLock { resource: LockResource::Leases, namespace: "a".into(), name: "b".into(), is_held: true };
    outcomes.control[0].recording.progress.locks = vec![lock];
    assert!(outcomes.plan(&[]).uncertainties[0].reason.ends_with("takes no leader lock"));
}

#[test]
fn a_write_that_the_second_control_no_longer_needs_is_not_random() {
    let mut outcomes =
        pair(&[("one", json!({"replicas": 3, "nonce": 1}))], &[("one", json!({"replicas": 0, "nonce": 2}))]);
    outcomes.second_control = vec![shadow("", &[("one", json!({"nonce": 3}))])];
    assert_eq!(paths(&outcomes), ["one data.replicas"]);
    assert!(outcomes.plan(&[]).notes[0].ends_with("not compared: data.nonce of configmaps."));
}
