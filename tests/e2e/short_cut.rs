//! Frequent gets and lists travel to the apiserver over HTTP/1.1, and nothing else does.

use bytes::Bytes;
use ctrlmesh_tests::{Backend, Client, Cluster, MockServer, Pod, Result, until};
use http::Version;
use http_body_util::Full;

const OBJECT: &str = "/api/v1/namespaces/shop/pods/web";

/// A pod whose short cut is open. Its apiserver answers with the protocol that a request came in, and on HTTP/1.1
/// hangs up on one that has the header `x-break`.
async fn warmed_up() -> Result<(Pod, Client, MockServer)> {
    let cluster = Cluster::shared().await?;
    let mock = MockServer::start(cluster.server_tls()?, |request| async move {
        anyhow::ensure!(request.version() == Version::HTTP_2 || !request.headers().contains_key("x-break"));
        Ok(http::Response::new(Full::<Bytes>::from(format!("{:?}", request.version()))))
    });
    let mock = mock.await?;
    let pod = cluster.pod(Backend::Auto).apiserver(mock.address()).start().await?;
    let client = pod.client()?.connect().await?;
    until("a get takes the short cut", || async {
        Ok(client.get(OBJECT).send().await?.text() == "HTTP/1.1")
    })
    .await?;
    Ok((pod, client, mock))
}

#[tokio::test]
async fn what_must_not_be_repeated_or_may_never_end_stays_on_http2() -> Result<()> {
    let (_pod, client, _mock) = warmed_up().await?;
    let requests = [
        client.delete(OBJECT),
        client.put(OBJECT).body("application/json", "{}"),
        client.get(OBJECT).body("application/json", "{}"),
        client.get(format!("{OBJECT}/log?follow=true")),
        client.get(format!("{OBJECT}/proxy/reset")),
        client.get("/api/v1/pods?watch=1"),
        client.get("/apis/coordination.k8s.io/v1/namespaces/shop/leases/lock"),
        (0..40).fold(client.get(OBJECT), |request, _| request.header("impersonate-group", "many")),
    ];
    for request in requests {
        let reply = request.send().await?;
        assert_eq!(reply.text(), "HTTP/2.0", "{reply:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_read_that_fails_on_the_short_cut_is_answered_all_the_same() -> Result<()> {
    let (_pod, client, _mock) = warmed_up().await?;
    assert_eq!(client.get(OBJECT).header("x-break", "1").send().await?.success()?.text(), "HTTP/2.0");
    Ok(())
}
