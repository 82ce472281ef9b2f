//! Calls an agent's admin port, directly or through a port-forward.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ctrlmesh_inspect::doctor::has_agent;
use ctrlmesh_plan_runner::admin_port;
use ctrlmesh_pod::installation::ADMIN_PORT;
use hyper::Method;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

use crate::cluster::{self, ConnectionArgs};
use crate::values;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The arguments that pick one pod's agent.
#[derive(Args)]
pub struct AgentArgs {
    /// The pod [default: the one that this runs in]
    #[arg(value_parser = pod_name)]
    pod: Option<String>,
    /// Without POD: the agent's admin port
    #[arg(long, conflicts_with = "pod", value_name = "ADDRESS", default_value_t = (Ipv4Addr::LOCALHOST, ADMIN_PORT).into())]
    agent: SocketAddr,
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// Parses a pod's name, also as `kubectl get -o name` prints it.
fn pod_name(text: &str) -> Result<String> {
    values::name(text.strip_prefix("pod/").unwrap_or(text))
}

impl AgentArgs {
    /// Fails if they name a pod that has no agent.
    pub async fn endpoint(&self) -> Result<AgentEndpoint> {
        let Some(name) = &self.pod else { return Ok(AgentEndpoint::Address(self.agent)) };
        let (client, namespace) = self.connection.connect().await?;
        let api = Api::namespaced(client, &namespace);
        let pod = api.get(name).await.map_err(cluster::readable_error);
        let pod = pod.with_context(|| format!("cannot read pod {name} in namespace {namespace}"))?;
        ensure!(
            has_agent(&pod),
            "pod {name} has no agent; `ctrlmesh doctor -n {namespace}` looks for the cause"
        );
        Ok(AgentEndpoint::Pod(Box::new(api), name.to_owned()))
    }
}

/// Where an agent's admin port is reached.
pub enum AgentEndpoint {
    /// An address that is dialled directly.
    Address(SocketAddr),
    /// A pod, by name. It is reached by a port-forward, which arrives on its loopback.
    Pod(Box<Api<Pod>>, String),
}

impl AgentEndpoint {
    /// Reads the agent's `subject`, which is at `path`.
    pub async fn read<T: DeserializeOwned>(&self, subject: &str, path: &str) -> Result<T> {
        self.call(Method::GET, path).await.with_context(|| self.failure("read", subject))
    }

    /// Changes the agent's `subject` as the query of `path` says, and returns what it is now.
    pub async fn change<T: DeserializeOwned>(&self, subject: &str, path: &str) -> Result<T> {
        self.call(Method::PUT, path).await.with_context(|| self.failure("change", subject))
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        let call = async {
            match self {
                Self::Address(address) => {
                    admin_port::call(TcpStream::connect(address).await?, method, path).await
                }
                Self::Pod(api, name) => admin_port::call_forwarded(api, name, method, path).await,
            }
        };
        tokio::time::timeout(TIMEOUT, call).await.context("it does not answer").flatten()
    }

    fn failure(&self, verb: &str, subject: &str) -> String {
        match self {
            Self::Address(address) => {
                format!("cannot {verb} an agent's {subject} at {address}; name a pod, or run this in its pod")
            }
            Self::Pod(_, name) => format!(
                "cannot {verb} the {subject} of pod {name}; its agent must be running and no older than this \
                 command, and you must be allowed pods/portforward"
            ),
        }
    }
}
