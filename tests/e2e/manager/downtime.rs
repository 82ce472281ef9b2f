//! The manager can be down, and so can the apiserver.

use ctrlmesh_tests::RunCommand;

use super::*;

fn leads(manager: &Manager) -> bool {
    manager.log().contains(r#""message":"leading""#)
}

#[tokio::test]
async fn pods_carry_on_without_the_manager_and_without_the_apiserver() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (manager, site) = (cluster.manager().await?, ManagedNamespace::on(&cluster).await?);
    site.shard(1, 2).await?;
    let (pod, peer) = tokio::try_join!(site.replica(0).start(), site.replica(1).start())?;
    assert!(manager.stop().await?.success());

    site.limit("careful", json!({"bucket": {"burst": 1, "limit": 1, "interval": "24h"}})).await?;
    until_write_gets(&pod, 429).await?;
    site.delete(&pod).await?;
    site.report(&peer, |report| !report.breakers.is_empty()).await?;
    manager.start().await?;
    site.report(&peer, |report| report.breakers.iter().any(|it| it.opened_at.is_some())).await?;

    manager.kill();
    cluster.kill_apiserver()?;
    peer.agent().restart().await?;
    assert_eq!(write(&peer).await?, 503);
    let metrics = peer.admin("/metrics").await?.text().to_string();
    let is_open =
        |line: &str| line.starts_with("ctrlmesh_rule_open{breaker=\"careful\"") && line.ends_with(" 1");
    assert!(metrics.lines().any(is_open), "{metrics}");

    cluster.start_apiserver().await?;
    let reset = json!({"metadata": {"annotations": {keys::RESET: "1"}}});
    let path = site.path("CircuitBreaker", "careful");
    eventually("the breaker is reset", || site.admin.merge(&path, reset.clone())).await?;
    until_write_gets(&peer, 201).await
}

#[tokio::test]
async fn both_replicas_are_ready_and_one_works_until_it_stops_or_dies() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (first, second, site) =
        (cluster.manager().await?, cluster.manager().await?, ManagedNamespace::on(&cluster).await?);
    let yields = async |shards: u32| {
        site.shard(shards, 1).await?;
        site.until(&site.path("ShardingConfig", &format!("db-{shards}-normal")), |it| it["spec"].is_object())
            .await
    };
    yields(1).await?;
    assert!(leads(&first) && !leads(&second) && !second.log().contains("written"));

    assert!(first.stop().await?.success());
    yields(2).await?;
    assert!(leads(&second));

    first.start().await?;
    second.kill();
    yields(3).await.map(drop)
}

#[tokio::test]
async fn a_mistake_in_starting_it_takes_one_line() -> Result<()> {
    for (arguments, advice) in [
        (&[][..], "--namespace"),
        (&["--namespace", "Not_One"], "lower-case"),
        (&["--namespace", "fine"], "set KUBECONFIG"),
    ] {
        let mut command = tokio::process::Command::new("ctrlmesh-manager");
        command
            .env_remove("KUBERNETES_SERVICE_HOST")
            .env_remove("POD_NAMESPACE")
            .env("KUBECONFIG", "/nonexistent");
        let output = command.args(arguments).outcome().await?;
        assert!(!output.status.success() && output.stderr.lines().count() == 1, "{output:?}");
        assert!(output.stderr.contains(advice), "{output:?}");
    }
    Ok(())
}
