//! `ctrlmesh rollout`, on a workload whose pods never come.

use super::*;

#[tokio::test]
async fn a_rollout_is_shown_aborted_retried_and_forced() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let person = CliUser::admin(&site).await?;
    site.workload("StatefulSet", "db", 2, json!({})).await?;
    site.shard(2, 1).await?;
    person.fails("rollout status", "has spec.root.rollout").await?;
    site.admin.merge(site.path("ShardingConfig", "root"), json!({"spec": {"root": {"rollout": {}}}})).await?;
    let shown = async |expected: &str| {
        eventually(&format!("the status is {expected}"), || async {
            let text = person.run("rollout status").await?;
            ensure!(text.starts_with(expected), "{text}");
            Ok(text)
        })
        .await
    };
    assert!(shown("Stable").await?.contains("(stable) 0/1 shard db-2-normal has 0 of its 1 pods"));
    person.fails("rollout abort", "no rollout is under way").await?;
    person.fails("rollout status other", "it has root").await?;

    // The abort may well reach the manager before the new template does.
    let template = json!({"metadata": {"labels": {"ctrlmesh.kusionstack.io/enable-proxy": "true"}}});
    let change = json!({"spec": {"template": template, "updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}});
    site.admin.merge(format!("/apis/apps/v1/namespaces/{}/statefulsets/db", site.namespace), change).await?;
    person.run("rollout abort --timeout 90s").await?;
    person.fails("rollout status --watch", "failed: it was aborted").await?;
    person.fails("rollout promote", "`ctrlmesh rollout retry` starts it again").await?;

    let retried = person.run("rollout retry --timeout 90s").await?;
    assert!(retried.starts_with("Updating: shard db-1-normal has 0 of its 1 pods"), "{retried}");
    person.fails("rollout promote", "is not waiting for that approval").await?;
    person.fails("rollout status --watch --timeout 1ms", "the rollout goes on").await?;
    let forced: Value =
        serde_json::from_str(&person.run("rollout promote --full --timeout 90s -o json").await?)?;
    assert_eq!(forced["rollout"]["promotedFully"], true);
    assert_eq!(forced["shards"][0]["revision"], forced["templateRevision"]);
    assert_eq!(forced["shards"][1]["revision"], forced["rollout"]["stableRevision"]);
    Ok(())
}
