//! Tests of injected delays and failures.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::testing::policies::{fault, limit, shard, writes};
use crate::testing::{TestPod, object};

const ABORT: &str = "abort: {httpStatus: 500, percent: 100}";
const LOSE_REPLY: &str = "abort: {httpStatus: 504, percent: 100, afterCommit: true}";
const DELAY: &str = "delay: {fixedDelay: 30s, percent: 100}";
const UPDATE: &str = "PUT /api/v1/namespaces/east/pods/web";

#[tokio::test]
async fn an_aborted_write_is_neither_sent_nor_charged() {
    let pod = TestPod::with(&(fault(ABORT, "pods") + &limit(2, "update", "pods"))).await;
    pod.send_json(UPDATE, &object("east/web")).await.assert_refused(500, "failure injected");
    assert_eq!((pod.apiserver.lines(), pod.tokens()), (vec![], 2));
}

#[tokio::test]
async fn a_fault_spares_other_resources() {
    let pod = TestPod::with(&fault(ABORT, "secrets")).await;
    pod.apiserver.on(UPDATE, 200, object("east/web"));
    assert_eq!(pod.send_json(UPDATE, &object("east/web")).await.code, 200);
}

#[tokio::test(start_paused = true)]
async fn a_delay_comes_before_the_abort() {
    let (pod, start) = (TestPod::with(&fault(&format!("{DELAY}, {ABORT}"), "pods")).await, Instant::now());
    pod.send("GET /api/v1/pods").await.assert_refused(500, "failure injected");
    assert_eq!(start.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_a_write_that_a_delay_was_holding_back() {
    let pod = TestPod::with(&fault(DELAY, "pods")).await;
    let pause = async {
        sleep(Duration::from_secs(10)).await;
        pod.apply(&writes("Paused"));
    };
    let (reply, ()) = tokio::join!(pod.send("DELETE /api/v1/namespaces/east/pods/web"), pause);
    reply.assert_refused(429, "writes: Paused");
}

#[tokio::test]
async fn an_abort_after_commit_applies_the_write_and_reports_a_failure() {
    let pod = TestPod::with(&fault(LOSE_REPLY, "pods")).await;
    pod.apiserver.on(UPDATE, 200, object("east/web"));
    pod.send_json(UPDATE, &object("east/web")).await.assert_refused(504, "failure injected");
    assert_eq!(pod.apiserver.writes(), [UPDATE]);
}

#[tokio::test]
async fn a_write_that_the_apiserver_rejects_keeps_its_real_answer() {
    let pod = TestPod::with(&fault(LOSE_REPLY, "pods")).await;
    assert_eq!(pod.send_json(UPDATE, &object("east/web")).await.code, 404);
}

#[tokio::test]
async fn a_fault_spares_a_leader_lock_in_a_configmap() {
    let pod = TestPod::with(&(shard("east") + &fault(ABORT, "configmaps"))).await;
    let mut lock = object("system/leader---shops");
    lock["metadata"]["annotations"]["control-plane.alpha.kubernetes.io/leader"] = "{}".into();
    pod.apiserver.on("GET /api/v1/namespaces/system/configmaps/leader---shops", 200, lock);
    assert_eq!(pod.send("GET /api/v1/namespaces/system/configmaps/leader").await.code, 200);
    assert_eq!(pod.send("GET /api/v1/namespaces/system/configmaps/settings").await.code, 500);
}
