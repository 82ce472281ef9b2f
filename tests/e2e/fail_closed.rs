//! What the agent cannot decide on or cannot filter fails. It never passes unfiltered, or as a shorter list.

use std::io;

use anyhow::Context;
use bytes::Bytes;
use ctrlmesh_tests::manifest::{PROTOBUF, file, protobuf_envelope, protobuf_field, shard};
use ctrlmesh_tests::{Backend, Cluster, MockServer, Pod, Protocol, Result, on_each_backend};
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;

on_each_backend!(
    with_the_agent_gone_nothing_passes,
    a_pod_with_two_shards_is_refused_with_the_reason,
    a_reply_that_cannot_be_filtered_is_withheld,
    a_cut_off_list_is_an_error,
);

async fn with_the_agent_gone_nothing_passes(backend: Backend) -> Result<()> {
    let pod = Cluster::shared().await?.pod(backend).start().await?;
    let client = pod.client()?;
    pod.agent().kill();
    let error = client.read("/version").await.err().context("it passed")?;
    assert!(format!("{error:#}").contains("Connection refused"), "{error:#}");

    // This client loaded ca.crt before the restart.
    pod.agent().start().await?;
    client.read("/version").await.map(drop)
}

async fn a_pod_with_two_shards_is_refused_with_the_reason(backend: Backend) -> Result<()> {
    let both = file(&[shard("east", &["default"]), shard("west", &["kube-system"])]);
    let pod = Cluster::shared().await?.pod(backend).policy(both).install().await?;
    pod.agent().start_unready().await?;

    let (readiness, reply) =
        (pod.admin("/readyz").await?, pod.client()?.get("/api/v1/namespaces").send().await?);
    assert_eq!((readiness.status.as_u16(), reply.status.as_u16()), (503, 429));
    assert_eq!(reply.header("retry-after"), Some("1"));
    for text in [readiness.text(), reply.text()] {
        assert!(text.contains("ShardingConfig/east") && text.contains("ShardingConfig/west"), "{text}");
    }

    pod.set_policy(shard("east", &["default"]).to_string()).await?;
    assert_eq!(pod.client()?.get("/api/v1/namespaces").send().await?.names()?, ["default"]);
    Ok(())
}

/// How a mock's reply ends.
#[derive(Clone, Copy)]
enum ReplyEnd {
    Cleanly,
    ByReset,
}

/// A sharded pod whose apiserver answers everything with these headers and this body.
async fn answered_with(
    backend: Backend,
    header: (&'static str, &'static str),
    body: impl Into<Bytes>,
    end: ReplyEnd,
) -> Result<(Pod, MockServer)> {
    let (cluster, body) = (Cluster::shared().await?, body.into());
    let mock = MockServer::start(cluster.server_tls()?, move |_| {
        let reset = stream::once(async {
            tokio::task::yield_now().await;
            Err(io::Error::other("cut"))
        });
        let frames = stream::iter([Ok(Frame::data(body.clone()))]);
        let frames = frames.chain(reset.take(usize::from(matches!(end, ReplyEnd::ByReset))));
        async move { Ok(http::Response::builder().header(header.0, header.1).body(StreamBody::new(frames))?) }
    });
    let mock = mock.await?;
    let pod = cluster.pod(backend).apiserver(mock.address()).policy(shard("a", &["own"]).to_string());
    Ok((pod.start().await?, mock))
}

/// Fails if `path` gives a reply that a client would take for a success, or any foreign byte.
async fn assert_fails(pod: &Pod, path: &str) -> Result<()> {
    for protocol in Protocol::BOTH {
        let Ok(mut reply) = pod.client()?.protocol(protocol).get(path).stream().await else { continue };
        let mut seen = Vec::new();
        let ended_cleanly = loop {
            match reply.chunk().await {
                Ok(Some(chunk)) => seen.extend(chunk),
                end => break end.is_ok(),
            }
        };
        let seen = String::from_utf8_lossy(&seen);
        assert!(
            reply.status == 502 || !ended_cleanly,
            "{protocol:?} {path} answered {}: {seen}",
            reply.status
        );
        assert!(!seen.contains("foreign"), "{seen}");
    }
    Ok(())
}

const JSON: (&str, &str) = ("content-type", "application/json");

async fn a_reply_that_cannot_be_filtered_is_withheld(backend: Backend) -> Result<()> {
    for (header, body, path) in [
        (("content-type", "text/csv"), "foreign,x", "/api/v1/pods"),
        (("content-encoding", "gzip"), "foreign", "/api/v1/pods"),
        (JSON, r#"{"items":[{"spec":"foreign"}]}"#, "/api/v1/pods"),
        (JSON, r#"{"type":"ADDED","object":{"spec":"foreign"}}"#, "/api/v1/pods?watch=1"),
    ] {
        let (pod, _mock) = answered_with(backend, header, body, ReplyEnd::Cleanly).await?;
        assert_fails(&pod, path).await?;
        if header.1 == "gzip" {
            assert!(pod.client()?.get(path).send().await?.text().contains("compressed"));
        }
        // The mock does answer: a get is never filtered.
        assert_eq!(pod.client()?.get("/api/v1/namespaces/other/pods/x").send().await?.text(), body);
    }
    Ok(())
}

async fn a_cut_off_list_is_an_error(backend: Backend) -> Result<()> {
    let json = r#"{"kind":"PodList","items":[{"metadata":{"name":"a","namespace":"own"}}"#;
    let metadata = [protobuf_field(1, b"a"), protobuf_field(3, b"own")].concat();
    let item = protobuf_field(2, &protobuf_field(1, &metadata));
    let protobuf = [protobuf_envelope("v1", "PodList", 2 * item.len()), item].concat();

    for end in [ReplyEnd::Cleanly, ReplyEnd::ByReset] {
        for (header, body) in [(JSON, json.into()), (("content-type", PROTOBUF), protobuf.clone())] {
            let (pod, _mock) = answered_with(backend, header, body, end).await?;
            assert_fails(&pod, "/api/v1/pods").await?;
            if matches!(end, ReplyEnd::ByReset) {
                assert_fails(&pod, "/api/v1/namespaces/own/pods").await?;
            }
        }
    }
    Ok(())
}
