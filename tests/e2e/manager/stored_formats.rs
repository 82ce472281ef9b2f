//! Today's agent and manager go on from what release edf6b0c stored, which `tests/formats/v1/README.md` describes.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use ctrlmesh_pod::installation::{AGENT_UID, INSTALLATION_FILE};
use ctrlmesh_tests::manifest::config_map;
use ctrlmesh_tests::sandbox::CHECKOUT;
use ctrlmesh_tests::{GATEWAY, Reply, SECRETS};

use super::*;

/// The apiserver's address in the stored `installation.json` files.
const STORED_ADDRESS: &str = "10.96.1.1";
const LABEL_WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/ctrlmesh-labels";
const CONFIG_MAP: &str = "/api/v1/namespaces/kept/configmaps/a";
/// Each stored resource but pods, by its prefix in etcd.
const RESOURCES: [&str; 9] = [
    "ctrlmesh.kusionstack.io/shardingconfigs",
    "ctrlmesh.kusionstack.io/circuitbreakers",
    "ctrlmesh.kusionstack.io/faultinjections",
    "leases",
    "statefulsets",
    "controllerrevisions",
    "roles",
    "rolebindings",
    "mutatingwebhookconfigurations",
];

#[tokio::test]
async fn an_agent_with_a_broken_policy_file_goes_on_from_its_state_directory() -> Result<()> {
    let cluster = Cluster::shared().await?;
    cluster.ensure_namespace("kept").await?;
    cluster.admin().create(config_map("kept", "a")).await?;
    // The kubeconfig no longer has the gateway path that it had under the earlier agent.
    let server = format!("https://{}", cluster.address());
    let kubeconfig = cluster.kubeconfig("south", &server, &json!({"token": "none"}));
    let pod = cluster.pod(Backend::Ebpf).secret("members", &[("south", &kubeconfig)]);
    let pod = pod.annotation(keys::KUBECONFIGS, format!("{SECRETS}/members/south")).install().await?;
    restore_state(&cluster, &pod, "file-db-0")?;
    pod.write_policy("{")?;
    pod.agent().start().await?;

    has_its_shard_and_fault(&pod).await?;
    refused(create_in(&pod, "default").await?, 403, "east")?;
    let below_gateway = format!("{GATEWAY}/south/proxy/api/v1/namespaces/kept/secrets");
    refused(pod.client()?.get(below_gateway).send().await?, 503, "FaultInjection drill")?;
    has_its_breakers(&pod).await
}

#[tokio::test]
async fn agents_and_the_manager_go_on_from_a_handover_a_rollout_and_labelling() -> Result<()> {
    let cluster = Cluster::start().await?;
    let manager = cluster.labelling_manager(&["podtemplates"], &["list", "patch"], 50).await?;
    manager.stop().await?;
    for namespace in ["kept", "lost", "gained", "trial", "labels"] {
        cluster.ensure_namespace(namespace).await?;
    }
    cluster.admin().create(config_map("kept", "a")).await?;
    let restored = RestoredCluster::with_pods(&cluster).await?;
    let live = restored.pod("live")?;

    // The cluster has no resources yet, and the agent has no right to list them.
    restore_state(&cluster, live, "live-db-0")?;
    live.agent().start().await?;
    has_its_shard_and_fault(live).await?;
    live.agent().kill();

    restored.restore_objects().await?;
    // The pod in mid-handover is the last, since it waits only 65 s for an informer that never comes back.
    for (_, pod) in restored.pods.iter().rev() {
        restore_state(&cluster, pod, &format!("{}-{}", pod.namespace(), pod.name()))?;
        pod.agent().start().await?;
    }
    until_write_gets(live, 201).await?;
    refused(create_in(live, "gained").await?, 403, "still to relist: configmaps")?;
    refused(create_in(live, "lost").await?, 403, "outside this pod's shard")?;
    let stale = live.client()?.get("/api/v1/configmaps?resourceVersion=1&resourceVersionMatch=Exact");
    assert_eq!(stale.send().await?.status, 410);
    has_its_breakers(live).await?;

    manager.start().await?;
    restored.the_handover_ends_after_a_relist().await?;
    restored.the_rollout_still_awaits_approval().await?;
    restored.labelling_stays_complete().await?;
    restored.nothing_was_replaced().await
}

/// A new cluster with the stored pods, and then the stored objects.
struct RestoredCluster {
    cluster: Cluster,
    /// Each with the UID that it has in the stored objects.
    pods: Vec<(String, Pod)>,
}

