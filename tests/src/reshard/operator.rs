//! Installs and reshards the example operator as an administrator would, and disrupts it meanwhile.

use std::time::Duration;

use crate::manifest::resource;
use crate::{Client, Node, Result, Value, json};
use anyhow::{Context, ensure};
use ctrlmesh_api::resource::{API_VERSION, keys};
use tokio::time::{Instant, sleep};

use super::setup::ReshardSetup;
use super::widgets::WidgetLoad;

pub const NAMESPACE: &str = "widget-system";
/// A shard's leader lock is this, its number, and `-normal`.
pub const LOCK: &str = "widget-operator-lock---widgets-";
/// Longer than a silent pod holds a handover up, with the manager's own Lease to wait for on top.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(500);

/// The example operator's workload and its root.
pub struct ShardedOperator<'a> {
    node: &'a Node,
    admin: Client,
    setup: ReshardSetup,
}

/// A pod whose packets to and from the apiserver vanish.
pub struct IsolatedPod {
    pub pod: String,
    address: String,
}

impl<'a> ShardedOperator<'a> {
    /// Installs ctrlmesh, the operator, and a root for this many `shards`.
    pub async fn install(node: &'a Node, setup: ReshardSetup, shards: u32) -> Result<Self> {
        node.install_chart(&[&format!("mode={}", setup.mode), "manager.replicas=1"]).await?;
        node.shell(
            "kubectl apply -f examples/operator/deploy/crd.yaml -f examples/operator/deploy/rbac.yaml
             kubectl create clusterrole secrets --verb=list,watch,create,update --resource=secrets,configmaps
             kubectl create clusterrolebinding secrets --clusterrole=secrets --serviceaccount=widget-system:widget-operator",
        )
        .await?;
        let this = Self { node, admin: node.admin(), setup };
        this.apply_root(shards).await?;
        let variable = if setup.by_object { "MAKE_CONFIG_MAPS" } else { "CACHE_SECRETS" };
        let operator = json!({"name": "operator", "env": [{"name": variable, "value": "1"}]});
        let template =
            json!({"metadata": {"labels": {keys::ENABLE_PROXY: "true"}}, "spec": {"containers": [operator]}});
        let patch = json!({"spec": {"replicas": shards * setup.replicas, "template": template}});
        let manifest = format!("examples/operator/deploy/{}.yaml", setup.workload.to_lowercase());
        node.apply(
            &node
                .kubectl(&["patch", "--local", "-f", &manifest, "-o=json", "-p", &patch.to_string()])
                .await?,
        )
        .await?;
        Ok(this)
    }

    /// Begins a handover as the manual says: first the pods that it needs, and then the edit.
    pub(super) async fn reshard(&self, shards: u32) -> Result<()> {
        let pods = shards * self.setup.replicas;
        if self.admin.read(self.workload()).await?["spec"]["replicas"].as_u64() < Some(pods.into()) {
            self.scale(pods).await?;
            let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
            poll_until("the new pods' agents report", async || {
                let leases = self.admin.read(&leases).await?;
                let reports = items(&leases["items"])
                    .filter(|it| it["metadata"]["annotations"][keys::REPORT].is_string());
                let count = reports.count();
                ensure!(count >= pods as usize, "{count} do");
                Ok(())
            })
            .await?;
        }
        self.apply_root(shards).await
    }

    /// Scales the workload as an autoscaler does, and waits until the root has followed and each shard is at work.
    pub(super) async fn autoscale(&self, shards: u32, widgets: &WidgetLoad) -> Result<()> {
        self.scale_alone(shards).await?;
        self.until_reconciled(widgets, shards, |_| true).await
    }

