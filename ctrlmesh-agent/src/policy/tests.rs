//! Tests of which policy and which shard are in force.

use crate::testing::policies::{shard, writes};
use crate::testing::{TestPod, list};

/// The Pods that the operator sees, of one each in `east`, `north` and `west`.
async fn seen(pod: &TestPod) -> String {
    pod.apiserver.on("GET /api/v1/pods", 200, list(&["east/e", "north/n", "west/w"], ""));
    pod.send("GET /api/v1/pods").await.names().concat()
}

#[tokio::test]
async fn requests_are_refused_until_there_is_a_policy() {
    let pod = TestPod::without_policy().await;
    pod.send("GET /api/v1/pods").await.assert_refused(429, "it has no policy yet");
    pod.apply("");
    assert_eq!(seen(&pod).await, "enw");
}

#[tokio::test]
async fn an_edit_changes_the_breakers_but_not_the_shard() {
    let pod = TestPod::with(&shard("east, north")).await;
    assert_eq!(pod.pod.policy.report().drift, None);
    pod.apply(&(shard("north, west") + &writes("Paused")));
    assert_eq!(seen(&pod).await, "en");
    assert!(pod.pod.policy.report().drift.is_some());
    pod.send("DELETE /api/v1/namespaces/east/pods/e").await.assert_refused(429, "Paused");
}

#[tokio::test]
async fn the_shard_is_kept_across_a_restart_under_another_policy() {
    let pod = TestPod::with(&shard("east, north")).await.restart();
    pod.apply("");
    assert_eq!(seen(&pod).await, "en");
}

#[tokio::test]
async fn a_pod_that_two_shards_select_is_not_ready() {
    let pod = TestPod::with(&(shard("east") + &shard("west").replace("shops", "banks"))).await;
    pod.send("GET /api/v1/pods").await.assert_refused(429, "not ready");
    assert!(!pod.pod.policy.has_started());
}

#[tokio::test]
async fn new_labels_select_anew() {
    let pod = TestPod::with(&writes("Paused, selector: {matchLabels: {paused: now}}")).await;
    let delete = "DELETE /api/v1/namespaces/east/pods/e";
    assert_eq!(pod.send(delete).await.code, 404);
    pod.pod.policy.relabel([("paused".to_owned(), "now".to_owned())].into()).unwrap();
    pod.send(delete).await.assert_refused(429, "Paused");
}

#[tokio::test]
async fn a_pod_that_was_not_set_up_as_a_shadow_does_not_start_under_dry_run() {
    let pod = TestPod::with(&writes("DryRun")).await;
    pod.send("GET /api/v1/pods").await.assert_refused(429, "after it was set up");
}
