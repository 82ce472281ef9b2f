//! A server that repeats replies which the apiserver once gave, far faster than it could make them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use ctrlmesh_tests::{Client, Cluster, MockServer};
use futures_util::stream;
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

use crate::wire::Encoding;

const PIECE: usize = 64 << 10;

/// Each reply, by its path and its encoding.
pub type RecordedReplies = HashMap<(String, Encoding), Bytes>;

/// Starts a server for `replies`. Like the apiserver, it sends a large reply in pieces and with no length.
pub async fn start(cluster: &Cluster, replies: RecordedReplies) -> Result<MockServer> {
    let replies = Arc::new(replies);
    MockServer::start(cluster.server_tls()?, move |request| {
        let accept = request.headers().get(ACCEPT).map(http::HeaderValue::as_bytes).unwrap_or_default();
        let is_protobuf = accept.starts_with(Encoding::Protobuf.media_type().as_bytes());
        let encoding = if is_protobuf { Encoding::Protobuf } else { Encoding::Json };
        let reply = replies.get(&(request.uri().path().to_owned(), encoding)).cloned();
        async move {
            // Answering first would reset the stream of a write, which the apiserver does not do.
            request.into_body().collect().await?;
            let mut rest = reply.context("no such reply")?;
            let body = if rest.len() < PIECE {
                Full::new(rest).boxed()
            } else {
                let piece = move || (!rest.is_empty()).then(|| rest.split_to(rest.len().min(PIECE)));
                StreamBody::new(stream::iter(std::iter::from_fn(piece).map(|it| Ok(Frame::data(it))))).boxed()
            };
            Ok(http::Response::builder().header(CONTENT_TYPE, encoding.media_type()).body(body)?)
        }
    })
    .await
}

/// The body of a reply.
pub async fn capture(client: &Client, path: &str, encoding: Encoding) -> Result<Bytes> {
    Ok(client.get(path).header("accept", encoding.media_type()).send().await?.success()?.body)
}

/// Reads a reply without keeping it, and returns its size.
pub async fn drain(client: &Client, path: &str, encoding: Encoding) -> Result<usize> {
    let mut reply = client.get(path).header("accept", encoding.media_type()).stream().await?;
    anyhow::ensure!(reply.status.is_success(), "{:?}", reply.finish().await?);
    let mut size = 0;
    while let Some(chunk) = reply.chunk().await? {
        size += chunk.len();
    }
    Ok(size)
}
