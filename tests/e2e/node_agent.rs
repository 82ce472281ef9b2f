//! What only a node's agent does. `cargo xtask e2e node-data-path` runs the other tests against it.

use std::cell::Cell;
use std::fs;
use std::process::Stdio;

use anyhow::{Context, ensure};
use ctrlmesh_tests::manifest::{file, resource, shard};
use ctrlmesh_tests::{
    Backend, Cluster, NodeAgent, Pod, Protocol, Result, Run, bpf, eventually, json, on_each_backend, until,
    within,
};
use nix::sys::stat::Mode;
use tokio::io::{AsyncBufReadExt, BufReader};

on_each_backend!(
    each_pod_is_served_as_itself_and_then_freed,
    an_upgrade_refuses_no_connection_and_gives_no_token_back
);

const NAMESPACES: &str = "/api/v1/namespaces";

async fn started_node() -> Result<NodeAgent> {
    let node = Cluster::shared().await?.node_agent().await?;
    node.start().await.map(|()| node)
}

async fn enrolled(node: &NodeAgent, backend: Backend, policy: impl Into<String>) -> Result<Pod> {
    let pod = Cluster::shared().await?.pod(backend).on(node).policy(policy).create().await?;
    pod.wait_command().run().await.map(|_| pod)
}

async fn each_pod_is_served_as_itself_and_then_freed(backend: Backend) -> Result<()> {
    let (cluster, node) = (Cluster::shared().await?, started_node().await?);
    let (descriptors, _) = node.handles()?;
    let (mut pods, mut authorities) = (Vec::new(), Vec::new());
    for own in ["default", "kube-system"] {
        let pod = enrolled(&node, backend, shard(own, &[own]).to_string()).await?;
        let reply = pod.client()?.get(NAMESPACES).send().await?;
        assert_eq!(reply.names()?, [own]);
        let event = cluster.audit_event(&reply.headers).await?;
        assert_eq!(event["sourceIPs"], json!([pod.addresses().v4]));

        let metrics = node.admin("/metrics").await?.text();
        let labels = format!(r#"ctrlmesh_agent_info{{namespace="{}",pod="{}""#, pod.namespace(), pod.name());
        let info = metrics.lines().find(|line| line.starts_with(&labels)).context(metrics.clone())?;
        assert!(info.contains(backend.flag()) && info.contains(own), "{info}");
        authorities.push(fs::read_to_string(pod.trust_dir().join("ca.crt"))?);
        pods.push(pod);
    }
    assert!(pods[1].client()?.trusting(&authorities[0])?.read("/version").await.is_err());

    let programs = bpf::attached(pods[0].cgroup())?;
    assert_eq!(programs.len(), if backend == Backend::Ebpf { 4 } else { 0 });
    for pod in pods {
        pod.delete().await?;
    }
    eventually("all of theirs is freed", || async {
        ensure!(fs::read_dir(node.states())?.count() == 0, "there is still state");
        ensure!(!programs.iter().copied().any(bpf::is_loaded), "there are still programs");
        let (left, threads) = node.handles()?;
        ensure!(left <= descriptors && threads == 1, "{left} descriptors, {threads} threads");
        Ok(())
    })
    .await
}

async fn an_upgrade_refuses_no_connection_and_gives_no_token_back(backend: Backend) -> Result<()> {
    const BURST: u32 = 300;
    let rule = json!({
        "name": "reads", "bucket": {"burst": BURST, "limit": 1, "interval": "24h"},
        "resourceRules": [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}],
    });
    let policy = file(&[
        shard("a", &["default"]),
        resource("CircuitBreaker", "careful", json!({"rateLimitings": [rule]})),
    ]);
    let old = started_node().await?;
    let pod = enrolled(&old, backend, policy).await?;
    let (client, passed, upgraded) = (pod.client()?, Cell::new(0), Cell::new(false));
    let charge = async |protocol| {
        let reply = client.protocol(protocol).get(format!("{NAMESPACES}/default")).send().await?;
        ensure!(reply.status == 200 || reply.status == 429, "{reply:?}");
        passed.set(passed.get() + u32::from(reply.status == 200));
        anyhow::Ok(reply.text())
    };
    let watch = client.get(format!("{NAMESPACES}?watch=1")).stream().await?;

    // Each request is on a new connection, and any error fails the test.
    let load = async |protocol| {
        while !upgraded.get() {
            assert_eq!(client.protocol(protocol).get(NAMESPACES).send().await?.names()?, ["default"]);
            charge(protocol).await?;
        }
        anyhow::Ok(())
    };
    let upgrade = async {
        let new = old.successor().await?;
        assert!(!old.admin("/metrics").await?.text().contains(pod.name()));
        assert!(old.stop().await?.success());
        upgraded.set(true);
        anyhow::Ok(new)
    };
    let (new, (), ()) = tokio::try_join!(upgrade, load(Protocol::Http1), load(Protocol::Http2))?;
    watch.finish().await.context("the watch must end cleanly, or an informer would relist")?;
    while !charge(Protocol::Http2).await?.contains("CircuitBreaker careful") {}
    assert_eq!(passed.get(), BURST);

    new.kill();
    assert!(client.read("/version").await.is_err());
    new.start().await?;
    assert!(charge(Protocol::Http2).await?.contains("is open"));
    Ok(())
}

