//! The example operator works, sharded, with no more than the rights in its manifests.

use anyhow::{Context, ensure};
use ctrlmesh_tests::operator::OperatorProcess;
use ctrlmesh_tests::sandbox::CHECKOUT;
use ctrlmesh_tests::{Backend, Cluster, Pod, Result, eventually, json};

const HOME: &str = "widget-system";

#[tokio::test]
async fn each_version_reconciles_only_its_own_shard() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let admin = cluster.admin();
    install(&cluster).await?;
    let mut shards = Vec::new();
    for (version, echo) in [("v1", None), ("v2", Some("HELLO"))] {
        let namespace = cluster.namespace(version).await?;
        let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": namespace, "name": "a"}});
        admin.create(widget).await?;
        let pod = start_pod(&cluster, version, &namespace).await?;
        let operator = OperatorProcess::start(&mut pod.command(format!("widget-operator-{version}")))?;
        shards.push((namespace, echo, operator, pod));
    }

    for (namespace, echo, _, pod) in &shards {
        let path = format!("/apis/example.com/v1/namespaces/{namespace}/widgets/a");
        let status = || async { admin.read(&path).await?.get("status").cloned().context("it has no status") };
        let status = eventually(&format!("{path} is reconciled"), status).await?;
        assert_eq!(status["reconciledBy"], pod.name());
        assert_eq!(status["echo"].as_str(), *echo);
    }
    for (namespace, _, operator, _) in &shards {
        ensure!(operator.stop().await?.success(), "the operator did not stop cleanly");
        // Operators that both saw a Widget would take turns to sign it.
        let signed_once = || async {
            let events = cluster.audit(&format!("/namespaces/{namespace}/widgets/a/status"))?;
            let writes = events.iter().filter(|event| event["responseStatus"]["code"] == 200).count();
            ensure!(writes == 1, "it has {writes}");
            Ok(())
        };
        eventually("the audit log has one write to the Widget's status", signed_once).await?;
    }
    Ok(())
}

/// Applies every manifest. With no controller manager, the workloads are only validated.
async fn install(cluster: &Cluster) -> Result<()> {
    let installer = cluster.pod(Backend::Auto).create().await?;
    let deploy = format!("{CHECKOUT}/examples/operator/deploy");
    installer.kubectl(&["apply", "-f", &format!("{deploy}/rbac.yaml"), "-f", &deploy]).await?;
    installer.kubectl(&["wait", "--for=condition=Established", "crd/widgets.example.com"]).await.map(drop)
}

/// A pod that runs under the manifests' service account, which may also use the shard's own lock.
async fn start_pod(cluster: &Cluster, shard: &str, namespace: &str) -> Result<Pod> {
    let policy = json!({
        "apiVersion": "ctrlmesh.kusionstack.io/v1alpha1",
        "kind": "ShardingConfig",
        "metadata": {"name": shard},
        "spec": {
            "selector": {"matchLabels": {"app": "operator"}},
            "controller": {"leaderElectionName": "widget-operator-lock"},
            "limits": [{"selector": {"matchLabels": {"ctrlmesh.kusionstack.io/namespace": namespace}}}],
        },
    });
    let pod = cluster.pod(Backend::Auto).namespace(HOME).policy(policy.to_string()).start().await?;
    pod.set_credentials(&cluster.token(HOME, "widget-operator").await?, &cluster.ca())?;

    let (admin, path) = (
        cluster.admin(),
        format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{HOME}/roles/widget-operator-election"),
    );
    let grant = json!([{"op": "add", "path": "/rules/0/resourceNames/-", "value": format!("widget-operator-lock---{shard}")}]);
    admin
        .request("PATCH", path)
        .body("application/json-patch+json", grant.to_string())
        .send()
        .await?
        .success()?;
    Ok(pod)
}
