//! No guard costs an operator its leadership, and a shadow takes none from production.

use ctrlmesh_tests::eventually;
use ctrlmesh_tests::operator::{ClientEventKind, ClientLibrary, OperatorProcess};

use super::*;

fn stop_everything() -> Value {
    json!({"name": "stop", "triggerPolicy": "ForceOpened", "resourceRules": [{}]})
}

fn holding_the_lock(is_sharded: bool, spec: Value) -> String {
    let policy = breaker(spec).to_string();
    if is_sharded { sharded(json!({"controller": {"leaderElectionName": "lock"}}), &policy) } else { policy }
}

/// client-go, standing for election on `lock` and patching `c0` in a loop.
fn operator(pod: &Pod, namespace: &str) -> Result<OperatorProcess> {
    let flags = [format!("--lock={namespace}/lock"), format!("--write={namespace}/c0")];
    OperatorProcess::start(ClientLibrary::ClientGo.command(pod).arg("--inform=false").args(flags))
}

/// Waits until the Lease has been renewed twice from now, and returns its holder.
async fn renewer(scene: &PodWithConfigMaps, lease: &str) -> Result<Value> {
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{lease}", scene.pod.namespace());
    let mut spec = scene.admin.read(&path).await?["spec"].take();
    for _ in 0..2 {
        let renewed = eventually("the Lease is renewed", || async {
            let now = scene.admin.read(&path).await?["spec"].take();
            anyhow::ensure!(now["renewTime"] != spec["renewTime"], "{now}");
            Ok(now)
        });
        spec = renewed.await?;
    }
    Ok(spec["holderIdentity"].take())
}

async fn a_guarded_operator_keeps_its_lock(is_sharded: bool, lease: &str) -> Result<()> {
    let throttle = budget("*", 2, json!({"triggerPolicy": "LimiterOnly", "resourceRules": [{}]}));
    let scene =
        PodWithConfigMaps::start(holding_the_lock(is_sharded, json!({"rateLimitings": [throttle]})), 1)
            .await?;
    let operator = operator(&scene.pod, scene.pod.namespace())?;
    operator.wait_for(ClientEventKind::Leading).await?;
    for (spec, refusal) in [
        (None, "is at its limit"),
        (Some(json!({"rateLimitings": [stop_everything()]})), "ForceOpened"),
        (Some(json!({"writes": "Paused"})), "Paused"),
    ] {
        if let Some(spec) = spec {
            scene.pod.set_policy(holding_the_lock(is_sharded, spec)).await?;
        }
        operator
            .until(refusal, |events| events.iter().any(|it| it.message.contains(refusal)).then_some(()))
            .await?;
        assert_eq!(renewer(&scene, lease).await?, scene.pod.name());
    }
    assert_eq!((operator.count(ClientEventKind::Wrote), operator.count(ClientEventKind::Lost)), (2, 0));
    Ok(())
}

#[tokio::test]
async fn a_throttled_or_paused_operator_keeps_its_lock() -> Result<()> {
    a_guarded_operator_keeps_its_lock(false, "lock").await
}

#[tokio::test]
async fn a_throttled_or_paused_shard_keeps_its_lock() -> Result<()> {
    a_guarded_operator_keeps_its_lock(true, "lock---east").await
}

