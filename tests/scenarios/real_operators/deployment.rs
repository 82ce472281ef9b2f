//! An operator's Deployment, in stand-in pods. This plays its controllers and its kubelet.

use std::time::{Duration, Instant};

use anyhow::ensure;
use ctrlmesh_api::resource::{API_VERSION, keys};
use ctrlmesh_tests::operator::OperatorProcess;
use ctrlmesh_tests::{Backend, Client, Cluster, Pod, PodBuilder, Result, Value, json};
use tokio::process::Command;

use super::subjects::OperatorUnderTest;
use super::{LONG_TIMEOUT, documented, items, text};

const TEMPLATE_HASH: &str = "v1";

pub struct Deployment {
    cluster: Cluster,
    admin: Client,
    name: &'static str,
    pub command: fn(&Pod) -> Command,
    rules: Value,
    /// Its root, which [`Self::shard`] applies.
    pub root: Value,
    replicas: Vec<Replica>,
    created: usize,
}

struct Replica {
    /// None until the agent is ready, as under the sidecar's startup probe.
    operator: Option<OperatorProcess>,
    pod: Pod,
}

impl Deployment {
    /// Installs the operator, with no pod yet.
    pub async fn install<S: OperatorUnderTest>(cluster: &Cluster) -> Result<Self> {
        let admin = cluster.admin();
        let this = Self {
            cluster: cluster.clone(),
            rules: S::install(&admin).await?,
            admin,
            name: S::NAME,
            command: S::command,
            root: documented("operators.md", S::NAME)?,
            replicas: Vec::new(),
            created: 0,
        };
        cluster.ensure_namespace(this.namespace()).await?;
        Ok(this)
    }

    /// Runs one pod outside the mesh.
    pub async fn run_unmeshed(&mut self) -> Result<()> {
        let pod = self.next_pod().create().await?;
        self.run_in(pod)
    }

    /// Runs one pod in the mesh, with no shard.
    pub async fn run_unsharded(&mut self) -> Result<()> {
        let pod = self.next_meshed_pod().start().await?;
        self.run_in(pod)
    }

    /// Divides it into `shards` of one pod, and replaces the pods that the manager deletes until all is well.
    pub async fn shard(&mut self, shards: usize) -> Result<()> {
        self.root["spec"]["root"]["auto"]["shardingSize"] = shards.into();
        self.admin.apply(self.manifest(shards)).await?;
        self.admin.apply(self.root.clone()).await?;
        self.settle(shards, |_| true).await
    }

    /// Sets its replicas under a root that follows them, and replaces pods until the handover is over.
    pub async fn scale(&mut self, replicas: usize) -> Result<()> {
        self.admin.apply(self.manifest(replicas)).await?;
        for surplus in self.replicas.iter().skip(replicas) {
            self.admin.delete(self.path(&surplus.pod)).send().await?.success()?;
        }
        self.settle(replicas, |condition| condition == "Settled").await
    }

    async fn settle(&mut self, shards: usize, counts: fn(&str) -> bool) -> Result<()> {
        let deadline = Instant::now() + LONG_TIMEOUT;
        loop {
            self.reconcile(shards).await?;
            match self.ensure_conditions(counts).await {
                Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(500)).await,
                outcome => return outcome,
            }
        }
    }

    fn path(&self, pod: &Pod) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace(), pod.name())
    }

    /// Fails unless every operator runs, and every condition of the root is True: none says that anything is stuck.
    pub async fn ensure_healthy(&self) -> Result<()> {
        self.ensure_conditions(|_| true).await
    }

    async fn ensure_conditions(&self, counts: fn(&str) -> bool) -> Result<()> {
        let path =
            format!("/apis/{API_VERSION}/namespaces/{}/shardingconfigs/{}", self.namespace(), self.name);
        let root = self.admin.read(path).await?;
        let status = &root["status"];
        let is_current = status["observedGeneration"] == root["metadata"]["generation"]
            && status["root"]["shardingSize"] == self.replicas.len();
        let is_well =
            items(&status["conditions"]).all(|it| it["status"] == "True" || !counts(text(&it["type"])));
        ensure!(is_current && is_well, "the root's status is {status:#}");
        self.ensure_running()
    }

    /// Fails if an operator has not started, or has exited.
    pub fn ensure_running(&self) -> Result<()> {
        for Replica { operator, pod } in &self.replicas {
            ensure!(operator.as_ref().is_some_and(|it| it.pid().is_ok()), "{} is not running", pod.name());
        }
        Ok(())
    }

    pub fn pods(&self) -> Vec<&Pod> {
        self.replicas.iter().map(|replica| &replica.pod).collect()
    }

    pub fn namespace(&self) -> &str {
        text(&self.root["metadata"]["namespace"])
    }

    async fn reconcile(&mut self, replicas: usize) -> Result<()> {
        for mut replica in std::mem::take(&mut self.replicas) {
            let path = self.path(&replica.pod);
            if self.admin.get(&path).send().await?.status == 404 {
                if let Some(operator) = &replica.operator {
                    operator.stop().await?;
                }
                replica.pod.agent().stop().await?;
                continue;
            }
            if replica.operator.is_none() && replica.pod.admin("/readyz").await?.status.is_success() {
                replica.operator = Some(OperatorProcess::start(&mut (self.command)(&replica.pod))?);
                let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                self.admin.merge(format!("{path}/status"), json!({"status": status})).await?;
            }
            self.replicas.push(replica);
        }
        while self.replicas.len() < replicas {
            let pod = self.next_meshed_pod().install().await?;
            pod.agent().start_unready().await?;
            self.replicas.push(Replica { operator: None, pod });
        }
        Ok(())
    }

    fn run_in(&mut self, pod: Pod) -> Result<()> {
        let operator = Some(OperatorProcess::start(&mut (self.command)(&pod))?);
        self.replicas.push(Replica { operator, pod });
        Ok(())
    }

    fn next_pod(&mut self) -> PodBuilder {
        self.created += 1;
        let name = format!("{}-{TEMPLATE_HASH}-{:05}", self.name, self.created);
        self.cluster.pod(Backend::Auto).namespace(self.namespace()).name(name).rbac(self.rules.clone())
    }

    fn next_meshed_pod(&mut self) -> PodBuilder {
        let pod = self.next_pod().label(keys::POD_TEMPLATE_HASH, TEMPLATE_HASH);
        pod.managed("ReplicaSet", &format!("{}-{TEMPLATE_HASH}", self.name))
    }

    /// It is paused, so that a kube-controller-manager under test makes no pods for it.
    fn manifest(&self, replicas: usize) -> Value {
        let labels = json!({"app": "operator"});
        let containers = json!([{"name": "operator", "image": "operator"}]);
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"namespace": self.namespace(), "name": self.name},
            "spec": {
                "paused": true, "replicas": replicas, "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
            },
        })
    }
}
