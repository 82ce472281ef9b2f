//! The caps on connections at their full size, and the deadlines for stalled clients. `tests/e2e/limits` has the rest.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use ctrlmesh_tests::flood::{StallPoint, raise_descriptor_limit};
use ctrlmesh_tests::{Backend, Cluster, MockServer, Protocol, Result, eventually, progress};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::sync::watch;
use tokio::time::timeout;

const WATCHES: usize = 10_000;

#[tokio::test]
async fn ten_thousand_watches_outlast_a_flood() -> Result<()> {
    raise_descriptor_limit().await?;
    let cluster = Cluster::shared().await?;
    let (release, released) = watch::channel(false);
    let mock = MockServer::start(cluster.server_tls()?, move |_| {
        let mut released = released.clone();
        let event = stream::once(async move {
            let _ = released.wait_for(|it| *it).await;
            Ok::<_, Infallible>(Frame::data(Bytes::from("{}\n")))
        });
        async { Ok(http::Response::new(StreamBody::new(event))) }
    });
    let mock = mock.await?;
    let pod = cluster.pod(Backend::Iptables).apiserver(mock.address());
    let pod = pod.rlimit("--nofile=1024:").rlimit(format!("--data={}", 768 << 20)).start().await?;
    let client = pod.bulk_client()?.protocol(Protocol::Http1);
    let watch = || client.get("/api/v1/pods?watch=1").stream();
    let report = |when: &str| {
        let (resident, descriptors) = (pod.agent().memory("VmHWM")? >> 20, pod.agent().descriptors()?);
        progress(format!("{when}: {descriptors} descriptors, at most {resident} MiB resident"));
        anyhow::Ok(descriptors)
    };

    let mut watches: Vec<_> = stream::iter(0..WATCHES).map(|_| watch()).buffered(32).try_collect().await?;
    let before = report("with the watches")?;
    let mut stalled = Vec::new();
    for stall in StallPoint::ALL {
        stalled.push(stall.flood(&client, 1000).await?);
        assert!(report(&format!("after {stall:?}"))? <= before + 1024 + 2);
    }
    watches.push(eventually("one more watch starts", watch).await?);
    pod.admin("/readyz").await?.success()?;

    release.send(true)?;
    for watch in &mut watches {
        watch.event().await?.context("a watch was cut off")?;
    }
    Ok(())
}

#[tokio::test]
async fn with_no_crowd_a_stalled_client_has_its_time_and_no_more() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).start().await?;
    let client = pod.client()?;
    let wait_out = async |stall: StallPoint| {
        let allowed = Duration::from_secs(if matches!(stall, StallPoint::Silent | StallPoint::InHandshake) {
            32
        } else {
            90
        });
        let (started, mut stalled) = (Instant::now(), stall.connect(&client).await?);
        let closed = timeout(allowed + Duration::from_secs(30), stalled.closed()).await;
        closed.with_context(|| format!("{stall:?} is never closed"))?;
        assert!(started.elapsed() >= allowed, "{stall:?} was closed after {:?}", started.elapsed());
        anyhow::Ok(())
    };
    try_join_all(StallPoint::ALL.map(wait_out)).await.map(drop)
}
