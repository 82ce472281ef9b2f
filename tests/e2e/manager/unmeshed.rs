//! No pod that is unmeshed, or that no shard selects, runs beside the shards of its workload.

use ctrlmesh_control::unmeshed::CONFIGURATION;
use ctrlmesh_tests::manifest::resource;
use ctrlmesh_tests::until;

use super::*;

const KIND: &str = "ShardingConfig";

/// The workload `db` under a root of two shards.
struct Operator {
    site: ManagedNamespace,
    is_deployment: bool,
}

impl Operator {
    async fn new(site: ManagedNamespace, is_deployment: bool) -> Result<Self> {
        site.cluster.service_account(&site.namespace, "default", &json!([])).await?;
        if is_deployment {
            site.deployment(Some(LOCK)).await?;
        } else {
            site.workload("StatefulSet", "db", 2, json!({})).await?;
            site.shard(2, 1).await?;
        }
        Ok(Self { site, is_deployment })
    }

    /// The first pod that the workload makes from a meshed template: a surge pod, or the highest ordinal.
    fn meshed(&self) -> PodBuilder {
        let pod = if self.is_deployment { self.site.member("v2", "ccccc") } else { self.site.replica(1) };
        pod.label(keys::ENABLE_PROXY, "true")
    }

    /// A pod that the workload `owner` makes from a template which does not ask to be meshed.
    fn unmeshed(&self, owner: &str) -> Value {
        let (kind, owner, name, label) = match self.is_deployment {
            true => (
                "ReplicaSet",
                format!("{owner}-v1"),
                format!("{owner}-v1-aaaaa"),
                (keys::POD_TEMPLATE_HASH, "v1"),
            ),
            false => ("StatefulSet", owner.to_owned(), format!("{owner}-0"), (keys::POD_NAME, "db-0")),
        };
        let owner =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": true});
        let labels = json!({"app": "operator", label.0: label.1});
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"namespace": self.site.namespace, "name": name, "labels": labels, "ownerReferences": [owner]},
            "spec": {"serviceAccountName": "default", "containers": [{"name": "operator", "image": "operator"}]},
        })
    }

    /// Creates such a pod of `db`, and returns its path. A finalizer stands in for the time that it takes to stop.
    async fn run_unmeshed(&self) -> Result<String> {
        let mut pod = self.unmeshed("db");
        pod["metadata"]["finalizers"] = json!(["example.com/stopping"]);
        let pod = eventually("the Pod is admitted", || self.site.admin.create(pod.clone())).await?;
        let name = pod["metadata"]["name"].as_str().context("no name")?;
        Ok(format!("/api/v1/namespaces/{}/pods/{name}", self.site.namespace))
    }

    async fn stop(&self, path: &str) -> Result<()> {
        self.site.admin.delete(path).send().await?.success()?;
        self.site.admin.merge(path, json!({"metadata": {"finalizers": null}})).await.map(drop)
    }

    /// Whether admission meshes `pod`, or `None` if it refuses it.
    async fn admission(&self, pod: &Value) -> Result<Option<bool>> {
        let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", self.site.namespace);
        let reply = self.site.admin.post(path).json(pod).send().await?;
        if reply.text().contains("failed calling webhook") {
            return Ok(None);
        }
        Ok(Some(reply.success()?.json()?["spec"]["initContainers"][0]["name"] == "ctrlmesh-init"))
    }

    /// Returns the pod that then holds a shard.
    async fn is_sharded_while_it_runs_unmeshed(&self) -> Result<Pod> {
        let old = self.run_unmeshed().await?;
        let new = start_unready(self.meshed()).await?;
        self.site.until(&old, |pod| pod["metadata"]["deletionTimestamp"].is_string()).await?;
        let is_waiting = |root: &Value| root["status"]["waitingFor"][0]["step"] == "Stop";
        self.site.until(&self.site.path(KIND, "root"), is_waiting).await?;
        self.site.held_back(&new, "since that pod is not meshed").await?;
        self.stop(&old).await?;
        until_write_gets(&new, 201).await?;

        assert_eq!(self.admission(&self.unmeshed("db")).await?, Some(true));
        assert_eq!(self.admission(&self.unmeshed("other")).await?, Some(false));
        Ok(new)
    }

    async fn leaves_the_mesh_once_its_shard_has_stopped(&self, shard: &Pod) -> Result<()> {
        self.site.admin.delete(self.site.path(KIND, "root")).send().await?.success()?;
        self.site.until_gone(&self.site.pod_path(shard)).await?;
        assert_eq!(self.admission(&self.unmeshed("db")).await?, Some(true), "the shard's pod still runs");
        shard.agent().stop().await?;
        until("a new pod is left unmeshed", || async {
            Ok(self.admission(&self.unmeshed("db")).await? == Some(false))
        })
        .await
    }
}

