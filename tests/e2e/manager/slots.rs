//! A root divides a Deployment's pods too.

use super::*;

impl ManagedNamespace {
    /// A Deployment `db` with revisions 1 and 2, and a root that has one slot in each of two shards.
    pub(super) async fn deployment(&self, lock: Option<&str>) -> Result<()> {
        self.workload("Deployment", "db", 2, json!({})).await?;
        for revision in ["1", "2"] {
            let annotations = json!({"deployment.kubernetes.io/revision": revision});
            self.workload("ReplicaSet", &format!("db-v{revision}"), 2, annotations).await?;
        }
        let auto = json!({"shardingSize": 2, "everyShardReplicas": 1});
        let root = json!({"prefix": "db", "targetDeployment": "db", "auto": auto, "resourceSelector": every_resource()});
        let controller = lock.map_or(json!({}), |lock| json!({"leaderElectionName": lock}));
        self.apply("ShardingConfig", "root", json!({"controller": controller, "root": root})).await.map(drop)
    }

    pub(super) fn member(&self, revision: &str, suffix: &str) -> PodBuilder {
        let pod = self.pod(&format!("db-{revision}-{suffix}")).label(keys::POD_TEMPLATE_HASH, revision);
        pod.managed("ReplicaSet", &format!("db-{revision}"))
    }

    async fn shard_of(&self, pod: &Pod) -> Result<String> {
        self.report(pod, |report| report.shard.is_some()).await?.shard.context("no shard")
    }
}

#[tokio::test]
async fn with_leader_election_a_surge_pod_joins_a_shard_at_once() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.deployment(Some(LOCK)).await?;
    let old = [site.member("v1", "aaaaa").start().await?, site.member("v1", "bbbbb").start().await?];
    assert_eq!(
        [site.shard_of(&old[0]).await?, site.shard_of(&old[1]).await?],
        ["db-1-normal", "db-2-normal"]
    );
    site.held_back(&start_unready(site.member("v1", "extra")).await?, "has no slot yet").await?;

    let (first, second) =
        tokio::try_join!(site.member("v2", "ccccc").start(), site.member("v2", "ddddd").start())?;
    assert_ne!(site.shard_of(&first).await?, site.shard_of(&second).await?);
    Ok(())
}

#[tokio::test]
async fn without_it_a_slot_is_refilled_only_once_its_holder_has_gone() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.deployment(None).await?;
    let old = [site.member("v1", "aaaaa").start().await?, site.member("v1", "bbbbb").start().await?];
    site.shard_of(&old[0]).await?;
    let surge = start_unready(site.member("v2", "ccccc")).await?;

    // The manager makes room. With no kubelet the object goes at once, as by force, and its agent runs on.
    site.until_gone(&site.pod_path(&old[0])).await?;
    let replacement = start_unready(site.member("v1", "again")).await?;
    site.held_back(&replacement, "has no slot yet").await?;
    site.held_back(&surge, "has no slot yet").await?;
    site.admin.read(site.pod_path(&old[1])).await?;

    old[0].agent().kill();
    site.admin
        .merge(site.lease_path(&old[0]), json!({"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}}))
        .await?;
    assert_eq!(site.shard_of(&surge).await?, "db-1-normal");
    site.held_back(&replacement, "has no slot yet").await
}
