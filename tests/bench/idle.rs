//! The agent's resident memory with nothing to do, and what each open watch adds to it.

use std::path::Path;

use anyhow::{Result, ensure};
use ctrlmesh_tests::{Client, Cluster, Pod, Protocol, Stream};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::figures::{Bounds, rounded};
use crate::{MIB, scaling, subject};

const MOST_MIB: f64 = 10.0;
const MOST_KIB_A_WATCH: f64 = 24.0;
/// Fewer than the agent allows on an HTTP/2 connection.
const WATCHES_A_CONNECTION: usize = 500;

pub async fn run(disk: &Path, bounds: &mut Bounds) -> Result<()> {
    let cluster = Cluster::start().await?;
    let pod = subject::start(&cluster, cluster.address(), disk).await?;
    let (_client, resident) = settle(&pod).await?;
    let anonymous = pod.agent().memory("RssAnon")? as f64 / MIB;
    println!("Idle: {:.1} MiB resident, of which {anonymous:.1} MiB is anonymous\n", resident / MIB);
    bounds.at_most("Idle MiB", resident / MIB, MOST_MIB);

    println!("| Idle watches | KiB each | CPU to open one, µs |\n|---|---|---|");
    let (_, few) = watches(&pod, Protocol::Http2, 1_000).await?;
    let (kib, many) = watches(&pod, Protocol::Http2, 10_000).await?;
    watches(&pod, Protocol::Http1, 1_000).await?;
    bounds.at_most("KiB for each of 10,000 watches", kib, MOST_KIB_A_WATCH);
    bounds.at_most("CPU to open one of ten times the watches", many, few * scaling::NOISE);
    Ok(())
}

/// An operator's agent has both connections open, has paged in the code that serves a list, and has been scraped.
async fn settle(pod: &Pod) -> Result<(Client, f64)> {
    let client = pod.client()?.connect().await?;
    client.read("/api/v1/namespaces").await?;
    pod.admin("/metrics").await?.success()?;
    Ok((client, pod.agent().memory("VmRSS")? as f64))
}

/// Opens `count` filtered watches through a new agent. Returns the KiB and the µs of CPU that each took.
async fn watches(pod: &Pod, protocol: Protocol, count: usize) -> Result<(f64, f64)> {
    pod.agent().restart().await?;
    let (client, before) = settle(pod).await?;
    let list = client.read("/api/v1/services").await?;
    let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
    let path = format!("/api/v1/services?watch=1&resourceVersion={version}");

    let (seconds, open) =
        subject::cost(pod, open(&client.protocol(protocol), protocol, &path, count)).await?;
    let kib = (pod.agent().memory("VmRSS")? as f64 - before) / 1024.0 / count as f64;
    let metrics = pod.admin("/metrics").await?.text();
    let counts_all = |line: &str| line.contains("watches") && line.ends_with(&format!(" {}", open.len()));
    ensure!(metrics.lines().any(counts_all), "the agent does not have {count} watches open:\n{metrics}");

    let micros = seconds * 1e6 / count as f64;
    let over = if protocol == Protocol::Http2 { "HTTP/2" } else { "HTTP/1.1, a TLS connection each" };
    println!("| {count} over {over} | {} | {} |", rounded(kib), rounded(micros));
    Ok((kib, micros))
}

async fn open(client: &Client, protocol: Protocol, path: &str, count: usize) -> Result<Vec<Stream>> {
    let mut watches = Vec::new();
    while watches.len() < count {
        let client = if protocol == Protocol::Http2 { client.connect().await? } else { client.clone() };
        let batch = stream::repeat_with(|| client.get(path).stream()).take(WATCHES_A_CONNECTION);
        watches.extend(batch.buffer_unordered(8).try_collect::<Vec<_>>().await?);
    }
    ensure!(watches.iter().all(|watch| watch.status == 200), "some watches were refused");
    Ok(watches)
}