impl RestoredCluster {
    /// Creates each stored pod, and does not start its agent.
    async fn with_pods(cluster: &Cluster) -> Result<Self> {
        let mut restored = Self { cluster: cluster.clone(), pods: Vec::new() };
        for stored in restored.stored("pods")? {
            let text = |field: &str| stored["metadata"][field].as_str().unwrap_or_default();
            let namespace = restored.namespace(text("namespace"));
            let mut pod = namespace.pod(text("name")).backend(Backend::Ebpf).managed("StatefulSet", "db");
            for (key, value) in stored["metadata"]["labels"].as_object().context("no labels")? {
                pod = pod.label(key, value.as_str().unwrap_or_default());
            }
            restored.pods.push((text("uid").to_owned(), pod.install().await?));
        }
        Ok(restored)
    }

    /// Writes the objects into etcd as a restore would, so that UIDs, statuses and field owners are the stored ones.
    async fn restore_objects(&self) -> Result<()> {
        let (mut entries, mut newest) = (Vec::new(), 0);
        for resource in RESOURCES {
            for mut object in self.stored(resource)? {
                newest = newest.max(version(&object)?);
                let metadata = object["metadata"].as_object_mut().context("no metadata")?;
                metadata.remove("resourceVersion");
                let name = ["namespace", "name"].iter().filter_map(|field| metadata.get(*field)?.as_str());
                entries.push((format!("/registry/{resource}/{}", Vec::from_iter(name).join("/")), object));
            }
        }
        // Versions that the agent and the manager have stored must not lie in this cluster's future.
        let admin = self.cluster.admin().connect().await?;
        let mut present = 0;
        while present < newest {
            present = version(&admin.merge(CONFIG_MAP, json!({"data": {"n": present.to_string()}})).await?)?;
        }
        self.cluster.put_in_etcd(entries.into_iter()).await
    }

    async fn the_handover_ends_after_a_relist(&self) -> Result<()> {
        let (namespace, pod) = (self.namespace("live"), self.pod("live")?);
        let client = pod.client()?;
        let listed = version(&client.read("/api/v1/configmaps").await?)?;
        let _watch =
            client.get(format!("/api/v1/configmaps?watch=1&resourceVersion={listed}")).stream().await?;
        eventually("it writes to what it has gained", || async { create_in(pod, "gained").await?.success() })
            .await?;
        namespace.condition("ShardingConfig", "east", "Settled", "AsExpected").await?;
        refused(create_in(pod, "lost").await?, 403, "outside this pod's shard")?;

        // The rule that was open is still recorded as it was, beside the one that this test has opened.
        let open = self.stored("circuitbreakers")?[0]["status"]["open"][0].take();
        let has_both = |breaker: &Value| {
            breaker["status"]["open"].as_array().is_some_and(|all| all.len() == 2 && all.contains(&open))
        };
        namespace.until(&namespace.path("CircuitBreaker", "careful"), has_both).await?;
        namespace.condition("FaultInjection", "drill", "InSync", "AsExpected").await.map(drop)
    }

    async fn the_rollout_still_awaits_approval(&self) -> Result<()> {
        let (namespace, configs) = (self.namespace("rollout"), self.stored("shardingconfigs")?);
        let stored = configs.iter().find_map(|it| it["status"].get("rollout")).context("no rollout")?;
        let is_taken_up = |root: &Value| {
            root["status"]["rollout"]["checks"]["lastTime"] != stored["checks"]["lastTime"]
                && root["spec"]["root"]["resourceSelector"] == json!(every_resource())
        };
        let root = namespace.until(&namespace.path("ShardingConfig", "root"), is_taken_up).await?;
        for field in ["phase", "stableRevision", "newRevision", "updatedShards", "startedAt", "since"] {
            assert_eq!(root["status"]["rollout"].get(field).context(field)?, &stored[field], "{field}");
        }
        namespace.condition("ShardingConfig", "root", "Settled", "AsExpected").await.map(drop)
    }

    async fn labelling_stays_complete(&self) -> Result<()> {
        let (namespace, stored) = (self.namespace("labels"), self.stored("mutatingwebhookconfigurations")?);
        // The manager has read the configuration once it has put its own CA there.
        let ca = |it: &Value| it["webhooks"][0]["clientConfig"]["caBundle"].clone();
        let present = namespace.until(LABEL_WEBHOOKS, |it| ca(it) != ca(&stored[0])).await?;
        assert_eq!(present["metadata"]["annotations"], stored[0]["metadata"]["annotations"]);
        namespace.condition("ShardingConfig", "root", "Labelled", "AsExpected").await.map(drop)
    }