    /// Scales the workload, and waits until the root has followed and each pod is ready.
    pub async fn scale_alone(&self, shards: u32) -> Result<()> {
        let (workload, pods) =
            (format!("{}/widget-operator", self.setup.workload), shards * self.setup.replicas);
        self.node.kubectl(&["scale", &workload, "-n", NAMESPACE, &format!("--replicas={pods}")]).await?;
        let root = resource_path("shardingconfigs", "widgets");
        poll_until(&format!("the root has {shards} shards"), async || {
            let root = self.admin.read(&root).await?;
            let is_unedited = root["metadata"]["generation"] == 1;
            ensure!(is_unedited && root["status"]["root"]["shardingSize"] == shards, "{root}");
            Ok(())
        })
        .await?;
        self.until_condition(&root, "Settled").await?;
        self.node.ready_pods(NAMESPACE, "app=widget-operator", pods as usize).await.map(drop)
    }

    /// Waits for the handover to `shards` to end and for each to be at work, and removes the pods that are left over.
    pub(super) async fn finish(&self, shards: u32, widgets: &WidgetLoad) -> Result<()> {
        self.until_condition(&resource_path("shardingconfigs", "widgets"), "Settled").await?;
        // A Deployment removes unready pods first, which by then are only those that have no shard.
        self.until_reconciled(widgets, shards, |_| true).await?;
        let pods = shards * self.setup.replicas;
        self.scale(pods).await?;
        self.node.ready_pods(NAMESPACE, "app=widget-operator", pods as usize).await.map(drop)
    }

