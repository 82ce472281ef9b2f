//! A mock server for exec, attach, port-forward and logs, for a cluster that has no kubelet.

use std::convert::Infallible;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::sync::broadcast;

use crate::{Cluster, MockServer};

/// A Node with one Pod. It accepts any upgrade and echoes what it gets; the Pod's log starts with `started`.
pub struct EchoKubelet {
    namespace: String,
    pod_path: String,
    log: broadcast::Sender<Bytes>,
    _server: MockServer,
}

impl EchoKubelet {
    /// Starts it, and registers the Node and the Pod.
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let log = broadcast::Sender::new(16);
        let lines = log.clone();
        let server =
            MockServer::start(cluster.server_tls()?, move |request| serve(request, lines.subscribe()))
                .await?;
        let name = cluster.namespace("echo").await?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": server.address().ip()}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.address().port()}},
        });
        let admin = cluster.admin();
        admin
            .create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}))
            .await?;
        let spec = json!({"nodeName": name, "containers": [{"name": "main", "image": "none"}]});
        let metadata = json!({"namespace": name, "name": "echo"});
        admin.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await?;
        Ok(Self {
            pod_path: format!("/api/v1/namespaces/{name}/pods/echo"),
            namespace: name,
            log,
            _server: server,
        })
    }

    /// The Pod's namespace. A shard must own it to open a session there.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The Pod's path at the apiserver.
    pub fn pod_path(&self) -> &str {
        &self.pod_path
    }

    /// Writes to the log of the Pod. Fails if nobody follows it.
    pub fn log(&self, text: &'static str) -> Result<()> {
        Ok(self.log.send(text.into()).map(drop)?)
    }
}

async fn serve(
    mut request: Request<Incoming>,
    log: broadcast::Receiver<Bytes>,
) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>> {
    let Some(protocol) = request.headers().get("upgrade").cloned() else {
        let later = stream::unfold(log, |mut log| async { Some((log.recv().await.ok()?, log)) });
        let lines = stream::iter([Bytes::from("started\n")]).chain(later).map(|line| Ok(Frame::data(line)));
        return Ok(Response::new(StreamBody::new(lines).boxed_unsync()));
    };
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgrade.await?));
        anyhow::Ok(tokio::io::copy(&mut reader, &mut writer).await?)
    });
    let switch = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", protocol);
    Ok(switch.body(Empty::new().boxed_unsync())?)
}
