//! A lock that the policy leaves out is reported with the entry to add.

use super::*;

#[tokio::test]
async fn a_shard_that_waits_for_another_shards_lock_is_told_what_to_add() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.shard(2, 1).await?;
    let rules = json!([{"apiGroups": ["", "coordination.k8s.io"], "resources": ["configmaps", "leases"], "verbs": ["*"]}]);
    let (holder, waiter) =
        tokio::try_join!(site.replica(0).rbac(rules.clone()).start(), site.replica(1).rbac(rules).start())?;
    let home = &site.namespace;
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{home}/leases/second");
    let metadata = json!({"namespace": home, "name": "second"});
    let client = holder.client()?;
    let taken = client
        .create(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}))
        .await?;
    client.put(&lease).json(&taken).send().await?.success()?;
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": holder.name(), "uid": holder.uid()});
    let metadata = json!({"namespace": home, "name": "for-life", "ownerReferences": [owner]});
    client.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await?;
    site.condition("ShardingConfig", "root", "LocksPerShard", "AsExpected").await?;

    for _ in 0..4 {
        waiter.client()?.read(format!("/api/v1/namespaces/{home}/configmaps/for-life")).await?;
        waiter.client()?.read(&lease).await?;
    }
    let entries = format!(
        r#"locks: [{{name: "for-life", namespace: "{home}", resource: configmaps}}, {{name: "second", namespace: "{home}", resource: leases}}]"#
    );
    let person = CliUser::admin(&site).await?;
    let said = person.until("status", &entries).await?;
    assert!(
        said.contains("pod db-1 of shard db-2-normal waits")
            && said.contains("pod db-0 of shard db-1-normal holds"),
        "{said}"
    );
    person.fails("doctor", "error[LockHeldByAnotherShard] ShardingConfig/root").await?;
    site.condition("ShardingConfig", "root", "LocksPerShard", "LockHeldByAnotherShard").await?;
    eventually("the root has an Event", || async {
        let path = format!("/api/v1/namespaces/{home}/events?fieldSelector=reason%3DLockHeldByAnotherShard");
        let events = site.admin.read(path).await?["items"].take();
        // Each new message has its Event, and the agent may report one lock before the other.
        let has_both = |event: &&Value| event["message"].as_str().is_some_and(|it| it.contains(&entries));
        let objects =
            events.as_array().into_iter().flatten().filter(has_both).map(|it| &it["involvedObject"]["name"]);
        ensure!(objects.eq(["root"]), "{events}");
        Ok(())
    })
    .await
}