    /// Waits until the leader of each chosen shard has reconciled its Widgets, as they are now or later.
    pub(super) async fn until_reconciled(
        &self,
        widgets: &WidgetLoad,
        shards: u32,
        is_chosen: fn(u32) -> bool,
    ) -> Result<()> {
        let before = widgets.read().await?;
        poll_until(&format!("the Widgets are reconciled by {shards} shards"), async || {
            let widgets = widgets.read().await?;
            for shard in (1..=shards).filter(|shard| is_chosen(*shard)) {
                let leader = self.leader(shard).await?;
                for (namespace, before) in
                    before.iter().filter(|(it, _)| self.setup.shard_of(it, shards) == shard)
                {
                    let status = &widgets.get(namespace).context("a Widget has gone")?["status"];
                    let is_current =
                        status["observedGeneration"].as_u64() >= before["metadata"]["generation"].as_u64();
                    ensure!(
                        is_current && status["reconciledBy"] == leader,
                        "{namespace} is {leader}'s, and has {status}"
                    );
                }
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn until_waiting_for(&self, pod: &str) -> Result<()> {
        poll_until(&format!("the root's status names {pod}"), async || {
            let root = self.admin.read(resource_path("shardingconfigs", "widgets")).await?;
            ensure!(
                items(&root["status"]["waitingFor"]).any(|it| it["podName"] == pod),
                "{}",
                root["status"]
            );
            Ok(())
        })
        .await
    }

    pub(super) async fn inject(&self, fault: Value) -> Result<()> {
        self.apply("FaultInjection", "drill", json!({"httpFault": [fault]})).await?;
        self.until_condition(&resource_path("faultinjections", "drill"), "InSync").await
    }

    /// Kills the manager. Its container starts again, and waits for the dead one's Lease to expire.
    pub(super) async fn kill_manager(&self) -> Result<()> {
        let pods = self.node.ready_pods(Node::SYSTEM, "app.kubernetes.io/component=manager", 1).await?;
        self.node
            .kill_container(Node::SYSTEM, pods[0]["metadata"]["name"].as_str().context("no name")?, "manager")
            .await
    }

    /// Cuts off the leader of `shard`. The kubelet still reaches it.
    pub(super) async fn isolate_leader(&self, shard: u32) -> Result<IsolatedPod> {
        let pod = self.leader(shard).await?;
        let address = self.node.ready_pod(NAMESPACE, &pod).await?["status"]["podIP"].take();
        let isolated =
            IsolatedPod { pod, address: address.as_str().context("it has no address")?.to_owned() };
        self.firewall("--insert", &isolated).await.map(|()| isolated)
    }

    pub(super) async fn reconnect(&self, isolated: IsolatedPod) -> Result<()> {
        self.firewall("--delete", &isolated).await
    }

    async fn firewall(&self, edit: &str, IsolatedPod { address, .. }: &IsolatedPod) -> Result<()> {
        let script = format!(
            "iptables-nft {edit} INPUT --source {address} --protocol tcp --dport 443 --jump DROP
             iptables-nft {edit} OUTPUT --destination {address} --protocol tcp --sport 443 --jump DROP"
        );
        self.node.shell(&script).await.map(drop)
    }

    /// The name of the pod that holds the lock of `shard`.
    pub async fn leader(&self, shard: u32) -> Result<String> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{LOCK}{shard}-normal");
        let lock = self.admin.read(path).await?;
        let holder = lock["spec"]["holderIdentity"].as_str().and_then(|holder| holder.split_once('_'));
        Ok(holder.with_context(|| format!("shard {shard} has no leader"))?.0.to_owned())
    }

    async fn apply_root(&self, shards: u32) -> Result<()> {
        let ReshardSetup { handover, workload, replicas, follows_replicas, by_object, .. } = self.setup;
        let mut auto = match follows_replicas {
            true => json!({"followReplicas": true, "everyShardReplicas": replicas}),
            false => json!({"shardingSize": shards, "everyShardReplicas": replicas}),
        };
        auto["by"] = if by_object { "Object" } else { "Namespace" }.into();
        let second = if by_object { "configmaps" } else { "secrets" };
        let divided = json!([{"apiGroups": ["example.com"], "resources": ["widgets"]}, {"apiGroups": [""], "resources": [second]}]);
        let root = json!({
            "prefix": "widgets",
            format!("target{workload}"): "widget-operator",
            "auto": auto,
            "resourceSelector": [{"relateResources": divided}],
        });
        let controller = json!({"leaderElectionName": "widget-operator-lock"});
        let spec = json!({"handover": format!("{handover:?}"), "controller": controller, "root": root});
        self.apply("ShardingConfig", "widgets", spec).await
    }

    async fn apply(&self, kind: &str, name: &str, spec: Value) -> Result<()> {
        let mut object = resource(kind, name, spec);
        object["metadata"]["namespace"] = NAMESPACE.into();
        poll_until(&format!("the {kind} is admitted"), async || {
            self.admin.apply(object.clone()).await.map(drop)
        })
        .await
    }

    async fn scale(&self, pods: u32) -> Result<()> {
        self.admin.merge(self.workload(), json!({"spec": {"replicas": pods}})).await.map(drop)
    }

    fn workload(&self) -> String {
        format!(
            "/apis/apps/v1/namespaces/{NAMESPACE}/{}s/widget-operator",
            self.setup.workload.to_lowercase()
        )
    }

    async fn until_condition(&self, path: &str, condition: &str) -> Result<()> {
        poll_until(&format!("{path} is {condition}"), async || {
            let object = self.admin.read(path).await?;
            let status = &object["status"];
            let holds =
                items(&status["conditions"]).any(|it| it["type"] == condition && it["status"] == "True");
            ensure!(holds && status["observedGeneration"] == object["metadata"]["generation"], "{status}");
            Ok(())
        })
        .await
    }
}

fn resource_path(resource: &str, name: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{NAMESPACE}/{resource}/{name}")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// As `eventually`, for waits that span Leases' lifetimes: for longer, and at less cost.
async fn poll_until(what: &str, attempt: impl AsyncFn() -> Result<()>) -> Result<()> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(_) if started.elapsed() < HANDOVER_TIMEOUT => sleep(POLL).await,
            outcome => {
                println!("{:5.1?} until {what}", started.elapsed());
                return outcome.with_context(|| format!("waited {HANDOVER_TIMEOUT:?} in vain until {what}"));
            }
        }
    }
}
