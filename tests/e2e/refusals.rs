//! A refusal is an ordinary answer: it arrives whole and leaves the connection usable.

use std::convert::Infallible;

use bytes::Bytes;
use ctrlmesh_tests::manifest::{file, resource, shard};
use ctrlmesh_tests::{Backend, Client, Cluster, Protocol, Result, json};
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;

const JSON: &str = "application/json";
const PIECE: usize = 64 << 10;

/// An object, and white space up to `size`.
fn padded(size: usize) -> Bytes {
    let mut body = br#"{"metadata": {"name": "large"}}"#.to_vec();
    body.resize(size, b' ');
    body.into()
}

/// Posts bodies of up to 3 MiB to `path`, all on one connection for each protocol, and expects a `Status` with `code`
/// for each. A body of unknown length is among them.
pub async fn assert_refused_in_good_order(client: &Client, path: &str, code: u16) -> Result<()> {
    for protocol in Protocol::BOTH {
        let client = client.protocol(protocol).connect().await?;
        let pieces = stream::iter([padded(PIECE), Bytes::from(vec![b' '; 8 * PIECE])]).map(Frame::data);
        let sized = |size| client.post(path).body(JSON, padded(size));
        let chunked = client.post(path).streamed_body(JSON, StreamBody::new(pieces.map(Ok::<_, Infallible>)));
        for request in [sized(200 << 10), sized(3 << 20), chunked, sized(100)] {
            let reply = request.send().await?;
            assert_eq!(reply.status, code, "{protocol:?}: {reply:?}");
            assert_eq!(reply.json()?["code"], code, "{protocol:?}: {reply:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn each_kind_of_refusal_survives_a_large_body() -> Result<()> {
    let on = |resource: &str| json!([{"verbs": ["create"], "resources": [resource]}]);
    let rule = json!({"name": "stop", "triggerPolicy": "ForceOpened", "resourceRules": on("secrets")});
    let fault = json!({"abort": {"httpStatus": 503}, "resourceRules": on("services")});
    let policy = file(&[
        resource("CircuitBreaker", "careful", json!({"rateLimitings": [rule]})),
        resource("FaultInjection", "drill", json!({"httpFault": [fault]})),
    ]);
    let pod = Cluster::shared().await?.pod(Backend::Auto).policy(policy).start().await?;
    let (client, core) = (pod.client()?, format!("/api/v1/namespaces/{}", pod.namespace()));
    assert_refused_in_good_order(&client, &format!("{core}/secrets"), 429).await?;
    assert_refused_in_good_order(&client, &format!("{core}/services"), 503).await?;

    for writes in ["Paused", "DryRun"] {
        pod.set_policy(file(&[resource("CircuitBreaker", "careful", json!({"writes": writes}))])).await?;
        assert_refused_in_good_order(&client, &format!("{core}/serviceaccounts/a/token"), 429).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_write_outside_the_shard_is_refused_in_the_same_way() -> Result<()> {
    let pod =
        Cluster::shared().await?.pod(Backend::Auto).policy(file(&[shard("east", &["mine"])])).start().await?;
    assert_refused_in_good_order(&pod.client()?, "/api/v1/namespaces/default/configmaps", 403).await
}

#[tokio::test]
async fn a_body_that_stalls_holds_its_refusal_back_only_for_a_moment() -> Result<()> {
    let policy = file(&[resource("CircuitBreaker", "careful", json!({"writes": "Paused"}))]);
    let pod = Cluster::shared().await?.pod(Backend::Auto).policy(policy).start().await?;
    let refused = async |protocol| {
        let start = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from_static(b"{")))]);
        let request = pod.client()?.protocol(protocol).post("/api/v1/namespaces/default/secrets");
        let reply = request.streamed_body(JSON, StreamBody::new(start.chain(stream::pending()))).stream();
        anyhow::Ok(reply.await?.status.as_u16())
    };
    assert_eq!(tokio::try_join!(refused(Protocol::Http1), refused(Protocol::Http2))?, (429, 429));
    Ok(())
}