#[tokio::test]
async fn the_older_agent_takes_its_pods_back_if_the_newer_one_dies() -> Result<()> {
    let old = started_node().await?;
    let pod = enrolled(&old, Backend::Auto, "").await?;
    old.successor().await?.kill();
    let client = pod.client()?;
    eventually("the pod is served", || client.read("/version")).await.map(drop)
}

#[tokio::test]
async fn a_newer_agent_leaves_a_pod_that_it_cannot_open_with_the_older() -> Result<()> {
    let old = started_node().await?;
    let pod = enrolled(&old, Backend::Auto, "").await?;
    // As a release that cannot read what its predecessor stored.
    fs::write(pod.state_dir().join("shard.json"), "{")?;
    let stays_served = async {
        for _ in 0..50 {
            pod.client()?.read("/version").await?;
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        Ok(())
    };
    tokio::select! {
        ready = old.successor() => ready.and(Err(anyhow::anyhow!("the newer agent became ready"))),
        served = stays_served => served,
    }
}

#[tokio::test]
async fn wait_says_what_it_is_waiting_for() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let node = cluster.node_agent().await?;
    let pod = cluster.pod(Backend::Auto).on(&node).policy("{").create().await?;
    let mut wait = pod.wait_command().stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(wait.stderr.take().context("no pipe")?).lines();
    let mut says = async |reason| {
        while !within(reason, lines.next_line()).await??.context("it has ended")?.contains(reason) {}
        anyhow::Ok(())
    };

    says("has not enrolled this pod").await?;
    node.start().await?;
    says("policy.yaml").await?;
    pod.write_policy(file(&[shard("east", &["default"]), shard("west", &["kube-system"])]))?;
    says("ShardingConfig/west").await?;
    assert_eq!(fs::read_dir(pod.trust_dir())?.count(), 0);
    pod.write_policy("# None.")?;
    assert!(within("wait to end", wait.wait()).await??.success());
    pod.kubectl(&["get", "--raw=/version"]).await.map(drop)
}

#[tokio::test]
async fn a_pod_that_went_while_no_agent_ran_leaves_nothing() -> Result<()> {
    let node = started_node().await?;
    let (gone, stays) =
        (enrolled(&node, Backend::Auto, "").await?, enrolled(&node, Backend::Auto, "").await?);
    let state = gone.state_dir();
    node.kill();
    gone.delete().await?;
    assert!(state.exists());
    node.start().await?;
    until("its state is removed", || async { Ok(!state.exists()) }).await?;
    assert!(stays.state_dir().exists());
    Ok(())
}

#[tokio::test]
async fn a_pod_whose_thread_is_stuck_holds_up_no_other() -> Result<()> {
    let node = started_node().await?;
    let stuck = enrolled(&node, Backend::Auto, "").await?;
    // Reading this never ends, which is the worst that a flood or a slow disk could do.
    fs::remove_file(stuck.policy_file())?;
    nix::unistd::mkfifo(&stuck.policy_file(), Mode::S_IRWXU)?;
    let sender = tokio::net::unix::pipe::OpenOptions::new();
    let _held =
        eventually("its thread is reading", || async { Ok(sender.open_sender(stuck.policy_file())?) })
            .await?;

    enrolled(&node, Backend::Auto, "").await?.client()?.read("/version").await?;
    node.admin("/metrics").await?.success().map(drop)
}
