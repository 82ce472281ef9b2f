//! An agent with no policy file follows the resources of its namespace, and reports what it holds.

use super::*;

const KIND: &str = "CircuitBreaker";

#[tokio::test]
async fn a_new_resource_is_enforced_and_its_status_says_so() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let pod = site.replica(0).start().await?;
    assert_eq!(write(&pod).await?, 201);
    assert!(site.report(&pod, |report| report.not_ready.is_none()).await?.backend.is_some());

    let breaker = site.limit("stop", forced_open()).await?;
    until_write_gets(&pod, 429).await?;
    let status = site.condition(KIND, "stop", "InSync", "AsExpected").await?["status"].take();
    let target = &status["targetStatus"][0];
    assert_eq!(
        (&target["podName"], &target["limitingSnapshots"][0]["state"]),
        (&json!("db-0"), &json!("Opened"))
    );
    assert!(
        target["configHash"].is_string() && target["configHash"] == status["currentSpecHash"],
        "{status}"
    );

    site.apply("FaultInjection", "none", json!({})).await?;
    site.condition("FaultInjection", "none", "InSync", "AsExpected").await?;
    site.admin.remove(&breaker).await?;
    until_write_gets(&pod, 201).await
}

#[tokio::test]
async fn an_invalid_resource_keeps_its_last_good_version_and_stops_no_other() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.limit("stop", forced_open()).await?;
    let pod = site.replica(0).start().await?;

    // It fits the schema, but is longer than any duration.
    site.limit("stop", json!({"bucket": {"burst": 9, "limit": 1, "interval": "9999999h"}})).await?;
    site.condition(KIND, "stop", "Valid", "InvalidSpec").await?;
    let report = site.report(&pod, |report| report.resources.iter().any(|it| it.error.is_some())).await?;
    assert_eq!(report.resources[0].generation, Some(1));
    pod.agent().restart().await?;
    site.apply(KIND, "other", json!({})).await?;
    site.condition(KIND, "other", "InSync", "AsExpected").await?;
    assert_eq!(write(&pod).await?, 429);

    let newcomer = start_unready(site.replica(1)).await?;
    site.held_back(&newcomer, "no valid version of CircuitBreaker/stop").await?;
    site.limit("stop", json!({"triggerPolicy": "ForceClosed"})).await?;
    until_write_gets(&pod, 201).await?;
    until_write_gets(&newcomer, 201).await
}

#[tokio::test]
async fn the_agents_token_rotates_and_is_never_lent() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let pod = site.replica(0).install().await?;
    pod.set_credentials("expired", &site.cluster.ca())?;
    pod.agent().start_unready().await?;
    pod.agent().logged("the agent's own request fails; if it is forbidden, check ctrlmesh-manager").await?;
    assert!(!pod.admin("/readyz").await?.status.is_success());
    let token = pod.rotate_token().await?;
    until_write_gets(&pod, 201).await?;

    let watched = site.path(KIND, "");
    assert_eq!(pod.client()?.get(&watched).send().await?.status, 200);
    let anonymous = pod.client()?.token(None).get(&watched).send().await?;
    assert!(anonymous.status == 401 || anonymous.status == 403, "{anonymous:?}");
    assert!(!pod.agent().log().contains(&token));
    Ok(())
}

#[tokio::test]
async fn at_rest_nothing_is_written_but_renewals() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.workload("StatefulSet", "db", 1, json!({})).await?;
    site.shard(1, 1).await?;
    site.limit("roomy", json!({"bucket": {"burst": 100, "limit": 1, "interval": "1s"}})).await?;
    let pod = site.replica(0).start().await?;
    site.condition(KIND, "roomy", "InSync", "AsExpected").await?;
    for config in ["db-1-normal", "root"] {
        site.condition("ShardingConfig", config, "InSync", "AsExpected").await?;
    }

    // A renewal takes as long as the manager's resync, so one falls between any two.
    let renewal = async || {
        let before = site.admin.read(site.lease_path(&pod)).await?["spec"]["renewTime"].take();
        write(&pod).await?;
        site.until(&site.lease_path(&pod), |lease| lease["spec"]["renewTime"] != before).await?;
        let events = site.cluster.audit(&format!("/namespaces/{}/", site.namespace))?;
        let by_manager =
            |it: &&Value| it["user"]["username"].as_str().is_some_and(|user| user.contains(":manager"));
        anyhow::Ok(
            events.iter().filter(by_manager).filter(|it| it["verb"] != "get" && it["verb"] != "list").count(),
        )
    };
    let writes = renewal().await?;
    assert!(writes > 0);
    assert_eq!(renewal().await?, writes);
    Ok(())
}
