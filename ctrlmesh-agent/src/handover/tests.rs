//! Tests of a pod under the manager: when it starts, what it may write, and what a restart remembers.

use std::time::Duration;

use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::orders::{FenceMode, Orders};
use serde_json::json;
use tokio::time::{self, Instant};

use super::ShardHolder;
use crate::testing::policies::{shard, shard_by};
use crate::testing::{TestPod, holding, list, object};

const DELETE_EAST: &str = "DELETE /api/v1/namespaces/east/pods/web";
const DELETE_NORTH: &str = "DELETE /api/v1/namespaces/north/pods/web";

/// Stops the clock, having opened the connection that would otherwise time out on it.
async fn pause_clock(pod: &TestPod) {
    pod.pod.home.upstream.reach().await.unwrap();
    time::pause();
}

#[tokio::test]
async fn a_pod_is_not_ready_until_the_manager_grants_its_shard() {
    let pod = TestPod::managed(&shard("east")).await;
    pod.send("GET /api/v1/pods").await.assert_refused(429, "ctrlmesh-manager has yet to say");
    pod.order(&shard("east"), FenceMode::Open);
    assert_eq!(pod.pod.policy.report().shard.as_deref(), Some("shops"));
    assert_eq!(pod.send("GET /api/v1/pods").await.code, 404);
}

#[tokio::test]
async fn no_write_is_sent_without_a_first_renewal() {
    let pod = TestPod::managed(&shard("east")).await;
    pod.order(&shard("east"), FenceMode::Open);
    pause_clock(&pod).await;
    let start = Instant::now();
    pod.send(DELETE_EAST).await.assert_refused(429, "renew its Lease");
    assert_eq!((start.elapsed().as_secs(), pod.apiserver.lines()), (5, vec![]));
}

#[tokio::test]
async fn a_write_that_waits_for_the_first_renewal_is_sent_after_it() {
    let pod = TestPod::managed(&shard("east")).await;
    pod.order(&shard("east"), FenceMode::Open);
    pause_clock(&pod).await;
    let renew = async {
        time::sleep(Duration::from_secs(1)).await;
        time::resume();
        assert_eq!(pod.apiserver.lines(), [""; 0]);
        pod.renew();
    };
    tokio::join!(pod.send(DELETE_EAST), renew);
    assert_eq!(pod.apiserver.writes(), [DELETE_EAST]);
}

#[tokio::test]
async fn a_closed_fence_refuses_writes_but_not_the_leader_lock() {
    let pod = TestPod::running(&shard("east")).await;
    pod.order(&shard("east"), FenceMode::Closed);
    pod.send(DELETE_EAST).await.assert_refused(403, "fenced for a handover");
    let renew = "PUT /apis/coordination.k8s.io/v1/namespaces/system/leases/leader";
    pod.send_json(renew, &object("system/leader")).await;
    assert_eq!(pod.apiserver.writes(), [format!("{renew}---shops")]);
}

#[tokio::test]
async fn a_pod_goes_on_writing_to_what_it_keeps() {
    let pod = TestPod::running(&shard("east, north")).await;
    pod.order(&shard("east, north"), FenceMode::Keeping(vec![holding(&shard("east"))]));
    pod.send(DELETE_NORTH).await.assert_refused(403, "a handover moves it");
    pod.send(DELETE_EAST).await;
    assert_eq!(pod.apiserver.writes(), [DELETE_EAST]);
}

