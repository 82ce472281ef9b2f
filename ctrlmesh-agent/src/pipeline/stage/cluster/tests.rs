//! Tests of requests that go through a gateway to another cluster.

use bytes::Bytes;
use ctrlmesh_pod::gateway::PREFIX_HEADER;
use ctrlmesh_pod::intercept::Intercepts;
use http::Request;
use http_body_util::Full;
use serde_json::{Value, json};

use crate::body::RequestBody;
use crate::call::Call;
use crate::clusters::ClusterTable;
use crate::testing::policies::{limit, shard};
use crate::testing::{TestPod, list};

const GATEWAY: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/edge/proxy";

fn through_gateway(method: &str, path: &str) -> Request<Full<Bytes>> {
    let mut request = TestPod::request(&format!("{method} {GATEWAY}{path}"), &Value::Null);
    request.headers_mut().insert(PREFIX_HEADER, GATEWAY.parse().unwrap());
    request
}

#[tokio::test]
async fn a_gateway_that_the_pod_names_needs_no_header() {
    let gateways = vec![GATEWAY.replace("edge", "{cluster}").parse().unwrap()];
    let (pod, clusters) =
        (TestPod::with("").await, ClusterTable::new(&Intercepts { gateways, ..Intercepts::default() }));
    for (prefix, cluster) in [(GATEWAY, "edge"), ("", "")] {
        let head = Request::get(format!("https://localhost{prefix}/api/v1/pods")).body(()).unwrap();
        let mut call = Call::of(head, RequestBody::Whole(Bytes::new()), pod.pod.home.clone());
        super::route(&clusters, &mut call, None).unwrap();
        assert_eq!(
            [call.path(), &call.route.prefix, call.route.cluster.stored()],
            ["/api/v1/pods", prefix, cluster]
        );
    }
}

#[tokio::test]
async fn a_list_behind_a_gateway_is_filtered_too() {
    let pod = TestPod::with(&shard("east, north")).await;
    pod.apiserver.on(&format!("GET {GATEWAY}/api/v1/pods"), 200, list(&["east/a", "west/b"], ""));
    assert_eq!(pod.send_request(through_gateway("GET", "/api/v1/pods")).await.names(), ["a"]);
}

#[tokio::test]
async fn a_look_up_goes_through_the_same_gateway_as_its_write() {
    let (pod, path) = (TestPod::with(&limit(2, "delete", "pods")).await, "/api/v1/namespaces/east/pods/web");
    pod.send_request(through_gateway("DELETE", path)).await;
    assert_eq!(pod.apiserver.lines()[0], format!("GET {GATEWAY}{path}"));
}

#[tokio::test]
async fn a_header_that_names_no_gateway_is_refused() {
    let (pod, mut request) = (TestPod::with("").await, TestPod::request("GET /api/v1/pods", &Value::Null));
    request.headers_mut().insert(PREFIX_HEADER, "/api".parse().unwrap());
    pod.send_request(request).await.assert_refused(400, "must be a gateway's path");
}

#[tokio::test]
async fn a_cluster_is_unreachable_from_its_gateways_503_until_its_next_answer() {
    let pod = TestPod::with("").await;
    for (code, is_missed) in [(503, true), (200, false)] {
        pod.apiserver.on(&format!("GET {GATEWAY}/api/v1/pods"), code, json!({}));
        pod.send_request(through_gateway("GET", "/api/v1/pods")).await;
        assert_eq!(pod.pod.clusters.health.is_missed(&"edge".to_owned().into()), is_missed, "after a {code}");
    }
}
