//! Installs the Helm chart on a real node, and makes client pods to test it with.

use std::fs;

use anyhow::Result;
use ctrlmesh_pod::inject::{self, AgentMode};
use serde_json::{Value, json};

use super::{Node, pod_path};
use crate::pod::Backend;

/// Where the node has kubectl and busybox, for [`Node::client_pod`] to mount.
const TOOLS: &str = "/var/lib/test-tools";

impl Node {
    /// The manager's namespace.
    pub const SYSTEM: &str = "ctrlmesh-system";

    /// Selects the pods of node mode's DaemonSet.
    pub const AGENTS: &str = "app.kubernetes.io/component=node";

    /// Waits until the DaemonSet has one pod, which is ready, and returns its name.
    pub async fn agent(&self) -> Result<String> {
        let pod = self.ready_pods(Self::SYSTEM, Self::AGENTS, 1).await?.remove(0);
        Ok(pod["metadata"]["name"].as_str().unwrap_or_default().to_owned())
    }

    /// A meshed pod's metrics, from its sidecar or from the DaemonSet.
    pub async fn metrics(&self, namespace: &str, pod: &str) -> Result<String> {
        let scrape = async |namespace: &str, pod: &str| {
            let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}:5441/proxy/metrics");
            anyhow::Ok(self.admin().get(path).send().await?.success()?.text())
        };
        if inject::wait_container(&self.admin().read(pod_path(namespace, pod)).await?).is_none() {
            return scrape(namespace, pod).await;
        }
        let (all, own) = (
            scrape(Self::SYSTEM, &self.agent().await?).await?,
            format!(r#"namespace="{namespace}",pod="{pod}""#),
        );
        Ok(all.split_inclusive('\n').filter(|line| line.contains(&own)).collect())
    }

    /// Installs or upgrades the chart with the image `ctrlmesh:dev`, and waits for it. Each setting is a `--set`.
    pub async fn install_chart(&self, settings: &[&str]) -> Result<()> {
        let mut arguments = vec!["upgrade", "--install", "ctrlmesh", "deploy/helm/ctrlmesh", "--wait"];
        arguments.extend(["--namespace", Self::SYSTEM, "--create-namespace", "--set", "image.tag=dev"]);
        arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
        self.helm(&arguments).await?;
        if settings.contains(&"manager.replicas=0") {
            return Ok(());
        }
        self.until_the_manager_is_reachable().await
    }

    /// Waits until kube-proxy routes the webhooks' Service, which is a moment after Helm has seen the pods ready.
    pub async fn until_the_manager_is_reachable(&self) -> Result<()> {
        let connect = format!(
            "exec 3<>/dev/tcp/$(kubectl get service ctrlmesh-manager -n {} -o jsonpath={{.spec.clusterIP}})/443",
            Self::SYSTEM
        );
        crate::eventually("the manager's Service takes connections", || self.shell(&connect)).await.map(drop)
    }

    /// Installs the chart with one manager, for pods in this mode and on this backend.
    pub async fn install_chart_for(&self, mode: AgentMode, backend: Backend) -> Result<()> {
        let mode = if mode == AgentMode::Node { "mode=node" } else { "mode=sidecar" };
        self.install_chart(&[mode, &format!("injection.backend={}", backend.flag()), "manager.replicas=1"])
            .await
    }

    /// Lets pods reach the test's other hosts and clusters, which have no route back to them.
    pub async fn let_pods_out(&self) -> Result<()> {
        self.shell("iptables-nft -t nat -A POSTROUTING -s 10.244.0.0/16 -o eth0 -j MASQUERADE")
            .await
            .map(drop)
    }

    /// Makes the namespace `name`, whose default account is an administrator, and readies [`Self::client_pod`].
    pub async fn client_namespace(&self, name: &str) -> Result<()> {
        let tools = self.host_path(TOOLS);
        fs::create_dir_all(&tools)?;
        let found = self.shell("command -v kubectl busybox").await?;
        for (name, path) in ["kubectl", "busybox"].into_iter().zip(found.lines()) {
            fs::copy(path, tools.join(name))?;
        }
        self.shell(&format!(
            "kubectl create namespace {name}
             kubectl create clusterrolebinding {name} --clusterrole=cluster-admin --serviceaccount={name}:default
             until kubectl get -n {name} serviceaccount/default configmap/kube-root-ca.crt; do sleep 0.2; done"
        ))
        .await
        .map(drop)
    }

    /// A pod that asks to be meshed, and runs [`Self::client_container`].
    pub fn client_pod(namespace: &str, name: &str, script: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": namespace, "name": name, "labels": {"ctrlmesh.kusionstack.io/enable-proxy": "true"}},
            "spec": {
                "containers": [Self::client_container("main", script)],
                "volumes": [{"name": "tools", "hostPath": {"path": TOOLS}}],
            },
        })
    }

    /// A container that runs a shell script with stock kubectl. `stay` waits there for SIGTERM.
    pub fn client_container(name: &str, script: &str) -> Value {
        let script = format!("trap exit TERM; stay() {{ busybox sleep 86400 & wait; }}; {script}");
        json!({
            "name": name,
            // For its C library, which kubectl may need.
            "image": "ctrlmesh:dev",
            "command": ["/tools/busybox", "sh", "-ec", script],
            "env": [{"name": "PATH", "value": "/tools"}],
            "securityContext": {"runAsUser": 1000},
            "volumeMounts": [{"name": "tools", "mountPath": "/tools"}],
        })
    }
}
