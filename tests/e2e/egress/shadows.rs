//! A shadow changes nothing, in the cluster or outside it, for as long as its pod lives.

use std::net::Ipv4Addr;

use ctrlmesh_tests::manifest::config_map;
use ctrlmesh_tests::{in_each_setup, json};

use super::protocols::talk;
use super::*;

in_each_setup!(a_shadow_with_no_egress_ports_stays_confined_for_life);

/// Whether a ConfigMap that the pod creates is stored.
async fn writes_for_real(pod: &Pod, name: &str) -> Result<bool> {
    pod.client()?.create(config_map(pod.namespace(), name)).await?;
    let path = format!("/api/v1/namespaces/{}/configmaps/{name}", pod.namespace());
    Ok(pod.direct_client()?.get(path).send().await?.status.is_success())
}

async fn assert_confined(world: &EgressHosts, pod: &Pod) -> Result<()> {
    assert!(!writes_for_real(pod, "tried").await?);
    let plain = client(pod, "http", &world.foreign, FOREIGN).await?;
    for client in [plain.at((world.foreign.addresses().v6, 80).into()), plain] {
        assert!(matches!(code(&client, "POST", "/").await?, 403 | 429));
    }
    assert!(failure(&world.end_to_end(pod, &world.foreign, FOREIGN)?).await?.contains("AccessDenied"));
    assert!(!talk(pod, &world.foreign, OutsideHost::ECHO, b"*1\r\n", b"*1\r\n").await?);
    assert_eq!(world.foreign.take_requests(), [""; 0]);
    Ok(())
}

async fn a_shadow_with_no_egress_ports_stays_confined_for_life(
    mode: AgentMode,
    backend: Backend,
) -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod =
        world.bystander(mode, backend).await?.policy(breaker(json!({"writes": "DryRun"}))).start().await?;
    assert_confined(&world, &pod).await?;
    assert!(talk(&pod, &world.foreign, OutsideHost::DNS, b"query", b"query").await?);
    let listener = pod.listen((Ipv4Addr::LOCALHOST, 8080).into()).await?;
    let _connected = pod.connect(listener.local_addr()?).await?;
    ctrlmesh_tests::within("a loopback connection arrives", listener.accept()).await??;

    let rule = json!({"name": "api", "interceptType": "Whitelist", "contents": [UNOPENED]});
    pod.set_policy(breaker(json!({"writes": "Allowed", "trafficInterceptRules": [rule]}))).await?;
    assert_eq!(code(&world.end_to_end(&pod, &world.ours, UNOPENED)?, "POST", "/").await?, 200);
    assert_confined(&world, &pod).await?;

    pod.set_policy("# The CircuitBreaker has been deleted.").await?;
    pod.agent().restart().await?;
    assert_confined(&world, &pod).await
}

#[tokio::test]
async fn the_annotation_alone_makes_a_shadow() -> Result<()> {
    let world = EgressHosts::start().await?;
    let pod = world.bystander(AgentMode::Sidecar, Backend::Iptables).await?.annotation(keys::SHADOW, "true");
    assert_confined(&world, &pod.start().await?).await
}

#[tokio::test]
async fn a_pod_that_was_not_set_up_as_a_shadow_does_not_start_as_one() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).mode(AgentMode::Sidecar).install().await?;
    for policy in [breaker(json!({"writes": "DryRun"})), "# The CircuitBreaker has been deleted.".to_owned()]
    {
        pod.write_policy(policy)?;
        pod.agent().start_unready().await?;
        let ready = pod.admin("/readyz").await?;
        assert!(ready.status == 503 && ready.text().contains(keys::SHADOW), "{ready:?}");
        pod.agent().kill();
    }
    Ok(())
}
