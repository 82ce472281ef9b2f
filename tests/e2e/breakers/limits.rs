//! What a rule lets through, and what the caller is told of the rest.

use std::time::Duration;

use ctrlmesh_tests::{eventually, on_each_backend};
use futures_util::future::try_join_all;

use super::*;

on_each_backend!(a_runaway_delete_loop_is_stopped_until_a_reset);

async fn a_runaway_delete_loop_is_stopped_until_a_reset(backend: Backend) -> Result<()> {
    let rule = budget("delete", 5, json!({}));
    let pod =
        Cluster::shared().await?.pod(backend).policy(policy(std::slice::from_ref(&rule))).start().await?;
    let scene = PodWithConfigMaps::around(pod, 12).await?;
    assert_eq!(scene.delete_until_refused().await?, 5);
    assert_eq!(scene.left().await?.len(), 7);

    let reply = scene.delete(9).await?;
    assert!(refusal(&reply)?.contains("rule budget of CircuitBreaker careful is open"), "{reply:?}");
    assert_eq!(reply.header("retry-after"), None);
    assert_eq!(scene.pod.agent().logged("a breaker has opened").await?["rule"], "budget");
    scene.client.read(&scene.maps).await?;

    let mut reset = breaker(json!({"rateLimitings": [rule]}));
    reset["metadata"]["annotations"] = json!({"ctrlmesh.kusionstack.io/reset": "1"});
    scene.pod.set_policy(reset.to_string()).await?;
    assert_eq!(scene.delete_until_refused().await?, 5);
    scene.pod.set_policy(format!("# the same value\n{reset}")).await?;
    assert_eq!(scene.delete_until_refused().await?, 0);
    Ok(())
}

#[tokio::test]
async fn sixty_four_clients_get_exactly_the_burst() -> Result<()> {
    let scene = &PodWithConfigMaps::start(policy(&[budget("delete", 100, json!({}))]), 192).await?;
    let mut clients = Vec::new();
    for _ in 0..64 {
        clients.push(scene.client.connect().await?);
    }
    let deletes = (0..192).map(|n| clients[n % 64].delete(format!("{}/c{n}", scene.maps)).send());
    let replies = try_join_all(deletes).await?;
    let count = |code: u16| replies.iter().filter(|reply| reply.status == code).count();
    assert_eq!((count(200), count(429), scene.left().await?.len()), (100, 92, 92));
    Ok(())
}

#[tokio::test]
async fn a_limiter_says_when_to_retry_and_keeps_its_word() -> Result<()> {
    let bucket = json!({"burst": 1, "limit": 1, "interval": "3s"});
    let rule = budget("list", 1, json!({"triggerPolicy": "LimiterOnly", "bucket": bucket}));
    let scene = PodWithConfigMaps::start(policy(&[rule]), 0).await?;
    let refused = eventually("a list is refused", || async {
        let reply = scene.client.get(&scene.maps).send().await?;
        anyhow::ensure!(reply.status == 429, "{reply:?}");
        Ok(reply)
    });
    let seconds: u64 = refused.await?.header("retry-after").unwrap_or_default().parse()?;
    assert!((1..=3).contains(&seconds), "{seconds}");
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    scene.client.read(&scene.maps).await?;
    Ok(())
}

#[tokio::test]
async fn a_sleeping_window_closes_the_breaker_by_itself() -> Result<()> {
    let window = |size: &str| {
        let recover = json!({"type": "SleepingWindow", "sleepingWindowSize": size});
        budget("delete", 1, json!({"recoverPolicy": recover}))
    };
    let scene = PodWithConfigMaps::start(policy(&[window("1h")]), 3).await?;
    assert_eq!(scene.delete_until_refused().await?, 1);

    // With tokens in plenty, only the window can be what refuses.
    let roomy = |size| {
        let mut rule = window(size);
        rule["bucket"]["burst"] = 9.into();
        policy(&[rule])
    };
    scene.pod.set_policy(roomy("1h")).await?;
    assert!(refusal(&scene.delete(1).await?)?.contains("is open"));
    scene.pod.set_policy(roomy("3s")).await?;
    eventually("the window ends", || async { scene.delete(1).await?.success() }).await?;
    Ok(())
}

