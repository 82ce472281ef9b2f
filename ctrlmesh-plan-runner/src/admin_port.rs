//! Calls what an agent serves only on its pod's loopback.

use anyhow::{Context, Result, ensure};
use ctrlmesh_pod::installation::ADMIN_PORT;
use http_body_util::{BodyExt, Limited};
use hyper::Method;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::error::readable_error;

/// More than any agent sends, so that a pod cannot fill the manager's memory.
const MAX_REPLY_BYTES: usize = 128 << 20;

/// Calls `path` through a new port-forward. None is reused, since each carries one connection and the agent may restart.
pub async fn call_forwarded<T: DeserializeOwned>(
    pods: &Api<Pod>,
    pod: &str,
    method: Method,
    path: &str,
) -> Result<T> {
    let mut forward = pods.portforward(pod, &[ADMIN_PORT]).await.map_err(readable_error)?;
    let read =
        call(forward.take_stream(ADMIN_PORT).context("the port was not forwarded")?, method, path).await;
    forward.abort();
    read
}

/// Calls `path` over a connection to the admin port.
pub async fn call<T: DeserializeOwned>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    method: Method,
    path: &str,
) -> Result<T> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request =
        hyper::Request::builder().method(method).uri(path).header("host", "localhost").body(String::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body =
        Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
    ensure!(
        head.status.is_success(),
        "it answered {}: {}",
        head.status,
        String::from_utf8_lossy(&body).trim()
    );
    serde_json::from_slice(&body).context("the answer is not an agent's")
}