#[tokio::test]
async fn a_fence_is_not_drained_until_the_writes_before_it_have_ended() {
    let pod = TestPod::running(&shard("east")).await;
    pod.apiserver.stall(true);
    let fence = async {
        pod.apiserver.until_received(1).await;
        pod.order(&shard("east"), FenceMode::Closed);
        assert!(!pod.progress().drained);
        pod.apiserver.stall(false);
    };
    tokio::join!(pod.send(DELETE_EAST), fence);
    assert!(pod.progress().drained);
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_keeps_a_fence_from_being_drained() {
    let pod = TestPod::running(&shard("east")).await;
    pod.apiserver.hang_up_on(DELETE_EAST);
    pod.send(DELETE_EAST).await;
    pod.order(&shard("east"), FenceMode::Closed);
    assert!(!pod.progress().drained);
}

#[tokio::test]
async fn after_a_restart_a_shard_reads_at_once_but_needs_its_lease_to_write() {
    let pod = TestPod::running(&shard("east")).await.restart();
    pod.apply(&shard("east"));
    assert_eq!(pod.send("GET /api/v1/pods").await.code, 404);
    assert!(pod.pod.fence.as_ref().unwrap().has_lease_expired());
}

#[tokio::test]
async fn after_a_restart_an_unsharded_pod_writes_at_once_unless_it_was_fenced() {
    for (fence, has_lease_expired) in [(FenceMode::Open, false), (FenceMode::Closed, true)] {
        let pod = TestPod::running("").await;
        pod.order("", fence);
        assert_eq!(pod.restart().pod.fence.as_ref().unwrap().has_lease_expired(), has_lease_expired);
    }
}

#[tokio::test]
async fn a_restart_remembers_what_the_pod_has_handed_over() {
    let pod = TestPod::running(&shard("east, north")).await;
    pod.order(&shard("east"), FenceMode::Open);
    let (pod, unfenced) = (pod.restart(), shard("east").replace("limits:", "fenceWrites: false, limits:"));
    pod.apply(&unfenced);
    pod.order(&unfenced, FenceMode::Open);
    pod.renew();
    pod.send(DELETE_NORTH).await.assert_refused(403, "a handover moves it");
}

#[tokio::test]
async fn a_damaged_shard_file_keeps_the_agent_from_starting() {
    let pod = TestPod::running(&shard("east")).await;
    pod.pod.state.write("shard.json", b"{\"shard\":").unwrap();
    let error = ShardHolder::open(pod.pod.state.clone()).err().unwrap().to_string();
    assert!(error.contains("shard.json; replace the pod"), "{error}");
}

#[tokio::test]
async fn by_object_a_fence_goes_by_the_controllers_name() {
    // In the namespace `shop`, `web` is in bucket 68, `mail` in 97, and `settings` in 87.
    let by_object = |buckets: &str| {
        shard_by(&format!("{{matchExpressions: [{{key: ctrlmesh.kusionstack.io/object-bucket, operator: In, values: [{buckets}]}}]}}"))
            .replace(", nodes]", "]")
    };
    let (before, after) = (by_object("'68', '97'"), by_object("'68', '87'"));
    let (pod, create) = (TestPod::running(&before).await, "POST /api/v1/namespaces/shop/configmaps");
    pod.order(&before, FenceMode::Keeping(vec![holding(&after)]));
    let child = |parent: &str| json!({"metadata": {"name": "settings", "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": parent, "controller": true}]}});
    pod.send_json(create, &child("mail")).await.assert_refused(403, "a handover moves it");
    pod.apiserver.on("GET /api/v1/namespaces/shop/configmaps", 200, list(&[], ""));
    pod.send("DELETE /api/v1/namespaces/shop/configmaps").await.assert_refused(403, "a handover moves it");
    let event = "POST /api/v1/namespaces/shop/events";
    pod.send_json(create, &child("web")).await;
    pod.send(event).await;
    assert_eq!(pod.apiserver.writes(), [create, event]);

    let asked = pod.apiserver.lines();
    pod.order(&before, FenceMode::Standby);
    pod.send("DELETE /api/v1/namespaces/shop/configmaps/a")
        .await
        .assert_refused(403, "still being handed over");
    assert_eq!(pod.apiserver.lines(), asked);
    let delay = |fence| {
        let lease =
            AgentLease { orders: Some(Orders { fence, ..Orders::default() }), ..AgentLease::default() };
        pod.pod.fence.as_ref().unwrap().lock().delay_before(&lease).as_secs()
    };
    assert_eq!([FenceMode::Open, FenceMode::Standby, FenceMode::Closed].map(delay), [1, 0, 0]);
}
