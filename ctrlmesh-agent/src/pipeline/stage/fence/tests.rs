//! Tests of which writes a shard may make.

use serde_json::{Value, json};

use crate::testing::policies::{limit, shard, shard_by};
use crate::testing::{TestPod, list, object};

const FOREIGN_POD: &str = "/api/v1/namespaces/west/pods/web";
/// No limit names Services, so every shard sees this one, and only the shard of `west` owns it.
const FOREIGN_SERVICE: &str = "/api/v1/namespaces/west/services/web";
const SHARED_SECRETS: &str = "/api/v1/namespaces/releases/secrets";
const DELETE_SHARED: &str = "DELETE /api/v1/namespaces/releases/secrets/v1";

fn child(id: &str) -> Value {
    let mut child = object(id);
    child["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "App", "name": "a", "uid": "1"}]);
    child
}

#[tokio::test]
async fn a_write_in_the_shards_own_namespace_is_sent_with_no_look_up() {
    let (pod, update) = (TestPod::with(&shard("east")).await, "PUT /api/v1/namespaces/east/pods/web");
    pod.apiserver.on(update, 200, object("east/web"));
    assert_eq!(pod.send_json(update, &object("east/web")).await.code, 200);
    assert_eq!(pod.apiserver.lines(), [update]);
    assert_eq!(pod.apiserver.received()[0].body, object("east/web"));
}

#[tokio::test]
async fn a_write_to_another_shards_object_is_refused_and_costs_no_token() {
    let pod = TestPod::with(&(shard("east") + &limit(2, "delete", "pods"))).await;
    pod.send(&format!("DELETE {FOREIGN_POD}")).await.assert_refused(403, "outside this pod's shard");
    assert_eq!((pod.apiserver.lines(), pod.tokens()), (vec![], 2));
}

#[tokio::test]
async fn with_the_fence_off_a_foreign_write_is_sent_and_counted() {
    let pod = TestPod::with(&shard("east").replace("limits:", "fenceWrites: false, limits:")).await;
    pod.send(&format!("DELETE {FOREIGN_POD}")).await;
    assert_eq!(pod.apiserver.writes(), [format!("DELETE {FOREIGN_POD}")]);
    assert_eq!(pod.pod.metrics.activity().resources[0].writes_outside_shard, 1);
}

#[tokio::test]
async fn creating_a_namespace_that_exists_gets_the_conflict_of_its_dry_run() {
    let pod = TestPod::with(&shard("east")).await;
    pod.apiserver.on("POST /api/v1/namespaces", 409, json!({"message": "west already exists"}));
    pod.send_json("POST /api/v1/namespaces", &object("west")).await.assert_refused(409, "already exists");
    assert_eq!(pod.apiserver.lines(), ["POST /api/v1/namespaces?dryRun=All"]);
}

#[tokio::test]
async fn a_foreign_update_that_changes_nothing_is_answered_by_its_dry_run() {
    let (pod, update) = (TestPod::with(&shard("east")).await, format!("PUT {FOREIGN_SERVICE}"));
    pod.apiserver.on(&format!("GET {FOREIGN_SERVICE}"), 200, object("west/web"));
    pod.apiserver.on(&update, 200, object("west/web"));
    let reply = pod.send_json(&update, &object("west/web")).await;
    assert_eq!((reply.code, reply.body, pod.apiserver.writes()), (200, object("west/web"), vec![]));
}

#[tokio::test]
async fn a_busy_apiserver_does_not_turn_a_harmless_write_into_a_forbidden_one() {
    let (pod, update) = (TestPod::with(&shard("east")).await, format!("PUT {FOREIGN_SERVICE}"));
    pod.apiserver.on(&format!("GET {FOREIGN_SERVICE}"), 429, json!({"message": "too busy"}));
    pod.apiserver.on(&update, 200, object("west/web"));
    pod.send_json(&update, &object("west/web")).await.assert_refused(429, "too busy");
}

#[tokio::test]
async fn by_object_an_adoption_whose_dry_run_fails_is_not_sent() {
    // In the namespace `shop`, `settings` is in bucket 87.
    let bucket =
        "{matchExpressions: [{key: ctrlmesh.kusionstack.io/object-bucket, operator: In, values: ['87']}]}";
    let pod = TestPod::with(&shard_by(bucket).replace(", nodes]", "]")).await;
    let orphan = "/api/v1/namespaces/shop/configmaps/settings";
    pod.apiserver.on(&format!("GET {orphan}"), 200, object("shop/settings"));
    for code in [429, 500] {
        pod.apiserver.on(&format!("PATCH {orphan}?dryRun=All"), code, json!({}));
        let reply = pod.send_json(&format!("PATCH {orphan}"), &child("shop/settings")).await;
        assert_eq!((reply.code, pod.apiserver.writes()), (code, vec![]));
    }
}

#[tokio::test]
async fn a_foreign_update_that_changes_something_is_refused() {
    let (pod, update) = (TestPod::with(&shard("east")).await, format!("PUT {FOREIGN_SERVICE}"));
    pod.apiserver.on(&format!("GET {FOREIGN_SERVICE}"), 200, object("west/web"));
    pod.apiserver.on(&update, 200, child("west/web"));
    pod.send_json(&update, &child("west/web")).await.assert_refused(403, "does not own it");
    assert_eq!(pod.apiserver.writes(), [""; 0]);
}

#[tokio::test]
async fn the_callers_own_dry_run_is_not_fenced() {
    let (pod, update) = (TestPod::with(&shard("east")).await, format!("PUT {FOREIGN_POD}?dryRun=All"));
    pod.apiserver.on(&update, 200, object("west/web"));
    assert_eq!(pod.send_json(&update, &object("west/web")).await.code, 200);
}

#[tokio::test]
async fn a_shared_object_with_no_owner_cannot_be_deleted() {
    let pod = TestPod::with(&shard("east, releases")).await;
    pod.apiserver.on(&format!("GET {SHARED_SECRETS}/v1"), 200, object("releases/v1"));
    pod.apiserver.on(DELETE_SHARED, 200, object("releases/v1"));
    pod.send(DELETE_SHARED).await.assert_refused(403, "no shard may delete");
    assert_eq!(pod.apiserver.writes(), [""; 0]);
}

#[tokio::test]
async fn a_shared_child_is_deleted_after_a_look_up_as_the_caller() {
    let pod = TestPod::with(&shard("east, releases")).await;
    pod.apiserver.on(&format!("GET {SHARED_SECRETS}/v1"), 200, child("releases/v1"));
    pod.send(DELETE_SHARED).await;
    assert_eq!(pod.apiserver.lines(), [&format!("GET {SHARED_SECRETS}/v1"), DELETE_SHARED]);
    assert_eq!(pod.apiserver.received()[0].headers["authorization"], "Bearer operator");
}

#[tokio::test]
async fn a_shared_child_is_deleted_by_a_caller_that_may_list_it_but_not_get_it() {
    let (pod, mut found) = (TestPod::with(&shard("east, releases")).await, list(&[], ""));
    found["items"] = json!([child("releases/v1")]);
    pod.apiserver.on(&format!("GET {SHARED_SECRETS}/v1"), 403, json!({}));
    pod.apiserver.on(&format!("GET {SHARED_SECRETS}?fieldSelector=metadata.name=v1"), 200, found);
    pod.send(DELETE_SHARED).await;
    assert_eq!(pod.apiserver.writes(), [DELETE_SHARED]);
}

#[tokio::test]
async fn a_look_up_that_breaks_off_does_not_say_that_the_write_may_have_been_applied() {
    let pod = TestPod::with(&shard("east, releases")).await;
    pod.apiserver.hang_up_on(&format!("GET {SHARED_SECRETS}/v1"));
    pod.send(DELETE_SHARED).await.assert_refused(503, "cannot be reached");
    assert_eq!(pod.apiserver.writes(), [""; 0]);
}

#[tokio::test]
async fn a_dry_run_that_breaks_off_does_not_say_so_either() {
    let (pod, update) = (TestPod::with(&shard("east")).await, format!("PUT {FOREIGN_SERVICE}"));
    pod.apiserver.hang_up_on(&update);
    pod.send_json(&update, &object("west/web")).await.assert_refused(503, "cannot be reached");
    assert_eq!(pod.apiserver.lines(), [format!("{update}?dryRun=All")]);
}
