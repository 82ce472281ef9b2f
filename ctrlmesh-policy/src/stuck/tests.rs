use std::time::Duration;

use ctrlmesh_api::resource::keys;
use serde_json::{Value, json};

use super::*;
use crate::shard::WriteDenial;
use crate::testing::request;

const FOREIGN: &str = "PUT /api/v1/namespaces/theirs/secrets/release";
const TARGETS: &str = "PUT /api/v1/namespaces/own/configmaps/targets";

fn shard(shared: Value) -> Shard {
    let selector = json!({"matchLabels": {keys::NAMESPACE: "mine"}});
    let spec = json!({"limits": [{"selector": selector}], "shared": shared});
    Shard::new("s", &serde_json::from_value(spec).unwrap(), "own")
}

fn reasons(detector: &StuckWorkTracker, now: Instant) -> Vec<StuckReason> {
    detector.stuck(&shard(json!([])), now).into_iter().map(|it| it.reason).collect()
}

/// Whether the write is stuck `later` seconds after refusals at these times, of these versions of its object.
fn is_stuck_after(refusals: &[(u64, &str)], later: u64) -> bool {
    let (mut detector, start, mut last) = (StuckWorkTracker::default(), Instant::now(), 0);
    for &(seconds, version) in refusals {
        let now = start + Duration::from_secs(seconds);
        detector.refusals.record(&request(FOREIGN), WriteDenial::Hidden, Some(version.to_owned()), now);
        last = seconds;
    }
    reasons(&detector, start + Duration::from_secs(last + later)) == [StuckReason::WriteRefused]
}

#[test]
fn a_write_is_stuck_while_it_is_retried_past_a_minute() {
    let backoff = [(0, "1"), (10, "2"), (20, "3"), (41, "4"), (82, "5")];
    assert!(!is_stuck_after(&backoff[..4], 30));
    assert!(is_stuck_after(&backoff, 82), "the next retry is only now due");
    assert!(!is_stuck_after(&backoff, 200), "it has given up");
    assert!(is_stuck_after(&[&backoff[..], &[(164, "6"), (328, "7")]].concat(), 0), "its object is busy");
    assert!(is_stuck_after(&[(0, "1"), (600, "1")], 0), "each resync tries it again");
    assert!(!is_stuck_after(&[(0, "1"), (600, "7")], 0), "it came before the owner, twice");
}

#[test]
fn to_lose_the_race_to_create_an_object_twice_is_not_to_be_stuck() {
    let (mut detector, start) = (StuckWorkTracker::default(), Instant::now());
    let later = start + Duration::from_secs(3000);
    for now in [start, later] {
        detector.refusals.record(
            &request("POST /api/v1/namespaces/theirs/pods"),
            WriteDenial::NotOwner,
            None,
            now,
        );
    }
    assert_eq!(reasons(&detector, later), []);
}

#[test]
fn a_stuck_write_names_the_entry_that_ends_it() {
    let (mut detector, start) = (StuckWorkTracker::default(), Instant::now());
    let later = start + Duration::from_secs(60);
    for now in [start, later] {
        detector.refusals.record(&request(FOREIGN), WriteDenial::Hidden, None, now);
    }
    let stuck = detector.stuck(&shard(json!([])), later).remove(0);
    let entry = stuck.advice.split(['{', '}']).nth(1).unwrap();
    let entry: Value = serde_saphyr::from_str(&format!("{{{entry}}}")).unwrap();
    assert_eq!(entry, json!({"apiGroups": [""], "resources": ["secrets"], "namespaces": ["theirs"]}));
    assert_eq!(detector.stuck(&shard(json!([entry])), later), []);
}

#[test]
fn only_a_client_with_no_backoff_is_slowed() {
    let total_delay = |wait: fn(u32) -> Duration| {
        let (mut refusals, mut now, mut total) = (RefusedWrites::default(), Instant::now(), Duration::ZERO);
        for attempt in 0..16 {
            let delay = refusals.record(&request(FOREIGN), WriteDenial::Hidden, None, now);
            (now, total) = (now + delay + wait(attempt), total + delay);
        }
        total
    };
    assert_eq!(total_delay(|attempt| Duration::from_millis(5 << attempt)), Duration::ZERO);
    assert_eq!(total_delay(|_| Duration::ZERO), Duration::from_secs(6));
}

