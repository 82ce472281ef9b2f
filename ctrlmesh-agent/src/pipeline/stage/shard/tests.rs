//! Tests of what a shard sees of a collection, and what it deletes of one.

use serde_json::json;

use crate::testing::policies::{shard, shard_by};
use crate::testing::{TestPod, list, object};

const DELETE_NODES: &str = "DELETE /api/v1/nodes";

/// A pod whose shard has the Nodes `east` and `north`, which are on two pages with that of another shard.
async fn with_nodes() -> TestPod {
    let pod = TestPod::with(&shard("east, north")).await;
    pod.apiserver.on("GET /api/v1", 200, json!({"resources": [{"name": "nodes", "namespaced": false}]}));
    pod.apiserver.on("GET /api/v1/nodes", 200, list(&["east", "west"], "more"));
    pod.apiserver.on("GET /api/v1/nodes?continue=more", 200, list(&["north"], ""));
    pod.apiserver.on(DELETE_NODES, 200, list(&[], ""));
    pod
}

#[tokio::test]
async fn a_list_has_only_the_shards_objects() {
    let pod = TestPod::with(&shard("east, north")).await;
    pod.apiserver.on("GET /api/v1/pods", 200, list(&["east/a", "west/b", "north/c"], ""));
    assert_eq!(pod.send("GET /api/v1/pods").await.names(), ["a", "c"]);
}

#[tokio::test]
async fn a_list_of_a_resource_that_no_limit_names_is_whole() {
    let pod = TestPod::with(&shard("east, north")).await;
    pod.apiserver.on("GET /api/v1/services", 200, list(&["east/a", "west/b"], ""));
    assert_eq!(pod.send("GET /api/v1/services").await.names(), ["a", "b"]);
}

#[tokio::test]
async fn a_watch_has_only_the_shards_events() {
    let pod = TestPod::with(&shard("east, north")).await;
    for (id, is_passed) in [("east/a", true), ("west/b", false)] {
        let event = json!({"type": "ADDED", "object": object(id)});
        pod.apiserver.on("GET /api/v1/pods", 200, event.clone());
        let reply = pod.send("GET /api/v1/pods?watch=true").await;
        assert_eq!((reply.code, reply.body == event), (200, is_passed), "{id}");
    }
}

#[tokio::test]
async fn a_get_by_name_is_not_filtered() {
    let (pod, get) = (TestPod::with(&shard("east")).await, "GET /api/v1/namespaces/west/pods/b");
    pod.apiserver.on(get, 200, object("west/b"));
    assert_eq!(pod.send(get).await.body, object("west/b"));
}

#[tokio::test]
async fn a_page_is_not_empty_while_objects_of_the_shard_follow() {
    let pod = TestPod::with(&shard("east, north")).await;
    pod.apiserver.on("GET /api/v1/pods?limit=1", 200, list(&["west/a"], "after-a"));
    pod.apiserver.on("GET /api/v1/pods?continue=after-a", 200, list(&["west/b", "east/c", "east/d"], ""));
    pod.apiserver.on(
        "GET /api/v1/pods?continue=after-a&limit=2",
        200,
        list(&["west/b", "east/c"], "after-c"),
    );
    let page = pod.send("GET /api/v1/pods?limit=1").await;
    assert_eq!((page.names(), &page.body["metadata"]["continue"]), (vec!["c"], &json!("after-c")));
}

#[tokio::test]
async fn a_token_that_leads_back_to_itself_ends_the_search() {
    let pod = TestPod::with(&shard("east, north")).await;
    pod.apiserver.on("GET /api/v1/pods", 200, list(&["west/a"], "again"));
    pod.send("GET /api/v1/pods?limit=1").await.assert_refused(502, "continue token");
}

#[tokio::test]
async fn a_shard_of_one_namespace_asks_for_that_namespace_alone() {
    let pod = TestPod::with(&shard("east")).await;
    pod.send("GET /api/v1/pods").await;
    assert_eq!(pod.apiserver.lines(), ["GET /api/v1/pods?fieldSelector=metadata.namespace=east"]);
}

#[tokio::test]
async fn a_limit_on_a_real_label_is_added_to_the_callers_selector() {
    let pod = TestPod::with(&shard_by("{matchLabels: {tier: data}}")).await;
    pod.send("GET /api/v1/namespaces/east/pods?labelSelector=app%3Ddb").await;
    assert_eq!(
        pod.apiserver.lines(),
        ["GET /api/v1/namespaces/east/pods?labelSelector=app=db,tier in (data)"]
    );
}

#[tokio::test]
async fn cluster_scoped_objects_are_deleted_one_by_one() {
    let pod = with_nodes().await;
    assert_eq!(pod.send(DELETE_NODES).await.code, 200);
    let expected = ["east", "north"].map(|name| format!("{DELETE_NODES}?fieldSelector=metadata.name={name}"));
    assert_eq!(pod.apiserver.writes(), expected);
}

#[tokio::test]
async fn deleting_one_by_one_stops_at_the_first_error() {
    let pod = with_nodes().await;
    pod.apiserver.on(DELETE_NODES, 403, json!({"message": "no right"}));
    pod.send(DELETE_NODES).await.assert_refused(403, "no right");
    assert_eq!(pod.apiserver.writes().len(), 1);
}

#[tokio::test]
async fn a_deletecollection_that_breaks_off_half_way_says_that_it_may_have_been_applied() {
    let pod = with_nodes().await;
    pod.apiserver.hang_up_on("GET /api/v1/nodes?continue=more");
    pod.send(DELETE_NODES).await.assert_refused(502, "before its reply was complete");
    assert_eq!(pod.apiserver.writes().len(), 1);
}

#[tokio::test]
async fn a_deletecollection_whose_first_list_breaks_off_has_not_been_applied() {
    let pod = with_nodes().await;
    pod.apiserver.hang_up_on("GET /api/v1/nodes");
    pod.send(DELETE_NODES).await.assert_refused(503, "cannot be reached");
}
