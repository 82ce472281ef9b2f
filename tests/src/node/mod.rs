//! A real node: kubelet, containerd, runc, CNI, kube-proxy, the controller manager and the scheduler.

mod chart;
mod diagnosis;
mod log_tail;
mod processes;
mod prometheus;
mod runtime;

use std::ffi::OsStr;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use serde_json::Value;
use tokio::process::Command;

use self::processes::NodeProcesses;
pub use self::prometheus::Prometheus;
use crate::client::Client;
use crate::cluster::Cluster;
use crate::process::RunCommand;
use crate::sandbox;
use crate::wait::eventually;

/// A script may hold several waits of its own.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(600);

/// A cluster of one node, which runs real pods. Each is independent of all others, and goes when it is dropped.
///
/// Its scenario must say what `cargo xtask e2e` is to prepare, in a line of the module's comment. The node has the
/// images named there, and `busybox:test`. It can pull no others, and has no DNS.
///
/// ```no_run
/// //! Needs: node, ctrlmesh:dev, widget-operator:v1, widget-operator:v2
/// # async fn example() -> anyhow::Result<()> {
/// ctrlmesh_tests::Node::run(async |node| {
///     node.kubectl(&["run", "sleeper", "--image=busybox:test"]).await?;
///     node.ready_pod("default", "sleeper").await?;
///     assert_eq!(node.shell("kubectl exec sleeper -- hostname").await?, "sleeper\n");
///     Ok(())
/// })
/// .await
/// # }
/// ```
///
/// `CTRLMESH_KUBERNETES=1.21.2 cargo xtask e2e NAME` runs a scenario on another version.
pub struct Node {
    // Before the cluster, so that it is dropped first.
    processes: NodeProcesses,
    cluster: Cluster,
}

impl Node {
    /// The name of the Node object.
    pub const NAME: &str = "node";

    /// Runs `scenario` on a new node. If it fails or panics, prints the node's [`Self::diagnosis`].
    pub async fn run(scenario: impl AsyncFnOnce(&Self) -> Result<()>) -> Result<()> {
        let node = Self::start().await?;
        let outcome = AssertUnwindSafe(scenario(&node)).catch_unwind().await;
        if !matches!(outcome, Ok(Ok(()))) {
            eprintln!("{}", node.diagnosis().await);
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Starts a control plane and a node, and waits until pods can run.
    pub async fn start() -> Result<Self> {
        sandbox::require()?;
        ensure!(
            Path::new(sandbox::BIN).join("kubelet").exists(),
            "there is no kubelet in the sandbox; add the line `//! Needs: node` to the scenario"
        );
        let cluster = Cluster::builder().for_node().start().await?;
        let node = Self { processes: NodeProcesses::boot(&cluster, Self::NAME)?, cluster };
        node.processes.until("the node takes pods", || node.takes_pods()).await?;
        for archive in env::var_os("CTRLMESH_IMAGES").iter().flat_map(env::split_paths) {
            node.import(&Path::new(sandbox::CHECKOUT).join(archive)).await?;
        }
        Ok(node)
    }

    async fn takes_pods(&self) -> Result<()> {
        let admin = self.admin().connect().await?;
        let node = admin.read(format!("/api/v1/nodes/{}", Self::NAME)).await?;
        ensure!(is_ready(&node) && node["spec"]["taints"].is_null(), "{}", node["status"]["conditions"]);
        // This kubelet does not measure its disk, and so offers none to the sidecars that request some.
        if node["status"]["allocatable"]["ephemeral-storage"].as_str().is_none_or(|it| it == "0") {
            let disk = serde_json::json!({"ephemeral-storage": "100Gi"});
            let status = serde_json::json!({"status": {"capacity": disk, "allocatable": disk}});
            admin.merge(format!("/api/v1/nodes/{}/status", Self::NAME), status).await?;
        }
        admin.read("/api/v1/namespaces/default/serviceaccounts/default").await?;
        admin.read("/api/v1/namespaces/default/configmaps/kube-root-ca.crt").await?;
        // kube-proxy's own answer to "have you written the rules?".
        let health = ["wget", "-qO-", "http://127.0.0.1:10256/healthz"];
        self.command("busybox").args(health).run().await.map(drop)
    }

    /// Its control plane: the version, the audit log, restarts.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// A client that may do anything.
    pub fn admin(&self) -> Client {
        self.cluster.admin()
    }

    /// A program as an administrator would run it: in the (read-only) checkout, with `KUBECONFIG` set and kubectl,
    /// helm and ctrlmesh on `PATH`. It is in the node's network, so it reaches Services and pods' addresses too.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.processes.in_network(None, program);
        command.env("KUBECONFIG", self.processes.kubeconfig()).env("HOME", self.processes.home());
        command.current_dir(sandbox::CHECKOUT);
        command
    }

    /// Runs kubectl, and returns what it printed.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.command("kubectl").args(arguments).run_for(SCRIPT_TIMEOUT).await
    }

    /// Runs helm, and returns what it printed.
    pub async fn helm(&self, arguments: &[&str]) -> Result<String> {
        self.command("helm").args(arguments).run_for(SCRIPT_TIMEOUT).await
    }

    /// Runs a bash script up to its first failure, and returns what it printed. It may write under `$HOME`.
    pub async fn shell(&self, script: &str) -> Result<String> {
        self.command("bash").args(["-euo", "pipefail", "-c", script]).run_for(SCRIPT_TIMEOUT).await
    }

    /// Applies YAML or JSON manifests with kubectl.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        let file = self.processes.home().join(sandbox::unique("manifests"));
        fs::write(&file, manifests)?;
        self.command("kubectl").args(["apply", "--filename"]).arg(file).run().await.map(drop)
    }

    /// Waits until the object or list at the API path `path` satisfies `condition`, and returns it.
    pub async fn until(&self, what: &str, path: &str, condition: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(what, || async {
            let object = self.admin().read(path).await?;
            ensure!(condition(&object), "the status of {path} is {}", object["status"]);
            Ok(object)
        })
        .await
    }

    /// Waits until a pod is Ready, and returns it.
    pub async fn ready_pod(&self, namespace: &str, name: &str) -> Result<Value> {
        self.until(&format!("pod {name} is ready"), &pod_path(namespace, name), is_ready).await
    }

    /// Waits until a label selector matches exactly `count` pods, all of them Ready, and returns them.
    pub async fn ready_pods(&self, namespace: &str, selector: &str, count: usize) -> Result<Vec<Value>> {
        let path =
            format!("/api/v1/namespaces/{namespace}/pods?labelSelector={}", selector.replace(' ', "+"));
        eventually(&format!("{count} pods with {selector} are ready"), || async {
            let list = self.admin().read(&path).await?;
            let pods = list["items"].as_array().context("the reply is no list")?;
            let ready = pods.iter().filter(|pod| is_ready(pod)).count();
            ensure!(ready == count && pods.len() == count, "{ready} of {} are", pods.len());
            Ok(pods.clone())
        })
        .await
    }

    /// Where a file of the node, under `/var` or `/run`, is for the test process.
    pub fn host_path(&self, path: &str) -> PathBuf {
        self.processes.dir().join(path.trim_start_matches('/'))
    }
}

fn pod_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

/// Whether a pod or a node has the condition Ready, and is not on its way out.
fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    object["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
