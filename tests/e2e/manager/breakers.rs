//! A breaker that opens in one pod holds for every pod of its shard.

use super::*;

fn one_token() -> Value {
    json!({"bucket": {"burst": 1, "limit": 1, "interval": "24h"}})
}

async fn trip(pod: &Pod) -> Result<()> {
    ensure!((write(pod).await?, write(pod).await?) == (201, 429));
    Ok(())
}

async fn until_open(site: &ManagedNamespace, pod: &Pod) -> Result<AgentReport> {
    site.report(pod, |report| report.breakers.iter().any(|it| it.opened_at.is_some())).await
}

#[tokio::test]
async fn it_outlives_the_pod_that_tripped_it_until_a_reset() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.shard(2, 2).await?;
    site.limit("careful", one_token()).await?;
    let (leader, follower, other_shard) =
        tokio::try_join!(site.replica(0).start(), site.replica(1).start(), site.replica(2).start())?;
    trip(&leader).await?;
    until_open(&site, &follower).await?;
    assert_eq!((write(&follower).await?, write(&other_shard).await?), (429, 201));

    for pod in [&leader, &follower] {
        site.delete(pod).await?;
        site.until_gone(&site.lease_path(pod)).await?;
    }
    let successor = site.replica(0).start().await?;
    assert_eq!(write(&successor).await?, 429);
    let events =
        site.admin.read(format!("/api/v1/namespaces/{}/events", site.namespace)).await?["items"].take();
    let events: Vec<_> =
        events.as_array().into_iter().flatten().map(|it| (&it["reason"], &it["message"])).collect();
    let note =
        "rule creates opened in pod db-0, and refuses its requests in every pod of the shard db-1-normal";
    assert_eq!(events, [(&json!("BreakerOpened"), &json!(note))]);

    let path = site.path("CircuitBreaker", "careful");
    site.admin.merge(&path, json!({"metadata": {"annotations": {keys::RESET: "1"}}})).await?;
    until_write_gets(&successor, 201).await?;
    site.until(&path, |it| it["status"]["open"].is_null()).await?;
    // The successor has spent the shard's one token.
    site.until(&path, |it| it["status"]["buckets"][0]["reset"] == "1").await?;
    site.admin.merge(&path, json!({"metadata": {"annotations": {keys::RESET: "2"}}})).await?;
    assert_eq!(write(&site.replica(1).start().await?).await?, 201);
    Ok(())
}

#[tokio::test]
async fn among_unsharded_pods_it_holds_for_all_until_its_window_ends() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let sleeping = |window: &str| {
        let mut settings = one_token();
        settings["recoverPolicy"] = json!({"type": "SleepingWindow", "sleepingWindowSize": window});
        site.limit("careful", settings)
    };
    sleeping("1h").await?;
    let (first, second) =
        tokio::try_join!(site.replica(0).start(), site.pod("web-0").managed("StatefulSet", "web").start())?;
    trip(&first).await?;
    let (tripped, adopted) = (until_open(&site, &first).await?, until_open(&site, &second).await?);
    assert_eq!(tripped.breakers, adopted.breakers, "one window, for both");
    assert_eq!(write(&second).await?, 429);

    sleeping("3s").await?;
    until_write_gets(&second, 201).await?;
    site.until(&site.path("CircuitBreaker", "careful"), |it| it["status"]["open"].is_null()).await.map(drop)
}
