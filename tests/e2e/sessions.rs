//! exec, attach, port-forward and logs, through the real apiserver to a kubelet that echoes.

use bytes::Bytes;
use ctrlmesh_tests::manifest::shard;
use ctrlmesh_tests::{Backend, Cluster, EchoKubelet, Protocol, Result, on_each_backend, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

on_each_backend!(bytes_flow_both_ways, a_followed_log_streams, a_refused_upgrade_is_relayed);

async fn bytes_flow_both_ways(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let kubelet = EchoKubelet::start(&cluster).await?;
    let pod = cluster.pod(backend).policy(shard("a", &[kubelet.namespace()]).to_string()).start().await?;
    let message: Vec<u8> = (0..1_000_000).map(|n| (n % 251) as u8).collect();

    for session in ["exec?command=sh&stdin=1&stdout=1", "attach?stdin=1&stdout=1", "portforward?ports=80"] {
        for (method, protocol) in [("POST", "SPDY/3.1"), ("GET", "websocket")] {
            let request = pod.client()?.request(method, format!("{}/{session}", kubelet.pod_path()));
            let (headers, stream) = request.upgrade(protocol).await?;
            assert_eq!(headers["upgrade"], protocol);

            let (mut reader, mut writer) = tokio::io::split(stream);
            let mut echoed = vec![0; message.len()];
            let send = async { writer.write_all(&message).await.and(writer.flush().await) };
            within("the echo", async { tokio::try_join!(send, reader.read_exact(&mut echoed)) }).await??;
            assert!(echoed == message, "{protocol} {session}");
        }
    }
    Ok(())
}

async fn a_followed_log_streams(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(backend).start().await?;
    let kubelet = EchoKubelet::start(&cluster).await?;
    for protocol in Protocol::BOTH {
        let request = pod.client()?.protocol(protocol).get(format!("{}/log?follow=true", kubelet.pod_path()));
        let mut log = request.stream().await?;
        assert_eq!(log.chunk().await?, Some(Bytes::from("started\n")));
        kubelet.log("no newline")?;
        assert_eq!(log.chunk().await?, Some(Bytes::from("no newline")));
    }
    Ok(())
}

async fn a_refused_upgrade_is_relayed(backend: Backend) -> Result<()> {
    let pod = Cluster::shared().await?.pod(backend).start().await?;
    let client = pod.client()?.protocol(Protocol::Http1).connect().await?;
    let request = client.get("/api/v1/namespaces/default/pods/missing/exec?command=sh&stdout=1");
    let refused = request.header("connection", "Upgrade").header("upgrade", "websocket").send().await?;
    assert_eq!(refused.json()?["message"], r#"pods "missing" not found"#);
    // The client can fall back on the same connection.
    client.read("/version").await.map(drop)
}
