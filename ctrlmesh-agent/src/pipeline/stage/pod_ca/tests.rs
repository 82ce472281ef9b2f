//! Tests that the pod's private CA stays out of the cluster.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::testing::TestPod;
use crate::testing::policies::limit;

const CREATE: &str = "POST /api/v1/namespaces/east/secrets";

#[tokio::test]
async fn a_secret_with_the_pods_ca_is_neither_sent_nor_charged() {
    let pod = TestPod::with(&limit(2, "create", "secrets")).await;
    let secret = json!({"data": {"ca.crt": STANDARD.encode(&pod.authority)}});
    pod.send_json(CREATE, &secret).await.assert_refused(403, "private CA");
    assert_eq!((pod.apiserver.lines(), pod.tokens()), (vec![], 2));
}

#[tokio::test]
async fn a_long_body_with_the_ca_at_its_end_never_arrives_whole() {
    let pod = TestPod::with("").await;
    let secret = json!({"stringData": {"a": "x".repeat(200_000), "b": pod.authority}});
    pod.send_json(CREATE, &secret).await.assert_refused(403, "private CA");
    assert_eq!(pod.apiserver.lines(), [""; 0]);
}

#[tokio::test]
async fn another_pods_ca_may_be_written() {
    let (pod, other) = (TestPod::with("").await, TestPod::with("").await);
    pod.send_json(CREATE, &json!({"stringData": {"ca.crt": other.authority}})).await;
    assert_eq!(pod.apiserver.writes(), [CREATE]);
}
