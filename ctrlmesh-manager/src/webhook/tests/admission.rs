//! Calls to the webhooks, from the HTTP request to the AdmissionReview in the response.

use ctrlmesh_api::resource::{API_VERSION, keys};
use ctrlmesh_pod::inject::PodTemplate;
use ctrlmesh_policy::webhook::MAX_REVIEW_BYTES;
use http::{Request, Response};
use serde_json::{Value, json};

use crate::apiserver::fake::FakeApiserver;
use crate::webhook::injector::PodInjector;
use crate::webhook::router::respond;

/// Returns an apiserver that reports version 1.`minor`.
fn cluster(minor: &str) -> FakeApiserver {
    let api = FakeApiserver::default();
    api.insert("version", json!({"metadata": {"name": "cluster"}, "major": "1", "minor": minor}));
    api
}

async fn post(api: &FakeApiserver, path: &str, body: String) -> Response<String> {
    let injector = PodInjector::for_cluster(api.client(), Default::default()).await;
    respond(Request::post(path).body(body).unwrap(), &injector, &Default::default()).await.unwrap()
}

fn review_of(object: &Value) -> String {
    let request = json!({
        "uid": "call-1", "name": "", "namespace": "ns", "operation": "CREATE", "userInfo": {}, "dryRun": false,
        "kind": {"group": "", "version": "v1", "kind": object["kind"]},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "object": object,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string()
}

/// Returns `object` as the webhook at `path` has patched it, or the message with which it was denied.
async fn admit(api: &FakeApiserver, path: &str, mut object: Value) -> Result<Value, String> {
    let review: Value = serde_json::from_str(post(api, path, review_of(&object)).await.body()).unwrap();
    let response = &review["response"];
    assert_eq!(response["uid"], "call-1");
    if response["allowed"] != true {
        return Err(response["status"]["message"].as_str().unwrap().to_owned());
    }
    let patch = match &response["patch"] {
        Value::Null => return Ok(object),
        text @ Value::String(_) => serde_json::from_value::<k8s_openapi::ByteString>(text.clone()).unwrap().0,
        bytes => serde_json::from_value(bytes.clone()).unwrap(),
    };
    json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap()).unwrap();
    Ok(object)
}

/// Returns a new pod of the StatefulSet `db`, which asks to be meshed or does not.
fn pod(asks: bool) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true});
    let labels = json!({
        keys::ENABLE_PROXY: asks.to_string(), keys::POD_NAME: "db-0", keys::CONTROLLER_REVISION: "db-v2",
    });
    let mount =
        json!({"name": "kube-api-access-x", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "db-0", "labels": labels, "ownerReferences": [owner]},
        "spec": {
            "containers": [{"name": "db", "image": "v2", "volumeMounts": [mount]}],
            "volumes": [{"name": "kube-api-access-x", "projected": {}}],
        },
    })
}

