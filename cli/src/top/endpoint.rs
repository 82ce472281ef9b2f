//! Fetches an agent's activity from its admin port, directly or through a port-forward.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ctrlmesh_inspect::doctor::has_agent;
use ctrlmesh_pod::installation::ADMIN_PORT;
use ctrlmesh_policy::activity::{self, AgentActivity};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::cluster::{self, ConnectionArgs};
use crate::values;

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// Where an agent's admin port is reached.
pub enum AgentEndpoint {
    /// An address that is dialled directly.
    Address(SocketAddr),
    /// A pod, by name. It is reached by a port-forward, which arrives on its loopback.
    Pod(Box<Api<Pod>>, String),
}

/// Parses a pod's name, also as `kubectl get -o name` prints it.
pub fn pod(text: &str) -> Result<String> {
    values::name(text.strip_prefix("pod/").unwrap_or(text))
}

impl AgentEndpoint {
    /// The admin port of the pod `name`. Fails unless that pod has an agent.
    pub async fn pod(connection: &ConnectionArgs, name: &str) -> Result<Self> {
        let (client, namespace) = connection.connect().await?;
        let api = Api::namespaced(client, &namespace);
        let pod = api.get(name).await.map_err(cluster::readable_error);
        let pod = pod.with_context(|| format!("cannot read pod {name} in namespace {namespace}"))?;
        ensure!(
            has_agent(&pod),
            "pod {name} has no agent; `ctrlmesh doctor -n {namespace}` looks for the cause"
        );
        Ok(Self::Pod(Box::new(api), name.to_owned()))
    }

    /// Fetches the agent's activity once.
    pub async fn read(&self) -> Result<AgentActivity> {
        let read = async {
            match self {
                Self::Address(address) => fetch(TcpStream::connect(address).await?).await,
                Self::Pod(api, name) => forward(api, name).await,
            }
        };
        let read = tokio::time::timeout(FETCH_TIMEOUT, read).await.context("it does not answer").flatten();
        read.with_context(|| match self {
            Self::Address(address) => {
                format!("cannot read an agent's activity at {address}; name a pod, or run this in its pod")
            }
            Self::Pod(_, name) => format!(
                "cannot read the activity of pod {name}; its agent must be running, and you must be allowed pods/portforward"
            ),
        })
    }
}

/// Fetches through a new port-forward. None is reused, since each carries one connection and the agent may restart.
async fn forward(api: &Api<Pod>, name: &str) -> Result<AgentActivity> {
    let mut forward = api.portforward(name, &[ADMIN_PORT]).await.map_err(cluster::readable_error)?;
    let read = fetch(forward.take_stream(ADMIN_PORT).context("the port was not forwarded")?).await;
    forward.abort();
    read
}

/// Requests the activity over a connection to the admin port.
async fn fetch(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<AgentActivity> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = hyper::Request::get(activity::PATH).header("host", "localhost").body(String::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    ensure!(
        head.status.is_success(),
        "it answered {}: {}",
        head.status,
        String::from_utf8_lossy(&body).trim()
    );
    serde_json::from_slice(&body).context("the answer is not an agent's")
}