    /// Every object is still the stored one, and every pod still has its Pod object, its orders and its writes.
    async fn nothing_was_replaced(&self) -> Result<()> {
        let admin = self.cluster.admin();
        for resource in RESOURCES {
            for stored in self.stored(resource)? {
                let present = admin.read_again(&stored).await?;
                for field in ["/metadata/uid", "/data", "/status/labelled"] {
                    assert_eq!(present.pointer(field), stored.pointer(field), "{field} of {stored}");
                }
                if let Some(orders) = stored["metadata"]["annotations"].get(keys::ORDERS) {
                    let read =
                        |orders: &Value| serde_json::from_str::<Value>(orders.as_str().unwrap_or_default());
                    let (mut before, now) =
                        (read(orders)?, read(&present["metadata"]["annotations"][keys::ORDERS])?);
                    // The hand-written shard takes the names that no shard has, which is a handover.
                    if stored["metadata"]["namespace"] == "live" {
                        before["hold"]["shard"]["spec"]["claimed"] = json!([]);
                    } else {
                        assert_eq!(now["serial"], before["serial"]);
                    }
                    assert_eq!(now["hold"], before["hold"]);
                }
            }
        }
        for (_, pod) in &self.pods {
            admin.read(self.namespace(pod.namespace()).pod_path(pod)).await?;
            until_write_gets(pod, 201).await?;
        }
        Ok(())
    }

    /// The stored objects of `resource`, with the UIDs of this cluster's pods in place of the stored ones.
    fn stored(&self, resource: &str) -> Result<Vec<Value>> {
        let name = resource.rsplit('/').next().unwrap_or_default();
        let mut text = fs::read_to_string(fixtures().join(format!("cluster/{name}.json")))?;
        for (stored, pod) in &self.pods {
            let present = pod.uid().context("no Pod object")?;
            let [stored_lease, present_lease] = [stored, present].map(|uid| lease_name(pod.name(), uid));
            text = text.replace(stored, present).replace(&stored_lease, &present_lease);
        }
        Ok(serde_json::from_str(&text)?)
    }

    fn pod(&self, namespace: &str) -> Result<&Pod> {
        self.pods.iter().map(|(_, pod)| pod).find(|pod| pod.namespace() == namespace).context("no such pod")
    }

    fn namespace(&self, name: &str) -> ManagedNamespace {
        ManagedNamespace {
            cluster: self.cluster.clone(),
            admin: self.cluster.admin(),
            namespace: name.into(),
        }
    }
}

fn fixtures() -> PathBuf {
    Path::new(CHECKOUT).join("tests/formats/v1")
}

/// Copies the stored state directory `name` into the pod's. Only the apiserver's address is changed.
fn restore_state(cluster: &Cluster, pod: &Pod, name: &str) -> Result<()> {
    for file in fs::read_dir(fixtures().join("state").join(name))? {
        let file = file?;
        let target = pod.state_dir().join(file.file_name());
        if file.file_name() == INSTALLATION_FILE {
            let text = fs::read_to_string(file.path())?;
            fs::write(&target, text.replace(STORED_ADDRESS, &cluster.address().ip().to_string()))?;
        } else {
            fs::write(&target, fs::read(file.path())?)?;
            chown(&target, Some(AGENT_UID), Some(AGENT_UID))?;
        }
    }
    Ok(())
}

async fn has_its_shard_and_fault(pod: &Pod) -> Result<()> {
    let metrics = pod.admin("/metrics").await?.text();
    ensure!(metrics.contains(r#"shard="east""#), "{metrics}");
    refused(pod.client()?.get("/api/v1/namespaces/kept/secrets").send().await?, 503, "FaultInjection drill")
}

/// The rule `patches` is open, and the rule `updates` has two of its five tokens left.
async fn has_its_breakers(pod: &Pod) -> Result<()> {
    let client = pod.client()?;
    let patch = client.request("PATCH", CONFIG_MAP).body("application/merge-patch+json", "{}");
    refused(patch.send().await?, 429, "patches")?;
    let update = || client.put(CONFIG_MAP).json(&config_map("kept", "a")).send();
    update().await?.success()?;
    update().await?.success()?;
    refused(update().await?, 429, "updates")
}

async fn create_in(pod: &Pod, namespace: &str) -> Result<Reply> {
    let request = pod.client()?.post(format!("/api/v1/namespaces/{namespace}/configmaps"));
    request.json(&json!({"metadata": {"generateName": "made-"}})).send().await
}

fn refused(reply: Reply, status: u16, reason: &str) -> Result<()> {
    ensure!(reply.status == status && reply.text().contains(reason), "expected {status} {reason}: {reply:?}");
    Ok(())
}

fn version(object: &Value) -> Result<u64> {
    Ok(object["metadata"]["resourceVersion"].as_str().context("no resourceVersion")?.parse()?)
}
