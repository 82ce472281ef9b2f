//! How the agent starts, fails to start, and stops.

use std::fs;

use bytes::Bytes;
use ctrlmesh_tests::manifest::{config_map, shard};
use ctrlmesh_tests::{Backend, Cluster, CommandOutput, Protocol, Result, RunCommand, until};
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use nix::sys::signal::Signal;

fn assert_one_line(output: &CommandOutput, expected: &[&str]) {
    assert!(!output.status.success());
    assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    assert!(expected.iter().all(|text| output.stderr.contains(text)), "{}", output.stderr);
}

#[tokio::test]
async fn a_failure_to_start_is_one_line_that_says_what_to_do() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).create().await?;
    let agent = || pod.agent().command();
    assert_one_line(&agent().arg("--polcy=x").outcome().await?, &["--polcy", "--policy"]);
    assert_one_line(&agent().arg("--drain-seconds=soon").outcome().await?, &["--drain-seconds", "soon"]);
    assert_one_line(&agent().outcome().await?, &["ctrlmesh-init install"]);

    pod.install().await?;
    pod.write_policy(shard("a", &["x"]).to_string().replace("limits", "limit"))?;
    assert_one_line(&agent().outcome().await?, &["policy.yaml", "spec.limit", "limits"]);
    fs::remove_file(pod.policy_file())?;
    assert_one_line(&agent().outcome().await?, &["cannot read --policy"]);

    pod.write_policy("")?;
    for port in [5443, 5441] {
        let _taken = pod.listen(([127, 0, 0, 1], port).into()).await?;
        assert_one_line(&agent().outcome().await?, &[&port.to_string(), "in use"]);
    }

    pod.agent().start().await?;
    pod.agent().kill();
    fs::write(pod.state_dir().join("shard.json"), "{")?;
    assert_one_line(&agent().outcome().await?, &["shard.json", "replace the pod"]);
    Ok(())
}

#[tokio::test]
async fn sigterm_ends_watches_and_lets_a_write_finish() -> Result<()> {
    let pod =
        Cluster::shared().await?.pod(Backend::Auto).policy(shard("a", &["none"]).to_string()).start().await?;
    let client = pod.client()?.connect().await?;
    let maps = format!("/api/v1/namespaces/{}/configmaps", pod.namespace());

    let (release, released) = tokio::sync::oneshot::channel::<()>();
    let body = Bytes::from(config_map(pod.namespace(), "late").to_string());
    let late = stream::once(released).map(move |signal| signal.map(|()| Frame::data(body.clone())));
    let write = client.post(&maps).streamed_body("application/json", StreamBody::new(late)).send();
    let stop = async {
        // The write is ahead of the first watch on their connection, so it has arrived once that has.
        let mut watches = Vec::new();
        for client in [client.clone(), client.protocol(Protocol::Http1)] {
            watches.push(client.get("/api/v1/pods?watch=1").stream().await?);
        }
        pod.agent().signal(Signal::SIGTERM)?;
        for watch in &mut watches {
            assert_eq!(watch.event().await?, None);
        }
        until("it is not ready", || async { Ok(pod.admin("/readyz").await?.status == 503) }).await?;
        release.send(()).map_err(|()| anyhow::anyhow!("the write was given up"))
    };
    assert_eq!(tokio::try_join!(biased; write, stop)?.0.status, 201);

    assert!(pod.agent().wait().await?.success());
    assert_eq!(pod.agent().logged("stopped").await?["connections_cut"], 0);
    Ok(())
}

#[tokio::test]
async fn idle_connections_cannot_keep_a_probe_out() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).start().await?;
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(pod.connect(([127, 0, 0, 1], 5441).into()).await?);
    }
    // Sooner than the agent would give up on those that say nothing.
    tokio::time::timeout(std::time::Duration::from_secs(25), pod.admin("/readyz")).await??.success().map(drop)
}
