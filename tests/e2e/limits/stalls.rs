//! Clients that stall, or open connections without end, take nothing from the others.
//!
//! `cargo xtask e2e floods` does this at full size, and waits out the deadlines.

use anyhow::Context;
use ctrlmesh_pod::installation::ADMIN_PORT;
use ctrlmesh_tests::flood::{StallPoint, raise_descriptor_limit};
use ctrlmesh_tests::manifest::config_map;
use ctrlmesh_tests::{
    Cluster, EchoKubelet, Pod, Protocol, Result, StreamingReply, eventually, sandbox, within,
};
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::capped;

const CAP: usize = 48;

async fn watches(pod: &Pod) -> Result<Vec<StreamingReply>> {
    let (client, path) =
        (pod.client()?, format!("/api/v1/namespaces/{}/configmaps?watch=1", pod.namespace()));
    try_join_all(Protocol::BOTH.map(|protocol| client.protocol(protocol).get(&path).stream())).await
}

/// A new connection is served, and so are the probe and those that were there.
async fn assert_serves(pod: &Pod, watches: &mut [StreamingReply]) -> Result<()> {
    pod.admin("/readyz").await?.success()?;
    // In a crowd, a client that this machine keeps waiting for seconds counts as stalled too.
    let client = pod.client()?;
    let map = config_map(pod.namespace(), &sandbox::unique("map"));
    let stored = eventually("a write passes", || client.apply(map.clone())).await?;
    for watch in watches {
        assert_eq!(watch.event().await?.context("the watch ended")?["object"], stored);
    }
    Ok(())
}

#[tokio::test]
async fn more_connections_than_descriptors_leave_room_for_work() -> Result<()> {
    raise_descriptor_limit().await?;
    let cluster = Cluster::shared().await?;
    let pod = capped(&cluster, CAP).rlimit("--nofile=32:256").start().await?;
    let (client, kubelet) = (pod.bulk_client()?, EchoKubelet::start(&cluster).await?);
    let exec = client.post(format!("{}/exec?command=sh&stdin=1&stdout=1", kubelet.pod_path()));
    let (mut watches, (_, mut exec)) = (watches(&pod).await?, exec.upgrade("SPDY/3.1").await?);

    let (mut stalled, mut idle) = (Vec::new(), Vec::new());
    for _ in 0..40 {
        for stall in StallPoint::ALL {
            stalled.push(eventually("a client connects", || stall.connect(&client)).await?);
        }
        let leaked = eventually("a client is answered", || async {
            let leaked = client.connect().await?;
            leaked.read("/version").await.map(|_| leaked)
        });
        idle.push(leaked.await?);
    }
    assert_serves(&pod, &mut watches).await?;
    exec.write_u8(7).await?;
    exec.flush().await?;
    assert_eq!(within("the echo", exec.read_u8()).await??, 7);
    pod.set_policy("# files can still be read").await?;
    assert_eq!(pod.agent().logged("too many connections: new ones must wait").await?["capacity"], 64);
    assert!(!pod.agent().log().contains("Too many open files"));
    Ok(())
}

#[tokio::test]
async fn unfinished_headers_share_one_budget() -> Result<()> {
    let pod = capped(&Cluster::shared().await?, CAP).start().await?;
    let (client, mut watches) = (pod.bulk_client()?, watches(&pod).await?);
    for protocol in Protocol::BOTH {
        // Together, more than the cap.
        let mut stalled = StallPoint::InHeaders(protocol, 750_000).flood(&client, 72).await?;
        within("the first is closed", stalled[0].closed()).await?;
        assert_serves(&pod, &mut watches).await?;
        let large = client.protocol(protocol).get("/version").header("x", "x".repeat(1_000_000));
        large.send().await?.success()?;
    }
    Ok(())
}

#[tokio::test]
async fn a_flood_of_the_admin_port_costs_another_peer_nothing() -> Result<()> {
    raise_descriptor_limit().await?;
    let pod = capped(&Cluster::shared().await?, CAP).rlimit("--nofile=256").start().await?;
    let mut watches = watches(&pod).await?;
    let mut probe = pod.connect(([127, 0, 0, 1], ADMIN_PORT).into()).await?;

    let mut stalled = Vec::new();
    for size in [0, 100, 30_000].repeat(100) {
        let mut socket = TcpStream::connect((pod.addresses().v4, ADMIN_PORT)).await?;
        // It may have been closed already.
        let _ = socket.write_all(&StallPoint::InHeaders(Protocol::Http1, size).bytes()).await;
        stalled.push(socket);
    }
    let mut answer = String::new();
    probe.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
    within("the probe's answer", probe.read_to_string(&mut answer)).await??;
    assert!(answer.starts_with("HTTP/1.0 200"), "{answer:?}");
    for (size, is_answered) in [(32_000, true), (33_000, false)] {
        let (mut socket, mut answer) =
            (TcpStream::connect((pod.addresses().v4, ADMIN_PORT)).await?, Vec::new());
        let request = format!("GET /readyz HTTP/1.0\r\nX: {}\r\n\r\n", "x".repeat(size));
        // A refusal may come as a reset.
        let _ = socket.write_all(request.as_bytes()).await;
        let _ = within("the answer", socket.read_to_end(&mut answer)).await?;
        assert_eq!(answer.starts_with(b"HTTP/1.0 200"), is_answered, "{size} bytes");
    }
    assert_serves(&pod, &mut watches).await?;
    assert!(!pod.agent().log().contains("Too many open files"));
    Ok(())
}
