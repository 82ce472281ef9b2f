//! Tests of what a request is charged, and of `spec.writes`.

use std::time::Duration;

use futures_util::stream;
use http::header::CONTENT_LENGTH;
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tokio::time;

use crate::testing::policies::{limit, shard, writes};
use crate::testing::{TestPod, list, object};

const UPDATE: &str = "PUT /api/v1/namespaces/east/pods/web";
const STATEFUL_SET: &str = "/apis/apps/v1/namespaces/east/statefulsets/db";

/// A pod that may update Pods `burst` times, and whose apiserver answers that with `code`.
async fn updating(burst: u32, code: u16) -> TestPod {
    let pod = TestPod::with(&limit(burst, "update", "pods")).await;
    pod.apiserver.on(UPDATE, code, object("east/web"));
    pod
}

async fn update(pod: &TestPod) -> u16 {
    pod.send_json(UPDATE, &object("east/web")).await.code
}

fn stateful_set(replicas: u32) -> Value {
    let mut set = object("east/db");
    (set["spec"], set["status"]) = (json!({"replicas": replicas}), json!({"replicas": replicas}));
    set
}

/// A pod that may remove `burst` Pods, and whose StatefulSet an update would take from 5 replicas to 2.
async fn scaling_down(burst: u32) -> TestPod {
    let pod = TestPod::with(&limit(burst, "delete", "pods")).await;
    pod.apiserver.on(&format!("GET {STATEFUL_SET}"), 200, stateful_set(5));
    pod.apiserver.on(&format!("PUT {STATEFUL_SET}"), 200, stateful_set(2));
    pod
}

#[tokio::test]
async fn a_write_that_is_applied_costs_a_token() {
    let pod = updating(3, 200).await;
    assert_eq!((update(&pod).await, pod.tokens()), (200, 2));
}

#[tokio::test]
async fn the_breaker_opens_when_its_bucket_is_empty() {
    let pod = updating(2, 200).await;
    assert_eq!([update(&pod).await, update(&pod).await], [200, 200]);
    pod.send_json(UPDATE, &object("east/web")).await.assert_refused(429, "careful");
    assert_eq!(pod.apiserver.writes(), [UPDATE, UPDATE]);

    // An open breaker refuses without even a dry run.
    let asked = pod.apiserver.lines().len();
    assert_eq!((update(&pod).await, pod.apiserver.lines().len()), (429, asked));
}

#[tokio::test]
async fn a_write_that_would_fail_anyway_does_not_open_the_breaker() {
    let pod = updating(1, 200).await;
    update(&pod).await;
    pod.apiserver.on(UPDATE, 409, json!({}));
    assert_eq!([update(&pod).await, update(&pod).await], [409, 409]);
    assert_eq!(pod.apiserver.writes(), [UPDATE]);
}

#[tokio::test]
async fn a_write_that_is_rejected_is_refunded() {
    for code in [404, 409] {
        let pod = updating(3, code).await;
        assert_eq!((update(&pod).await, pod.tokens()), (code, 3));
    }
}

