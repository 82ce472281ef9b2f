use std::time::Instant;

use ctrlmesh_plan::record::{RefusedBy, ShadowRecording, WriteKind};
use serde_json::{Value, json};

use crate::testing::policies::{limit, shard};
use crate::testing::{TestPod, list, object};

const WEB: &str = "/api/v1/namespaces/east/configmaps/web";

fn recording(pod: &TestPod) -> ShadowRecording {
    serde_json::from_value(json!(pod.pod.plan.as_ref().unwrap().lock().recording(Instant::now()))).unwrap()
}

fn with_data(id: &str, value: &str) -> Value {
    let mut object = object(id);
    object["data"] = json!({"key": value});
    object
}

#[tokio::test]
async fn a_write_is_one_dry_run_and_one_get() {
    let pod = TestPod::planning("").await;
    pod.apiserver.on(&format!("GET {WEB}"), 200, with_data("east/web", "old"));
    pod.apiserver.on(&format!("PUT {WEB}"), 200, with_data("east/web", "new"));
    assert_eq!(
        pod.send_json(&format!("PUT {WEB}"), &with_data("east/web", "new")).await.body["data"]["key"],
        "new"
    );

    let field = recording(&pod).writes.remove(0).fields.remove(0);
    assert_eq!(
        (field.path, field.before, field.after.unwrap().shown),
        ("data.key".into(), Some("old".into()), "new".into())
    );
    assert_eq!((pod.apiserver.lines().len(), pod.apiserver.writes()), (2, vec![]));
}

#[tokio::test]
async fn an_operator_that_may_only_list_is_compared_with_the_listed_object() {
    let pod = TestPod::planning("").await;
    pod.apiserver.on(&format!("GET {WEB}"), 403, json!({}));
    pod.apiserver.on(
        "GET /api/v1/namespaces/east/configmaps",
        200,
        json!({"items": [with_data("east/web", "same")]}),
    );
    pod.apiserver.on(&format!("PATCH {WEB}"), 200, with_data("east/web", "same"));
    pod.send_json(&format!("PATCH {WEB}"), &json!({})).await;
    let recording = recording(&pod);
    assert!(recording.writes.is_empty() && recording.unknown_writes.is_empty(), "{recording:?}");
}

#[tokio::test]
async fn what_the_fence_refuses_is_recorded_with_its_effect() {
    let (pod, delete) = (TestPod::planning(&shard("east")).await, "DELETE /api/v1/namespaces/west/pods/web");
    pod.apiserver.on("GET /api/v1/namespaces/west/pods/web", 200, object("west/web"));
    pod.apiserver.on(delete, 200, object("west/web"));
    assert_eq!(pod.send(delete).await.code, 403);
    let write = recording(&pod).writes.remove(0);
    assert_eq!((write.kind, write.refusal.unwrap().by), (WriteKind::Delete, RefusedBy::Fence));
    assert_eq!(pod.apiserver.writes(), [""; 0]);
}

#[tokio::test]
async fn repeats_do_not_open_a_breaker_but_other_objects_do() {
    let pod = TestPod::planning(&limit(1, "delete", "configmaps")).await;
    for (name, code) in [("a", 200), ("a", 200), ("a", 200), ("b", 429)] {
        for method in ["GET", "DELETE"] {
            pod.apiserver.on(&format!("{method} {WEB}-{name}"), 200, object(&format!("east/web-{name}")));
        }
        assert_eq!(pod.send(&format!("DELETE {WEB}-{name}")).await.code, code);
    }
    let refusals: Vec<_> = recording(&pod).writes.into_iter().map(|it| it.refusal.map(|it| it.by)).collect();
    assert_eq!(refusals, [None, Some(RefusedBy::Breaker)]);
}

#[tokio::test]
async fn no_lease_reaches_the_apiserver_whether_or_not_the_policy_names_it() {
    let (pod, leases) =
        (TestPod::planning(&shard("east")).await, "/apis/coordination.k8s.io/v1/namespaces/system/leases");
    for name in ["leader", "other"] {
        assert_eq!(pod.send(&format!("GET {leases}/{name}")).await.code, 404);
        assert_eq!(pod.send_json(&format!("POST {leases}"), &object(name)).await.code, 201);
        assert_eq!(pod.send(&format!("GET {leases}/{name}")).await.body["metadata"]["name"], name);
    }
    assert_eq!(pod.apiserver.lines(), [""; 0]);
    assert_eq!(recording(&pod).progress.locks.iter().filter(|it| it.is_held).count(), 2);
}

#[tokio::test]
async fn the_real_operators_config_map_lock_is_hidden() {
    let (pod, mut lock) = (TestPod::planning("").await, object("east/web"));
    lock["metadata"]["annotations"] = json!({"control-plane.alpha.kubernetes.io/leader": "real"});
    pod.apiserver.on(&format!("GET {WEB}"), 200, lock.clone());
    assert_eq!(pod.send(&format!("GET {WEB}")).await.code, 404);
    assert_eq!(pod.send_json("POST /api/v1/namespaces/east/configmaps", &lock).await.code, 201);
    assert_eq!(pod.apiserver.lines(), [format!("GET {WEB}")]);
}

#[tokio::test]
async fn events_are_not_recorded_and_what_has_no_dry_run_is_unknown() {
    let pod = TestPod::planning("").await;
    pod.apiserver.on("POST /api/v1/namespaces/east/events", 201, object("east/event"));
    pod.send_json("POST /api/v1/namespaces/east/events", &object("east/event")).await;
    assert_eq!(pod.send("POST /api/v1/namespaces/east/pods/web/exec").await.code, 429);
    let recording = recording(&pod);
    assert!(recording.writes.is_empty() && recording.unknown_writes[0].contains("exec"), "{recording:?}");
    assert_eq!(pod.apiserver.writes(), [""; 0]);
}

#[tokio::test]
async fn lists_are_measured_and_reads_outside_the_shard_noted() {
    let pod = TestPod::planning(&shard("east")).await;
    pod.apiserver.on("GET /api/v1/pods", 200, list(&["east/web"], ""));
    pod.apiserver.on("GET /api/v1/namespaces/west/pods/web", 200, object("west/web"));
    pod.send("GET /api/v1/pods").await;
    let bytes = recording(&pod).listed["pods"].bytes;
    pod.send("GET /api/v1/pods").await;
    pod.send("GET /api/v1/namespaces/west/pods/web").await;
    let recording = recording(&pod);
    assert!(bytes > 0 && recording.listed["pods"].bytes == bytes && recording.progress.has_listed);
    assert_eq!(recording.reads_outside_shard["pods"], "west");
}

#[tokio::test]
async fn a_second_agent_knows_that_the_recording_is_lost() {
    let mut pod = TestPod::planning("").await;
    for is_incomplete in [false, true] {
        pod.pod.plan.as_ref().unwrap().begin(&pod.pod.state).unwrap();
        assert_eq!(recording(&pod).progress.is_incomplete, is_incomplete);
        pod = pod.restart();
    }
}
