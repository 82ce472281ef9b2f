//! Streams that are silent for longer than any timeout of the agent's still deliver the next byte.

use std::time::Duration;

use anyhow::Context;
use ctrlmesh_tests::manifest::{config_map, shard};
use ctrlmesh_tests::{Backend, Cluster, EchoKubelet, Protocol, Result, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The longest is the 90 s that an HTTP/1.1 connection may be idle.
const SILENCE: Duration = Duration::from_secs(100);

#[tokio::test]
async fn a_watch_a_log_and_an_exec_outlast_it() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let own = cluster.namespace("own").await?;
    let kubelet = EchoKubelet::start(&cluster).await?;
    let pod = cluster
        .pod(Backend::Auto)
        .policy(shard("a", &[&own, kubelet.namespace()]).to_string())
        .start()
        .await?;

    let (mut watches, mut logs) = (Vec::new(), Vec::new());
    for protocol in Protocol::BOTH {
        let client = pod.client()?.protocol(protocol);
        watches.push(client.get("/api/v1/configmaps?watch=1").stream().await?);
        let mut log = client.get(format!("{}/log?follow=true", kubelet.pod_path())).stream().await?;
        log.chunk().await?;
        logs.push(log);
    }
    let exec = pod.client()?.post(format!("{}/exec?command=sh&stdin=1&stdout=1", kubelet.pod_path()));
    let (_, mut exec) = exec.upgrade("SPDY/3.1").await?;

    tokio::time::sleep(SILENCE).await;

    let created = cluster.admin().create(config_map(&own, "late")).await?;
    kubelet.log("late")?;
    for (watch, log) in watches.iter_mut().zip(&mut logs) {
        assert_eq!(watch.event().await?.context("the watch ended")?["object"], created);
        assert_eq!(log.chunk().await?.context("the log ended")?, "late");
    }
    exec.write_u8(7).await?;
    exec.flush().await?;
    assert_eq!(within("the echo", exec.read_u8()).await??, 7);
    Ok(())
}
