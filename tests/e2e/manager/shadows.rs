//! A pod is found to be a shadow when it is admitted, and outlasts the CircuitBreaker that made it one.

use ctrlmesh_pod::inject;
use ctrlmesh_tests::AgentMode;

use super::*;

#[tokio::test]
async fn a_shadow_never_writes_after_its_circuit_breaker_is_deleted() -> Result<()> {
    for mode in [AgentMode::Sidecar, AgentMode::Node] {
        let site = ManagedNamespace::new().await?;
        site.apply("CircuitBreaker", "shadow", json!({"writes": "DryRun", "leaderElectionName": LOCK}))
            .await?;
        let rules = json!([{"apiGroups": ["", "coordination.k8s.io"], "resources": ["configmaps", "leases"], "verbs": ["*"]}]);
        let shadow = site.replica(0).mode(mode).rbac(rules).start().await?;
        site.report(&shadow, |report| !report.resources.is_empty()).await?;

        site.admin.delete(site.path("CircuitBreaker", "shadow")).send().await?.success()?;
        assert!(site.report(&shadow, |report| report.resources.is_empty()).await?.shadow);
        assert_eq!(write(&shadow).await?, 201);
        shadow.agent().restart().await?;
        assert_eq!(write(&shadow).await?, 201);
        let maps = || site.admin.get(format!("/api/v1/namespaces/{}/configmaps", site.namespace)).send();
        assert_eq!(maps().await?.names()?, [""; 0], "{mode:?}");

        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", site.namespace);
        shadow.client()?.post(&leases).json(&json!({"metadata": {"name": LOCK}})).send().await?.success()?;
        site.admin.read(format!("{leases}/{LOCK}---dryrun")).await?;

        assert_eq!(write(&site.replica(1).start().await?).await?, 201);
        assert_eq!(maps().await?.names()?.len(), 1, "a new pod is live");
    }
    Ok(())
}

#[tokio::test]
async fn the_injector_marks_the_pods_that_a_dry_run_selects() -> Result<()> {
    let cluster = Cluster::start().await?;
    let _manager = cluster.labelling_manager(&["configmaps"], &["list", "patch"], 1).await?;
    let site = ManagedNamespace::on(&cluster).await?;
    let on_pods =
        json!([{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}]);
    let webhooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/ctrlmesh";
    let patch = json!([{"op": "add", "path": "/webhooks/0/rules", "value": on_pods}]).to_string();
    site.admin
        .request("PATCH", webhooks)
        .body("application/json-patch+json", patch)
        .send()
        .await?
        .success()?;
    cluster.service_account(&site.namespace, "db", &json!([])).await?;
    let selector = json!({"matchLabels": {"track": "shadow"}});
    site.apply("CircuitBreaker", "shadow", json!({"writes": "DryRun", "selector": selector})).await?;

    for (track, expected) in [("shadow", true), ("stable", false)] {
        let labels = json!({keys::ENABLE_PROXY: "true", "track": track});
        let spec = json!({"serviceAccountName": "db", "containers": [{"name": "a", "image": "a"}]});
        let metadata = json!({"namespace": site.namespace, "generateName": "db-", "labels": labels});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        let admitted = eventually("the pod is injected", || async {
            let admitted = site.admin.create(pod.clone()).await?;
            ensure!(admitted["metadata"]["labels"][keys::INJECTED] == "sidecar", "{admitted}");
            Ok(admitted)
        });
        assert_eq!(inject::intercepts(&admitted.await?).map(|it| it.is_shadow), Ok(expected), "{track}");
    }
    Ok(())
}
