//! A root yields its children, and its status says what does not fit.

use super::*;

const KIND: &str = "ShardingConfig";

#[tokio::test]
async fn children_follow_their_root_whoever_edits_them() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let (first, second) = (site.path(KIND, "db-1-normal"), site.path(KIND, "db-2-normal"));
    let root = site.shard(2, 1).await?;
    let child = site.until(&first, |it| it["status"].is_object()).await?;
    assert_eq!(child["spec"]["selector"]["matchExpressions"][0]["values"], json!(["db-0"]));
    let names = json!(["db-1-normal", "db-2-normal"]);
    let stored = site
        .until(&site.path(KIND, "root"), |it| it["status"]["root"]["childShardingConfigs"] == names)
        .await?;
    assert!(stored["metadata"]["finalizers"].is_null() && child["metadata"]["finalizers"].is_null());

    let edit = json!({"metadata": {"labels": null, "ownerReferences": null}, "spec": {"limits": null, "fenceWrites": true}});
    site.admin.merge(&first, edit).await?;
    site.until(&first, |it| {
        it["spec"] == child["spec"] && it["metadata"]["labels"] == child["metadata"]["labels"]
    })
    .await?;
    site.admin.remove(&child).await?;
    site.until(&first, |it| it["spec"] == child["spec"]).await?;

    site.shard(1, 1).await?;
    site.until_gone(&second).await?;
    for (disable, code) in [(true, json!(404)), (false, json!(null))] {
        site.admin.merge(site.path(KIND, "root"), json!({"spec": {"root": {"disable": disable}}})).await?;
        site.until(&first, |it| it["code"] == code).await?;
    }
    site.admin.remove(&root).await?;
    site.until_gone(&first).await
}

#[tokio::test]
async fn neither_an_invalid_root_nor_a_name_that_is_taken_costs_a_shard() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let by_hand =
        site.apply(KIND, "db-2-normal", json!({"selector": {"matchLabels": {"app": "other"}}})).await?;
    site.shard(2, 1).await?;
    site.condition(KIND, "root", "Planned", "NameTaken").await?;
    let child = site.until(&site.path(KIND, "db-1-normal"), |it| it["spec"].is_object()).await?;

    let canary = json!({"replicas": 1, "inNamespaces": ["a"], "inShardHash": ["1"]});
    site.admin.merge(site.path(KIND, "root"), json!({"spec": {"root": {"canary": canary}}})).await?;
    let root = site.condition(KIND, "root", "Valid", "InvalidSpec").await?;
    assert!(root["status"].to_string().contains("not both"), "{root}");
    assert_eq!(site.admin.read(site.path(KIND, "db-1-normal")).await?["spec"], child["spec"]);
    assert_eq!(site.admin.read(site.path(KIND, "db-2-normal")).await?["spec"], by_hand["spec"]);
    Ok(())
}

#[tokio::test]
async fn status_names_a_misfit_an_unused_lock_and_pods_with_an_older_shard() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.shard(1, 1).await?;
    site.condition(KIND, "root", "ReplicasFit", "WorkloadNotFound").await?;
    site.workload("StatefulSet", "db", 2, json!({})).await?;
    let (pod, extra) = (site.replica(0).start().await?, start_unready(site.replica(1)).await?);
    site.held_back(&extra, "none of its children").await?;
    site.condition(KIND, "root", "ReplicasFit", "TooManyReplicas").await?;
    site.condition(KIND, "root", "LockRequested", "NeverRequested").await?;

    pod.client()?.get(format!("/api/v1/namespaces/{}/configmaps/{LOCK}", site.namespace)).send().await?;
    site.condition(KIND, "root", "LockRequested", "AsExpected").await?;

    site.disown(&pod).await?;
    site.shard(2, 1).await?;
    site.held_back(&extra, "db-0 to stop").await?;
    site.condition(KIND, "root", "ReplicasFit", "AsExpected").await?;
    site.condition(KIND, "root", "InSync", "OlderShard").await?;
    site.until(&site.path(KIND, "root"), |it| it["status"]["outdatedPods"] == json!(["db-0"])).await.map(drop)
}

#[tokio::test]
async fn no_pod_starts_unsharded_while_a_sibling_holds_a_shard() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let root = site.shard(2, 1).await?;
    let holder = site.replica(0).start().await?;
    site.report(&holder, |report| report.shard.is_some()).await?;
    site.admin.remove(&root).await?;
    site.until_gone(&site.path(KIND, "db-2-normal")).await?;

    let newcomer = start_unready(site.replica(1)).await?;
    site.held_back(&newcomer, "it waits for pod db-0 to stop").await?;
    let stranger = site.pod("web-0").managed("StatefulSet", "web").start().await?;
    assert_eq!((write(&holder).await?, write(&stranger).await?), (403, 201));

    site.until_gone(&site.pod_path(&holder)).await?;
    holder.agent().stop().await?;
    until_write_gets(&newcomer, 201).await
}
