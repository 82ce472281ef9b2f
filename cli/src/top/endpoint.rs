//! Fetches an agent's activity from its admin port, directly or through a port-forward.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ctrlmesh_inspect::doctor::has_agent;
use ctrlmesh_plan_runner::admin_port;
use ctrlmesh_policy::activity::{self, AgentActivity};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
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
                Self::Address(address) => {
                    admin_port::get(TcpStream::connect(address).await?, activity::PATH).await
                }
                Self::Pod(api, name) => admin_port::get_forwarded(api, name, activity::PATH).await,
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
