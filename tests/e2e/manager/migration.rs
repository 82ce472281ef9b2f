//! A root with no `resourceSelector` is refused, and one that is already in use keeps working.

use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root;
use ctrlmesh_tests::manifest::resource;

use super::*;

const KIND: &str = "ShardingConfig";

fn implicit_root() -> Value {
    let auto = json!({"shardingSize": 1, "everyShardReplicas": 1});
    json!({"controller": {"leaderElectionName": LOCK}, "root": {"prefix": "db", "targetStatefulSet": "db", "auto": auto}})
}

#[tokio::test]
async fn a_new_root_is_refused_and_gives_no_pod_a_shard() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.apply(KIND, "root", implicit_root()).await?;
    let root = site.condition(KIND, "root", "Valid", "InvalidSpec").await?;
    assert!(root["status"].to_string().contains("resourceSelector: [{relateResources"), "{root}");
    site.held_back(&start_unready(site.replica(0)).await?, "resourceSelector: is required").await?;
    site.until_gone(&site.path(KIND, "db-1-normal")).await
}

#[tokio::test]
async fn a_root_in_use_is_migrated_with_no_handover_however_its_old_manifest_comes_back() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    // The pod starts with the child that release 0.1.0 made, which belongs to no root until it is labelled below.
    let child =
        root::children(&ShardingConfig::new("root", serde_json::from_value(implicit_root())?)).remove(0);
    site.apply(KIND, "db-1-normal", json!(child.spec)).await?;
    let pod = site.replica(0).start().await?;
    let orders = async || {
        anyhow::Ok(
            site.admin.read(site.lease_path(&pod)).await?["metadata"]["annotations"][keys::ORDERS].take(),
        )
    };
    let before = orders().await?;
    let path = site.path(KIND, "root");
    site.apply(KIND, "root", implicit_root()).await?;
    site.admin
        .merge(site.path(KIND, "db-1-normal"), json!({"metadata": {"labels": child.metadata.labels}}))
        .await?;

    let is_explicit = |root: &Value| root["spec"]["root"]["resourceSelector"] == json!(every_resource());
    site.until(&path, is_explicit).await?;
    assert!(is_explicit(&site.apply(KIND, "root", implicit_root()).await?));
    site.admin.merge(&path, json!({"spec": {"root": {"resourceSelector": null}}})).await?;
    site.until(&path, is_explicit).await?;

    site.condition(KIND, "root", "Settled", "AsExpected").await?;
    site.condition(KIND, "root", "InSync", "AsExpected").await?;
    site.admin.read(site.pod_path(&pod)).await?;
    assert_eq!((orders().await?, write(&pod).await?), (before, 201));
    Ok(())
}

#[tokio::test]
async fn a_pod_keeps_the_root_in_its_policy_file_and_a_new_one_is_refused() -> Result<()> {
    let implicit = resource(KIND, "root", implicit_root());
    let mut explicit = implicit.clone();
    explicit["spec"]["root"]["resourceSelector"] = json!(every_resource());
    let pod = Cluster::shared().await?.pod(Backend::Auto).label(keys::POD_NAME, "db-0");
    let pod = pod.policy(explicit.to_string()).start().await?;
    let rejection = pod.set_bad_policy(implicit.to_string()).await?.to_string();
    assert!(rejection.contains("resourceSelector: is required"), "{rejection}");

    // This is the state directory as an agent of release 0.1.0 leaves it.
    std::fs::write(pod.state_dir().join("policy.last-good"), implicit.to_string())?;
    pod.agent().restart().await?;
    let metrics = pod.admin("/metrics").await?.text();
    assert!(
        metrics.contains(r#"shard="db-1-normal""#) && metrics.contains("ctrlmesh_policy_rejected 0"),
        "{metrics}"
    );
    Ok(())
}