#[test]
fn a_sweep_of_many_objects_is_reported_in_few_lines_beside_other_resources() {
    let (mut detector, start) = (StuckWorkTracker::default(), Instant::now());
    let later = start + Duration::from_secs(60);
    for now in [start, later] {
        let sweep = (0..2000).map(|number| format!("DELETE /api/v1/nodes/n{number}"));
        for line in sweep.chain([FOREIGN.to_owned()]) {
            detector.refusals.record(&request(&line), WriteDenial::Undeletable, None, now);
        }
    }
    let resources: Vec<_> =
        detector.stuck(&shard(json!([])), later).into_iter().map(|it| it.resource).collect();
    assert_eq!(resources, ["nodes", "secrets", "nodes", "nodes"]);
}

/// Whether a pod reports overwrites after `own` and `other` have taken turns at editing an object's `data`.
fn contested(own: fn(&mut Value, u32), other: fn(&mut Value, u32)) -> bool {
    let (mut detector, mut now, mut data) =
        (StuckWorkTracker::default(), Instant::now(), json!({"hosts": []}));
    let write = request(TARGETS);
    for round in 0..20 {
        let body = |data: &Value| json!({"metadata": {"resourceVersion": round}, "data": data}).to_string();
        let stored = body(&data);
        own(&mut data, round);
        let preview = WritePreview::new(stored.as_bytes(), body(&data).as_bytes());
        let preview = preview.filter(|_| detector.overwrites.wants_preview(&write, now));
        detector.overwrites.record(&write, preview.as_ref(), now);
        other(&mut data, round);
        now += Duration::from_secs(1);
    }
    let is_reported = reasons(&detector, now) == [StuckReason::Overwritten];
    assert_eq!(reasons(&detector, now + Duration::from_secs(600)), [], "it has ended");
    is_reported
}

#[test]
fn an_object_is_contested_only_if_one_shard_undoes_the_other() {
    assert!(contested(|it, _| it["hosts"] = json!(["a"]), |it, _| it["hosts"] = json!(["b"])));
    assert!(contested(|it, round| it["sum"] = json!(round), |it, round| it["sum"] = json!(round + 100)));
    assert!(contested(|it, _| it["a"] = json!(1), |it, _| *it = json!({})));

    assert!(!contested(|it, _| it["hosts"] = json!(["a"]), |it, _| it["hosts"] = json!(["a"])));
    assert!(!contested(|it, round| it["a"] = json!(round), |it, round| it["b"] = json!(round)));
    assert!(!contested(
        |it, round| it["hosts"].as_array_mut().unwrap().push(json!(round)),
        |it, round| it["hosts"].as_array_mut().unwrap().push(json!(round + 100)),
    ));
}

#[test]
fn a_preview_is_of_one_version_and_ignores_bookkeeping() {
    let body = |version: &str, time: u32| {
        json!({"metadata": {"resourceVersion": version, "managedFields": [{"time": time}]}})
            .to_string()
            .into_bytes()
    };
    assert!(WritePreview::new(&body("1", 1), &body("1", 2)).unwrap().changes_nothing());
    assert!(WritePreview::new(&body("1", 1), &body("2", 1)).is_none());
    assert!(WritePreview::new(br#"{"kind": "Status", "metadata": {}}"#, &body("1", 1)).is_none());
}

#[test]
fn a_read_is_reported_only_if_its_resource_is_watched() {
    let (mut detector, now) = (StuckWorkTracker::default(), Instant::now());
    for path in
        ["v1/namespaces/theirs/secrets/password", "v1/namespaces/own/pods/db-0", "v1/namespaces/theirs"]
    {
        detector.reads.got(&request(&format!("GET /api/{path}")), "own", "db-0");
    }
    for resource in ["pods", "namespaces"] {
        detector.reads.watches(&request(&format!("GET /api/v1/{resource}?watch=1")));
    }
    assert_eq!(reasons(&detector, now), []);
    detector.reads.watches(&request("GET /api/v1/secrets?watch=1"));
    assert_eq!(reasons(&detector, now), [StuckReason::ReadNotWatched]);
    assert_eq!(detector.stuck(&shard(json!([{"namespaces": ["theirs"]}])), now), []);
}
