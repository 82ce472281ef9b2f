//! A new pod, and a follower that becomes leader, takes over its predecessor's bucket levels.

use ctrlmesh_tests::manifest::config_map;

use super::*;

/// Makes the ConfigMaps `c0` to `c9`, and a rule that allows five deletes.
async fn guard_deletes(site: &ManagedNamespace) -> Result<()> {
    let rule = json!({
        "name": "deletes", "bucket": {"burst": 5, "limit": 1, "interval": "24h"},
        "resourceRules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["delete"]}],
    });
    site.apply("CircuitBreaker", "careful", json!({"rateLimitings": [rule]})).await?;
    for n in 0..10 {
        site.admin.create(config_map(&site.namespace, &format!("c{n}"))).await?;
    }
    Ok(())
}

/// The status codes of the pod's deletes of these ConfigMaps.
async fn delete(pod: &Pod, indices: std::ops::Range<u32>) -> Result<Vec<u16>> {
    let (client, mut codes) = (pod.client()?.connect().await?, Vec::new());
    for n in indices {
        let path = format!("/api/v1/namespaces/{}/configmaps/c{n}", pod.namespace());
        codes.push(client.delete(path).send().await?.status.as_u16());
    }
    Ok(codes)
}

#[tokio::test]
async fn a_pod_that_crashes_right_after_spending_leaves_its_successor_the_rest() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    guard_deletes(&site).await?;
    let first = site.replica(0).start().await?;
    assert_eq!(delete(&first, 0..4).await?, [200; 4]);
    first.agent().kill();
    site.admin.delete(site.pod_path(&first)).send().await?.success()?;

    let of_another_workload = site.pod("web-0").managed("StatefulSet", "web").start();
    let (second, other) = tokio::try_join!(site.replica(0).start(), of_another_workload)?;
    assert_eq!(delete(&other, 8..10).await?, [200; 2]);
    assert_eq!(delete(&second, 4..8).await?, [200, 429, 429, 429]);
    Ok(())
}

#[tokio::test]
async fn a_follower_that_becomes_leader_takes_over_the_leaders_level() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    guard_deletes(&site).await?;
    let rules = json!([{"apiGroups": ["", "coordination.k8s.io"], "resources": ["configmaps", "leases"], "verbs": ["*"]}]);
    let (leader, follower) = tokio::try_join!(site.replica(0).start(), site.replica(1).rbac(rules).start())?;
    assert_eq!(delete(&follower, 0..1).await?, [200]);
    let breaker = site.path("CircuitBreaker", "careful");
    let until_kept =
        |tokens: u32| site.until(&breaker, move |it| it["status"]["buckets"][0]["tokens"] == tokens);
    until_kept(4).await?;
    // Once a pod has taken up this edit, its watch has also brought it the status before that.
    let catch_up = async |lock: &str| {
        site.admin.merge(&breaker, json!({"spec": {"leaderElectionName": lock}})).await?;
        site.condition("CircuitBreaker", "careful", "InSync", "AsExpected").await
    };
    catch_up("other-lock").await?;
    assert_eq!(delete(&leader, 1..4).await?, [200; 3]);
    until_kept(1).await?;
    catch_up(LOCK).await?;

    let lock =
        follower.client()?.post(format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", site.namespace));
    lock.json(&json!({"metadata": {"name": LOCK}})).send().await?.success()?;
    assert_eq!(delete(&follower, 4..6).await?, [200, 429]);
    Ok(())
}

#[tokio::test]
async fn a_backlog_that_one_pod_has_spent_is_not_spent_again_by_the_next() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    guard_deletes(&site).await?;
    let (first, second) = tokio::try_join!(site.replica(0).start(), site.replica(1).start())?;
    let breaker = site.path("CircuitBreaker", "careful");
    site.admin.merge(&breaker, json!({"metadata": {"annotations": {keys::RESET: "backlog=2"}}})).await?;
    for pod in [&first, &second] {
        site.report(pod, |report| report.breakers.iter().any(|it| it.reset.is_some())).await?;
    }
    assert_eq!(delete(&first, 0..6).await?, [200; 6]);
    site.until(&breaker, |it| it["status"]["buckets"][0]["tokens"] == 1).await?;
    // Once a pod has taken up this edit, its watch has also brought it the status before that.
    site.admin.merge(&breaker, json!({"spec": {"leaderElectionName": LOCK}})).await?;
    site.condition("CircuitBreaker", "careful", "InSync", "AsExpected").await?;
    assert_eq!(delete(&second, 6..8).await?, [200, 429]);
    Ok(())
}
