//! The agent's resident memory with a shard and nothing to do.

use std::path::Path;

use anyhow::Result;
use ctrlmesh_tests::Cluster;

use crate::{MIB, subject};

pub async fn run(disk: &Path) -> Result<()> {
    let cluster = Cluster::start().await?;
    let pod = subject::start(&cluster, cluster.address(), disk).await?;
    // An operator's agent has both connections open, and has paged in the code that serves a list.
    let client = pod.client()?.connect().await?;
    client.read("/api/v1/namespaces").await?;

    let mib = |field| pod.agent().memory(field).map(|bytes| bytes as f64 / MIB);
    println!("Idle, after one small list");
    println!("  {:.1} MiB resident, of which {:.1} MiB is anonymous", mib("VmRSS")?, mib("RssAnon")?);
    Ok(())
}