#[tokio::test]
async fn a_shadow_leads_beside_a_live_leader() -> Result<()> {
    for (is_sharded, live_lease, spec) in [
        (false, "lock", json!({"writes": "DryRun", "leaderElectionName": "lock"})),
        (true, "lock---east", json!({"writes": "DryRun"})),
    ] {
        let scene = PodWithConfigMaps::start(holding_the_lock(is_sharded, json!({})), 1).await?;
        let namespace = scene.pod.namespace();
        let lock = format!("--lock={namespace}/lock");
        let live = OperatorProcess::start(
            ClientLibrary::ClientGo.command(&scene.pod).args(["--inform=false", &lock]),
        )?;
        live.wait_for(ClientEventKind::Leading).await?;
        let before = scene.admin.read(format!("{}/c0", scene.maps)).await?;

        let pod = Cluster::shared()
            .await?
            .pod(Backend::Auto)
            .policy(holding_the_lock(is_sharded, spec))
            .start()
            .await?;
        let shadow = operator(&pod, namespace)?;
        shadow.wait_for(ClientEventKind::Leading).await?;
        shadow.wait_for(ClientEventKind::Wrote).await?;
        assert_eq!(renewer(&scene, &format!("{live_lease}---dryrun")).await?, pod.name());
        shadow.stop().await?;
        assert_eq!(renewer(&scene, live_lease).await?, scene.pod.name());
        assert_eq!(scene.admin.read(format!("{}/c0", scene.maps)).await?, before);
        assert_eq!(live.count(ClientEventKind::Leader), 1, "the live leader never saw another");
    }
    Ok(())
}

/// Creates the Lease `lock` in `namespace`, as an operator does to lead. Returns the status code.
async fn take_lock(pod: &Pod, namespace: &str) -> Result<u16> {
    let request = pod.client()?.post(format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"));
    Ok(request.json(&json!({"metadata": {"name": "lock"}})).send().await?.status.as_u16())
}

#[tokio::test]
async fn the_shadows_of_different_shards_each_lead() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let namespace = cluster.namespace("shadows").await?;
    let policy = holding_the_lock(true, json!({"writes": "DryRun"}));
    for (shard, expected) in [("east", 201), ("west", 201), ("west", 409)] {
        let pod = cluster.pod(Backend::Iptables).policy(policy.replace("east", shard)).start().await?;
        assert_eq!(take_lock(&pod, &namespace).await?, expected, "{shard}");
    }
    let leases = cluster.admin().get(format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"));
    assert_eq!(leases.send().await?.names()?, ["lock---east---dryrun", "lock---west---dryrun"]);
    Ok(())
}

#[tokio::test]
async fn a_running_pod_that_led_under_a_dry_run_writes_only_once_it_has_the_real_lock() -> Result<()> {
    let mode = |writes: &str| breaker(json!({"writes": writes, "leaderElectionName": "lock"})).to_string();
    let scene = PodWithConfigMaps::start(mode("Allowed"), 1).await?;
    scene.pod.set_policy(mode("DryRun")).await?;
    assert_eq!(take_lock(&scene.pod, scene.pod.namespace()).await?, 201);

    scene.pod.set_policy(mode("Allowed")).await?;
    assert_eq!((scene.delete(0).await?.status.as_u16(), scene.left().await?.len()), (429, 1));
    assert_eq!(take_lock(&scene.pod, scene.pod.namespace()).await?, 201);
    assert_eq!((scene.delete(0).await?.status.as_u16(), scene.left().await?.len()), (200, 0));
    Ok(())
}

#[tokio::test]
async fn a_config_map_lock_is_spared_if_its_name_is_known() -> Result<()> {
    let spec =
        json!({"writes": "Paused", "leaderElectionName": "lock", "rateLimitings": [stop_everything()]});
    let scene = PodWithConfigMaps::start(breaker(spec).to_string(), 0).await?;
    let create = |name| scene.client.post(&scene.maps).json(&config_map(scene.pod.namespace(), name)).send();
    create("lock").await?.success()?;
    scene.client.merge(format!("{}/lock", scene.maps), json!({"data": {"holder": "me"}})).await?;
    scene.client.read(format!("{}/lock", scene.maps)).await?;
    refusal(&create("other").await?)?;
    Ok(())
}

#[tokio::test]
async fn a_rule_that_names_leases_applies_to_them() -> Result<()> {
    let mut rule = stop_everything();
    rule["resourceRules"] = json!([{"resources": ["leases"]}]);
    let scene = PodWithConfigMaps::start(policy(&[rule]), 0).await?;
    refusal(&scene.client.get("/apis/coordination.k8s.io/v1/leases").send().await?).map(drop)
}
