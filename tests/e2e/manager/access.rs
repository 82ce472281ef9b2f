//! What the manager grants, to whom, and for how long.

use super::*;

fn lease_path(namespace: &str, name: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}")
}

fn role_path(namespace: &str, name: &str) -> String {
    format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/roles/{name}")
}

/// As charts grant a lock: by name.
fn lock_rules(verbs: &[&str]) -> Value {
    json!([
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": [LOCK], "verbs": verbs},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create"]},
    ])
}

/// Takes and renews the lock in `namespace`, trying again as an election library does.
async fn lead(pod: &Pod, namespace: &str) -> Result<()> {
    let (client, path) = (pod.client()?, lease_path(namespace, LOCK));
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"namespace": namespace, "name": LOCK}});
    client.create(lease).await?;
    eventually("the lock is renewed", || async {
        client.put(&path).json(&client.read(&path).await?).send().await?.success()
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn an_agent_gets_the_three_resources_and_its_own_lease() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let (pod, other) = tokio::try_join!(site.replica(0).start(), site.replica(1).start())?;
    let client = pod.direct_client()?;
    assert_eq!(client.get(site.lease_path(&pod)).send().await?.status, 200);
    for forbidden in [
        site.lease_path(&other),
        lease_path(&site.namespace, ""),
        format!("/apis/{API_VERSION}/circuitbreakers"),
    ] {
        assert_eq!(client.get(&forbidden).send().await?.status, 403, "{forbidden}");
    }
    assert_eq!(client.delete(site.path("CircuitBreaker", "any")).send().await?.status, 403);

    let role = role_path(&site.namespace, "ctrlmesh:agent:db-0");
    let rules = site.admin.read(&role).await?["rules"].take();
    site.admin.merge(&role, json!({"rules": null})).await?;
    site.until(&role, |it| it["rules"] == rules).await?;
    site.delete(&pod).await?;
    for path in [role.replace("/roles/", "/rolebindings/"), role, site.lease_path(&pod)] {
        site.until_gone(&path).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_lock_in_another_namespace_is_granted_only_to_one_who_may_update_the_original() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let elsewhere = site.cluster.namespace("locks").await?;
    site.shard(2, 1).await?;
    let (entitled, reader) = tokio::try_join!(
        site.replica(0).rbac(lock_rules(&["get", "update"])).start(),
        site.replica(1).rbac(lock_rules(&["get"])).start(),
    )?;
    assert_eq!(reader.client()?.get(lease_path(&elsewhere, LOCK)).send().await?.status, 403);
    site.report(&reader, |report| !report.locks.is_empty() && !report.leader).await?;
    lead(&entitled, &elsewhere).await?;
    site.report(&entitled, |report| report.leader).await?;

    let role = role_path(&elsewhere, &format!("ctrlmesh:lock:{}:db-0", site.namespace));
    let granted = site.admin.read(&role).await?;
    let rule = json!({
        "apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
        "resourceNames": ["db-lock---db-1-normal"], "verbs": ["update", "get"],
    });
    assert_eq!(granted["rules"], json!([rule]));
    assert_eq!(site.admin.get(role_path(&elsewhere, "")).send().await?.names()?.len(), 1);

    entitled.agent().restart().await?;
    assert_eq!(
        site.report(&entitled, |report| !report.leader).await?.locks.len(),
        1,
        "a restart forgets no lock"
    );
    site.delete(&entitled).await?;
    site.until_gone(&role).await
}

#[tokio::test]
async fn a_shadow_is_granted_its_dry_run_lock() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.apply("CircuitBreaker", "shadow", json!({"writes": "DryRun", "leaderElectionName": LOCK})).await?;
    let pod = site.replica(0).rbac(lock_rules(&["get", "update"])).start().await?;
    lead(&pod, &site.namespace).await?;
    site.admin.read(lease_path(&site.namespace, "db-lock---dryrun")).await.map(drop)
}
