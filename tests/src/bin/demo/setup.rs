//! The cluster, its objects and the two pods.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ctrlmesh_pod::installation::{INSTALLATION_FILE, InstallationRecord};
use ctrlmesh_tests::{Backend, Cluster, Pod, json};

use crate::terminal::note;

const POLICY: &str = include_str!("policy.yaml");
// These repeat the policy, as what the demo expects of it.
pub const NAMESPACE: &str = "operators";
pub const LOCK: &str = "operator-lock";
pub const BURST: usize = 5;
const SHOPS: [&str; 2] = ["shop-east", "shop-west"];
const BANKS: [&str; 2] = ["bank-north", "bank-south"];

/// The namespace whose pods the runaway loop goes for.
pub const TARGET_NAMESPACE: &str = SHOPS[0];
pub const TARGET_PODS: usize = 25;

/// A pod, and the shard that it should get.
pub struct DemoPod {
    pub pod: Pod,
    pub shard: &'static str,
    pub namespaces: [&'static str; 2],
}

pub async fn cluster() -> Result<Cluster> {
    let start = Instant::now();
    let cluster = Cluster::start().await?;
    let admin = cluster.admin().connect().await?;
    let version = admin.read("/version").await?["gitVersion"].take();
    let version = version.as_str().context("the apiserver reports no version")?;
    note(format!("etcd and kube-apiserver {version} were ready in {:.1?}.", start.elapsed()));

    for namespace in [SHOPS, BANKS].concat() {
        cluster.ensure_namespace(namespace).await?;
        let (metadata, data) =
            (json!({"namespace": namespace, "name": "settings"}), json!({"site": namespace}));
        admin
            .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await?;
    }
    let spec = json!({"containers": [{"name": "web", "image": "example.com/web"}]});
    for number in 1..=TARGET_PODS {
        let metadata = json!({"namespace": TARGET_NAMESPACE, "name": format!("web-{number:02}")});
        admin.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await?;
    }
    cluster.ensure_namespace(NAMESPACE).await?;
    note(format!("Namespaces: {}.", admin.get("/api/v1/namespaces").send().await?.names()?.join(", ")));
    Ok(cluster)
}

pub async fn operators(cluster: &Cluster) -> Result<[DemoPod; 2]> {
    Ok([
        DemoPod { pod: pod(cluster, "operator-0", Backend::Ebpf).await?, shard: "shops", namespaces: SHOPS },
        DemoPod {
            pod: pod(cluster, "operator-1", Backend::Iptables).await?,
            shard: "banks",
            namespaces: BANKS,
        },
    ])
}

async fn pod(cluster: &Cluster, name: &str, backend: Backend) -> Result<Pod> {
    let pod = cluster.pod(backend).name(name).namespace(NAMESPACE).policy(POLICY).quiet();
    let pod = pod.label("statefulset.kubernetes.io/pod-name", name).start().await?;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LOCK},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 15},
    });
    fs::write(pod.home().join("lease.json"), format!("{lease:#}\n"))?;

    let installed: InstallationRecord =
        serde_json::from_slice(&fs::read(pod.state_dir().join(INSTALLATION_FILE))?)?;
    let address = installed.apiserver.first().context("nothing is redirected")?.address;
    note(format!("Pod {name} is ready: {} redirects {address} to its agent.", installed.backend));
    ensure!(installed.backend.to_string().starts_with(backend.flag()), "it should use {}", backend.flag());
    Ok(pod)
}
