//! The agent's memory with nothing to do, and what each open watch adds to it.

use std::path::Path;

use anyhow::{Result, ensure};
use ctrlmesh_tests::{Client, Cluster, Pod, Protocol, StreamingReply};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::figures::{MIB, MissedTargets, rounded};
use crate::{measured_pod, scaling};

/// The target for anonymous memory. The rest of what is resident is code, which pods share and the kernel can drop.
const MAX_ANONYMOUS_MIB: f64 = 3.0;
const MAX_KIB_A_WATCH: f64 = 24.0;
/// Fewer than the agent allows on an HTTP/2 connection.
const WATCHES_A_CONNECTION: usize = 500;

pub async fn run(disk: &Path, targets: &mut MissedTargets) -> Result<()> {
    let cluster = Cluster::start().await?;
    let pod = measured_pod::start(&cluster, cluster.address(), disk).await?;
    println!("| Idle, with policy from | Anonymous, MiB | Resident, MiB |\n|---|---|---|");
    report_idle(&pod, "A file").await?;
    let manager = cluster.manager().await?;
    let managed = measured_pod::start_managed(&cluster, disk).await?;
    let anonymous = report_idle(&managed, "The cluster").await?;
    targets.at_most("Anonymous MiB when idle, with policy from the cluster", anonymous, MAX_ANONYMOUS_MIB);
    manager.kill();
    // To drop it would print its log.
    std::mem::forget(manager);
    drop(managed);

    println!("\n| Idle watches | KiB each | CPU to open one, µs |\n|---|---|---|");
    let (_, few) = watches(&pod, Protocol::Http2, 1_000).await?;
    let (kib, many) = watches(&pod, Protocol::Http2, 10_000).await?;
    watches(&pod, Protocol::Http1, 1_000).await?;
    targets.at_most("KiB for each of 10,000 watches", kib, MAX_KIB_A_WATCH);
    targets.at_most("CPU to open one of ten times the watches", many, few * scaling::NOISE);
    Ok(())
}

/// Prints a row with the idle agent's memory, and returns the anonymous part in MiB.
async fn report_idle(pod: &Pod, policy_from: &str) -> Result<f64> {
    let _connection = warm_up(pod).await?;
    tokio::time::sleep(measured_pod::TRIM_DELAY).await;
    let anonymous = pod.agent().memory("RssAnon")? as f64 / MIB;
    let resident = pod.agent().memory("VmRSS")? as f64 / MIB;
    println!("| {policy_from} | {anonymous:.1} | {resident:.1} |");
    Ok(anonymous)
}

/// Brings the agent to the state of an operator's: it has both connections open, has served a list, and has been
/// scraped.
async fn warm_up(pod: &Pod) -> Result<Client> {
    let client = pod.client()?.connect().await?;
    client.read("/api/v1/namespaces").await?;
    pod.admin("/metrics").await?.success()?;
    Ok(client)
}

/// Opens `count` filtered watches through a new agent. Returns the KiB of anonymous memory and the µs of CPU that each
/// took.
async fn watches(pod: &Pod, protocol: Protocol, count: usize) -> Result<(f64, f64)> {
    pod.agent().restart().await?;
    let client = warm_up(pod).await?;
    let before = pod.agent().memory("RssAnon")? as f64;
    let list = client.read("/api/v1/services").await?;
    let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
    let path = format!("/api/v1/services?watch=1&resourceVersion={version}");

    let (seconds, open) =
        measured_pod::cost(pod, open(&client.protocol(protocol), protocol, &path, count)).await?;
    let kib = (pod.agent().memory("RssAnon")? as f64 - before) / 1024.0 / count as f64;
    let metrics = pod.admin("/metrics").await?.text();
    let counts_all = |line: &str| line.contains("watches") && line.ends_with(&format!(" {}", open.len()));
    ensure!(metrics.lines().any(counts_all), "the agent does not have {count} watches open:\n{metrics}");

    let micros = seconds * 1e6 / count as f64;
    let over = if protocol == Protocol::Http2 { "HTTP/2" } else { "HTTP/1.1, a TLS connection each" };
    println!("| {count} over {over} | {} | {} |", rounded(kib), rounded(micros));
    Ok((kib, micros))
}

async fn open(client: &Client, protocol: Protocol, path: &str, count: usize) -> Result<Vec<StreamingReply>> {
    let mut watches = Vec::new();
    while watches.len() < count {
        let client = if protocol == Protocol::Http2 { client.connect().await? } else { client.clone() };
        let batch = stream::repeat_with(|| client.get(path).stream()).take(WATCHES_A_CONNECTION);
        watches.extend(batch.buffer_unordered(8).try_collect::<Vec<_>>().await?);
    }
    ensure!(watches.iter().all(|watch| watch.status == 200), "some watches were refused");
    Ok(watches)
}