#[tokio::test]
async fn a_workload_is_sharded_and_leaves_the_mesh_with_no_second_leader() -> Result<()> {
    let cluster = Cluster::start().await?;
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": CONFIGURATION},
    });
    cluster.admin().create(configuration).await?;
    let manager = cluster.labelling_manager(&["configmaps"], &["list", "patch"], 1).await?;
    let set = Operator::new(ManagedNamespace::on(&cluster).await?, false).await?;
    let deployment = Operator::new(ManagedNamespace::on(&cluster).await?, true).await?;
    let (first, second) = tokio::try_join!(
        set.is_sharded_while_it_runs_unmeshed(),
        deployment.is_sharded_while_it_runs_unmeshed()
    )?;

    manager.stop().await?;
    for (operator, shard) in [(&set, &first), (&deployment, &second)] {
        let mut job = operator.unmeshed("db");
        job["metadata"]["labels"] = json!({"app": "operator"});
        assert_eq!(operator.admission(&operator.unmeshed("db")).await?, None);
        assert_eq!((operator.admission(&job).await?, write(shard).await?), (Some(false), 201));
    }

    manager.start().await?;
    set.leaves_the_mesh_once_its_shard_has_stopped(&first).await?;
    assert_eq!(deployment.admission(&deployment.unmeshed("db")).await?, Some(true));
    deployment.leaves_the_mesh_once_its_shard_has_stopped(&second).await
}

#[tokio::test]
async fn with_no_webhooks_a_shard_waits_for_unmeshed_pods_and_none_is_deleted() -> Result<()> {
    let operator = Operator::new(ManagedNamespace::new().await?, false).await?;
    let (site, old) = (&operator.site, operator.run_unmeshed().await?);
    let new = start_unready(operator.meshed()).await?;
    site.held_back(&new, "db-0 to stop, since that pod is not meshed").await?;
    site.condition(KIND, "root", "Settled", "HandingOver").await?;
    assert!(site.admin.read(&old).await?["metadata"]["deletionTimestamp"].is_null());
    operator.stop(&old).await?;
    until_write_gets(&new, 201).await?;

    operator.run_unmeshed().await?;
    until_write_gets(&new, 403).await
}

fn selecting(pod: &str) -> Value {
    json!({"selector": {"matchLabels": {keys::POD_NAME: pod}}})
}

#[tokio::test]
async fn a_pod_that_no_shard_selects_is_not_ready_and_says_why() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.apply(KIND, "east", selecting("db-0")).await?;
    site.apply(KIND, "west", selecting("db-1")).await?;
    let extra = start_unready(site.replica(2)).await?;
    site.held_back(&extra, "ShardingConfig/east selects another pod of its workload").await?;
    site.apply(KIND, "north", selecting("db-2")).await?;
    until_write_gets(&extra, 201).await
}

#[tokio::test]
async fn nor_is_it_with_a_policy_file() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).label(keys::POD_NAME, "db-2");
    let pod = start_unready(pod.policy(resource(KIND, "east", selecting("db-0")).to_string())).await?;
    let says_why = || async {
        let reply = pod.admin("/readyz").await?;
        Ok(reply.status == 503
            && reply.text().contains("ShardingConfig/east selects another pod of its workload"))
    };
    until("the pod says why it is not ready", says_why).await?;
    assert_eq!(write(&pod).await?, 429);
    Ok(())
}