#[tokio::test]
async fn a_write_that_gets_a_server_error_stays_charged() {
    let pod = updating(3, 504).await;
    assert_eq!((update(&pod).await, pod.tokens()), (504, 2));
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_stays_charged_and_is_not_sent_again() {
    let pod = updating(3, 200).await;
    pod.apiserver.hang_up_on(UPDATE);
    pod.send_json(UPDATE, &object("east/web")).await.assert_refused(502, "before its reply was complete");
    assert_eq!((pod.tokens(), pod.apiserver.writes().len()), (2, 1));
}

#[tokio::test]
async fn the_callers_own_dry_run_is_free() {
    let pod = updating(3, 200).await;
    let reply = pod.send_json(&format!("{UPDATE}?dryRun=All"), &object("east/web")).await;
    assert_eq!((reply.code, pod.tokens()), (200, 3));
}

#[tokio::test]
async fn a_read_costs_a_token_whatever_the_answer() {
    let pod = TestPod::with(&limit(3, "get", "pods")).await;
    assert_eq!((pod.send("GET /api/v1/namespaces/east/pods/web").await.code, pod.tokens()), (404, 2));
}

#[tokio::test]
async fn a_restart_does_not_refill_the_bucket() {
    let pod = updating(3, 200).await;
    update(&pod).await;
    let pod = pod.restart();
    pod.apply(&limit(3, "update", "pods"));
    assert_eq!(pod.tokens(), 2);
}

#[tokio::test]
async fn a_pause_stops_writes_but_neither_reads_nor_leases() {
    let pod = TestPod::with(&writes("Paused")).await;
    pod.send_json(UPDATE, &object("east/web")).await.assert_refused(429, "switch has writes: Paused");
    let renew = "PUT /apis/coordination.k8s.io/v1/namespaces/system/leases/leader";
    pod.send_json(renew, &object("system/leader")).await;
    pod.send("GET /api/v1/pods").await;
    assert_eq!(pod.apiserver.lines(), [renew, "GET /api/v1/pods"]);
}

#[tokio::test]
async fn a_lease_candidate_passes_a_pause_and_stands_for_real_only_for_a_shadows_own_lock() {
    let create = "POST /apis/coordination.k8s.io/v1beta1/namespaces/system/leasecandidates";
    for (mode, lease, expected) in [
        ("Paused", "leader", ("", "leader---shops")),
        ("DryRun", "leader", ("", "leader---shops---dryrun")),
        ("DryRun", "leader---shops", ("?dryRun=All", "leader---shops")),
        ("DryRun", "other", ("?dryRun=All", "other")),
    ] {
        let pod = TestPod::with(&shard("east")).await;
        pod.apply(&(shard("east") + &writes(mode)));
        pod.send_json(create, &json!({"metadata": {"name": "operator-0"}, "spec": {"leaseName": lease}}))
            .await;
        let sent = pod.apiserver.received().pop().unwrap();
        assert_eq!(sent.line, format!("{create}{}", expected.0), "{mode} {lease}");
        assert_eq!(sent.body["spec"]["leaseName"], expected.1);
    }
}

#[tokio::test]
async fn a_busy_apiservers_answer_to_discovery_is_the_callers_and_nothing_goes_uncounted() {
    let rule = limit(5, "delete", "widgets");
    let groups = json!({"groups": [{"name": "example.com", "versions": [{"groupVersion": "example.com/v1", "version": "v1"}]}]});
    for (group, busy) in [("example.com", "/apis/example.com"), ("*", "/apis/example.com/v1")] {
        let pod = TestPod::with(&rule.replace("apiGroups: ['']", &format!("apiGroups: ['{group}']"))).await;
        pod.apiserver.on("GET /api/v1/namespaces/east", 200, object("east"));
        pod.apiserver.on("DELETE /api/v1/namespaces/east", 200, object("east"));
        pod.apiserver.on("GET /apis", 200, groups.clone());
        pod.apiserver.on(&format!("GET {busy}"), 429, json!({"message": "too busy"}));
        pod.send("DELETE /api/v1/namespaces/east").await.assert_refused(429, "too busy");
        assert_eq!((pod.apiserver.writes(), pod.pod.metrics.activity().tally().errors), (vec![], 0));
    }
}

#[tokio::test]
async fn an_update_whose_dry_run_finds_the_apiserver_busy_is_not_taken_for_a_create() {
    let (pod, service) =
        (TestPod::with(&limit(1, "create", "services")).await, "/api/v1/namespaces/east/services/a");
    pod.apiserver.on(&format!("GET {service}"), 403, json!({}));
    pod.apiserver.on(&format!("PUT {service}"), 200, object("east/a"));
    pod.apiserver.on(&format!("PUT {service}?dryRun=All"), 429, json!({"message": "too busy"}));
    pod.send_json(&format!("PUT {service}"), &object("east/a")).await.assert_refused(429, "too busy");
    assert_eq!((pod.apiserver.writes(), pod.tokens()), (vec![], 1));
}

#[tokio::test]
async fn under_dry_run_a_busy_apiserver_is_not_taken_for_an_aggregated_api() {
    let pod = TestPod::with("").await;
    pod.apply(&writes("DryRun"));
    pod.apiserver.on("GET /apis/example.com/v1", 429, json!({"message": "too busy"}));
    pod.send("DELETE /apis/example.com/v1/namespaces/east/widgets/a").await.assert_refused(429, "too busy");
    assert_eq!(pod.pod.metrics.activity().tally().errors, 0);
}

#[tokio::test]
async fn a_pause_spares_the_callers_own_dry_run() {
    let (pod, dry_run) = (TestPod::with(&writes("Paused")).await, format!("{UPDATE}?dryRun=All"));
    pod.send_json(&dry_run, &object("east/web")).await;
    assert_eq!(pod.apiserver.lines(), [dry_run]);
}

#[tokio::test]
async fn under_dry_run_a_delete_is_one_in_its_body_too() {
    let (pod, delete) = (TestPod::with("").await, "DELETE /api/v1/namespaces/east/pods/web");
    pod.apply(&writes("DryRun"));
    pod.send_json(delete, &json!({"kind": "DeleteOptions", "apiVersion": "v1"})).await;
    assert_eq!(pod.apiserver.lines(), [format!("{delete}?dryRun=All")]);
    assert_eq!(pod.apiserver.received()[0].body["dryRun"], json!(["All"]));
}

#[tokio::test]
async fn under_dry_run_an_exec_is_refused() {
    let pod = TestPod::with("").await;
    pod.apply(&writes("DryRun"));
    pod.send("POST /api/v1/namespaces/east/pods/web/exec?command=ls").await.assert_refused(429, "DryRun");
    assert_eq!(pod.apiserver.lines(), [""; 0]);
}

#[tokio::test]
async fn a_scale_down_costs_the_pods_that_its_dry_run_shows_to_go() {
    let (pod, put) = (scaling_down(10).await, format!("PUT {STATEFUL_SET}"));
    assert_eq!((pod.send_json(&put, &stateful_set(2)).await.code, pod.tokens()), (200, 7));
    assert!(pod.apiserver.lines().contains(&format!("{put}?dryRun=All")));
    assert_eq!(pod.apiserver.writes(), [put]);
}

#[tokio::test]
async fn a_scale_down_that_costs_more_than_is_left_is_not_sent() {
    let pod = scaling_down(2).await;
    pod.send_json(&format!("PUT {STATEFUL_SET}"), &stateful_set(2)).await.assert_refused(429, "careful");
    assert_eq!(pod.apiserver.writes(), [""; 0]);
}

#[tokio::test]
async fn a_deletecollection_costs_each_object_on_every_page() {
    let (pod, pods) = (TestPod::with(&limit(10, "delete", "pods")).await, "/api/v1/namespaces/east/pods");
    pod.apiserver.on(&format!("GET {pods}"), 200, list(&["east/a", "east/b"], "more"));
    pod.apiserver.on(&format!("GET {pods}?continue=more"), 200, list(&["east/c"], ""));
    pod.apiserver.on(&format!("DELETE {pods}"), 200, list(&[], ""));
    assert_eq!((pod.send(&format!("DELETE {pods}")).await.code, pod.tokens()), (200, 7));
}

#[tokio::test]
async fn an_eviction_request_costs_its_pod_once_unless_it_is_withdrawn() {
    let pod = TestPod::with(&limit(2, "delete", "pods")).await;
    let create = "POST /apis/lifecycle.k8s.io/v1alpha1/namespaces/east/evictionrequests";
    for (name, uid, intent, expected) in [
        ("a", "east/a", "Withdrawn", (201, 2)),
        ("a", "an-earlier-pod", "Eviction", (201, 2)),
        ("a", "east/a", "Eviction", (201, 1)),
        ("a", "east/a", "Eviction", (201, 1)),
        ("b", "east/b", "Eviction", (201, 0)),
        ("c", "east/c", "Eviction", (429, 0)),
    ] {
        let mut request = object("east/drain");
        request["spec"] = json!({"target": {"pod": {"name": name, "uid": uid}}, "intent": intent});
        pod.apiserver.on(create, 201, request.clone());
        pod.apiserver.on(
            &format!("GET /api/v1/namespaces/east/pods/{name}"),
            200,
            object(&format!("east/{name}")),
        );
        assert_eq!((pod.send_json(create, &request).await.code, pod.tokens()), expected, "{request}");
    }
}

#[tokio::test]
async fn an_edit_applies_to_a_write_whose_body_is_still_to_come() {
    let pod = updating(1, 200).await;
    time::pause();
    let body = stream::once(async {
        time::sleep(Duration::from_secs(2)).await;
        Ok(Frame::data("{}".into()))
    });
    let mut request = TestPod::request(UPDATE, &Value::Null).map(|_| StreamBody::new(body));
    request.headers_mut().insert(CONTENT_LENGTH, 2.into());
    let pause = async {
        time::sleep(Duration::from_secs(1)).await;
        pod.apply(&writes("Paused"));
    };
    let (reply, ()) = tokio::join!(pod.begin(request), pause);
    assert_eq!((reply.status().as_u16(), pod.apiserver.lines()), (429, vec![]));
}