#[tokio::test]
async fn a_force_closed_rule_exempts_from_a_force_opened_one() -> Result<()> {
    let stop = json!({
        "name": "stop", "triggerPolicy": "ForceOpened", "properties": {"statusCode": "417"},
        "resourceRules": [{"verbs": ["delete"]}],
    });
    let spare = json!({
        "name": "spare", "triggerPolicy": "ForceClosed",
        "resourceRules": [{"verbs": ["delete"], "resources": ["configmaps"], "names": ["c1"]}],
    });
    let scene = PodWithConfigMaps::start(policy(&[stop.clone(), spare]), 3).await?;
    assert_eq!(scene.delete(0).await?.status, 417);
    assert_eq!(scene.delete(1).await?.status, 200);

    let mut disabled = breaker(json!({"rateLimitings": [stop]}));
    disabled["metadata"]["labels"] = json!({"circuitbreaker.ctrlmesh.kusionstack.io/disable": "true"});
    scene.pod.set_policy(disabled.to_string()).await?;
    assert_eq!(scene.delete(0).await?.status, 200);
    Ok(())
}

#[tokio::test]
async fn an_eviction_is_a_delete_unless_it_is_a_dry_run() -> Result<()> {
    let rule = budget("delete", 1, json!({"resourceRules": [{"resources": ["pods"], "verbs": ["delete"]}]}));
    let scene = PodWithConfigMaps::start(policy(&[rule]), 0).await?;
    let pods = scene.maps.replace("configmaps", "pods");
    let evict = async |name: &str, options: Value| {
        let eviction = json!({"apiVersion": "policy/v1beta1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
        scene.client.post(format!("{pods}/{name}/eviction")).json(&eviction).send().await
    };
    for name in ["a", "b"] {
        scene.admin.create(pod_object(scene.pod.namespace(), name)).await?;
    }
    evict("a", json!({})).await?.success()?;
    refusal(&evict("b", json!({})).await?)?;
    evict("b", json!({"dryRun": ["All"]})).await?.success()?;
    let others = format!("{pods}?fieldSelector=metadata.name!%3D{}", scene.pod.name());
    assert_eq!(scene.admin.get(others).send().await?.names()?, ["b"]);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_is_free_only_if_the_apiserver_takes_it_for_one() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[limiter("delete", 1)]), 2).await?;
    let delete = |name: &str| scene.client.delete(format!("{}/{name}?dryRun=All", scene.maps));
    delete("c0").send().await?.success()?;
    delete("c0").json(&json!({"dryRun": ["All"]})).send().await?.success()?;
    assert_eq!(scene.left().await?, ["c0", "c1"]);

    delete("c0").json(&json!({})).send().await?.success()?;
    assert_eq!(scene.left().await?, ["c1"], "with a body, the apiserver ignores the query");
    refusal(&delete("c1").json(&json!({})).send().await?)?;
    Ok(())
}

#[tokio::test]
async fn a_hot_object_is_cut_off_and_the_others_are_not() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[budget("*", 3, json!({"perObject": true}))]), 2).await?;
    let create = |name| scene.client.post(&scene.maps).json(&config_map(scene.pod.namespace(), name)).send();
    let patch = |name| scene.client.merge(format!("{}/{name}", scene.maps), json!({"data": {"a": "b"}}));
    for _ in 0..3 {
        assert_eq!(create("c0").await?.status, 409);
    }
    let message = refusal(&create("c0").await?)?;
    assert!(message.contains(&format!("for configmaps {}/c0", scene.pod.namespace())), "{message}");

    scene.pod.agent().restart().await?;
    refusal(&scene.delete(0).await?)?;
    patch("c1").await?;
    create("c2").await?.success()?;
    Ok(())
}

#[tokio::test]
async fn an_audit_rule_logs_what_it_would_refuse() -> Result<()> {
    let trial = budget("delete", 2, json!({"name": "trial", "enforcement": "Audit"}));
    let general = budget("delete", 5, json!({"resourceRules": [{"verbs": ["delete"]}]}));
    let scene = PodWithConfigMaps::start(policy(&[trial, general]), 6).await?;
    assert_eq!(scene.delete_until_refused().await?, 5, "the enforced rule still applies");

    let logged = scene.pod.agent().records("audit: a rule would refuse a request");
    assert_eq!(logged.len(), 4, "{logged:#?}");
    assert_eq!(logged[0]["rule"], "trial");
    assert_eq!(
        logged[0]["request"],
        format!("delete configmaps \"c2\" in namespace {:?}", scene.pod.namespace())
    );
    Ok(())
}