fn is_injected(pod: &Value) -> bool {
    !pod["metadata"]["labels"][keys::INJECTED].is_null()
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_no_admission_review_gets_a_400_that_does_not_quote_it() {
    let api = cluster("30");
    let without_request = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}).to_string();
    let mistyped = review_of(&json!({"kind": "Pod", "metadata": "hunter2"}));
    for body in [String::new(), "hunter2".into(), "[".repeat(10_000), without_request, mistyped] {
        let response = post(&api, "/inject", body).await;
        assert_eq!(
            (response.status().as_u16(), response.body().as_str()),
            (400, "the body is no AdmissionReview\n")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_path_or_an_oversized_body_gets_a_400() {
    let (api, review) = (cluster("30"), review_of(&pod(false)));
    assert_eq!(post(&api, "/inject", review.clone()).await.status(), 200);
    assert_eq!(post(&api, "/injected", review.clone()).await.status(), 400);
    assert_eq!(post(&api, "/inject", review + &" ".repeat(MAX_REVIEW_BYTES)).await.status(), 400);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_does_not_ask_is_injected_only_by_the_webhook_of_its_own_workload() {
    let api = cluster("30");
    for path in ["/inject", "/inject/statefulset/other", "/inject/deployment/db", "/inject/"] {
        assert_eq!(admit(&api, path, pod(false)).await, Ok(pod(false)), "{path}");
    }
    assert!(api.take_requests().iter().all(|it| it.resource == "/version"), "nothing needs to be listed");
    assert!(is_injected(&admit(&api, "/inject/statefulset/db", pod(false)).await.unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_denied_if_its_policy_cannot_be_listed_unless_the_crd_is_not_installed() {
    for (resource, kind) in [("shardingconfigs", "ShardingConfig"), ("circuitbreakers", "CircuitBreaker")] {
        let (api, list) = (cluster("30"), format!("list {resource}"));
        api.fail(&list, 500);
        assert_eq!(
            admit(&api, "/inject", pod(true)).await,
            Err(format!("cannot list {kind}s: InternalError (500)"))
        );
        api.recover();
        api.fail(&list, 404);
        assert!(is_injected(&admit(&api, "/inject", pod(true)).await.unwrap()));
    }
}

#[tokio::test(start_paused = true)]
async fn the_agent_is_a_native_sidecar_if_the_clusters_version_allows_it() {
    for (minor, containers) in [("27", 2), ("27+", 2), ("30", 1), ("30+", 1)] {
        let injected = admit(&cluster(minor), "/inject", pod(true)).await.unwrap();
        assert_eq!(injected["spec"]["containers"].as_array().unwrap().len(), containers, "{minor}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_gets_the_approved_revision_and_is_denied_if_that_template_is_lost() {
    let api = cluster("30");
    let data = |image: &str| json!({"spec": {"template": {"spec": {"containers": [{"name": "db", "image": image}]}}}});
    let store = |name: &str, image: &str| {
        api.insert(
            "controllerrevisions",
            json!({"metadata": {"namespace": "ns", "name": name}, "data": data(image)}),
        );
    };
    let stable = PodTemplate::of(&data("v1")).revision().to_owned();
    let root = json!({
        "prefix": "db", "targetStatefulSet": "db", "auto": {"shardingSize": 1, "everyShardReplicas": 1}, "rollout": {},
    });
    let status =
        json!({"rollout": {"workload": "StatefulSet/db", "phase": "Stable", "stableRevision": stable}});
    let metadata = json!({"namespace": "ns", "name": "root"});
    api.insert("shardingconfigs", json!({"metadata": metadata, "spec": {"root": root}, "status": status}));
    let inject = async || admit(&api, "/inject", pod(true)).await;

    assert!(inject().await.unwrap_err().ends_with("the template that it was made from has gone"));
    store("db-v2", "v2");
    assert!(inject().await.unwrap_err().contains("is lost"));
    store(&format!("ctrlmesh-root-{stable}"), "edited");
    assert!(inject().await.unwrap_err().contains("is lost"));
    store(&format!("ctrlmesh-root-{stable}"), "v1");
    assert_eq!(inject().await.unwrap()["spec"]["containers"][0]["image"], "v1");
}

#[tokio::test(start_paused = true)]
async fn validation_and_labelling_are_served_at_their_paths() {
    let api = cluster("30");
    let breaker = |writes: &str| {
        let spec = json!({"writes": writes});
        json!({"apiVersion": API_VERSION, "kind": "CircuitBreaker", "metadata": {"name": "b"}, "spec": spec})
    };
    assert!(admit(&api, "/validate", breaker("Paused")).await.is_ok());
    assert!(admit(&api, "/validate", breaker("Sometimes")).await.unwrap_err().contains("Sometimes"));

    let labelled = admit(&api, "/label", pod(false)).await.unwrap();
    assert_eq!(labelled["metadata"]["labels"][keys::NAMESPACE], "ns");
    assert_eq!(admit(&api, "/unlabel", labelled).await, Ok(pod(false)));
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_is_too_large_to_be_stored_with_its_status_is_denied() {
    let rule = |number: usize| json!({"name": number.to_string(), "triggerPolicy": "ForceOpened"});
    let spec = json!({"rateLimitings": Vec::from_iter((0..4001).map(rule))});
    let breaker =
        json!({"apiVersion": API_VERSION, "kind": "CircuitBreaker", "metadata": {"name": "a"}, "spec": spec});
    assert_eq!(
        admit(&cluster("34"), "/validate", breaker).await.unwrap_err(),
        "spec: has 4001 rateLimitings, and the limit is 4000; split it into several CircuitBreakers"
    );
}
