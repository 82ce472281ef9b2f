//! The agent's peak memory while it keeps half of a 1 GiB list.

use std::path::Path;

use anyhow::{Result, ensure};
use ctrlmesh_tests::{Client, Cluster, Pod};

use crate::figures::MIB;
use crate::replay::{self, RecordedReplies, capture};
use crate::wire::Encoding;
use crate::{measured_pod, objects, policy, populate};

const LIST_SIZE: usize = 1 << 30;
/// The bound on peak resident memory. That includes code, since the kernel keeps no peak of anonymous memory alone.
const MEMORY_BOUND: u64 = 32 << 20;
const ROUNDS: usize = 3;

/// Measures with large ConfigMaps, which are few enough for the real apiserver to take in within minutes.
pub async fn from_apiserver(disk: &Path) -> Result<()> {
    println!("Filtering a list of ConfigMaps from the apiserver");
    let cluster = Cluster::builder().flag("--request-timeout=10m").start().await?;
    let dashboard = objects::dashboard();
    let config_map = |namespace: &str, number| objects::config_map(namespace, number, &dashboard);
    populate::with(&cluster, LIST_SIZE.div_ceil(dashboard.len()), config_map).await?;

    let pod = measured_pod::start(&cluster, cluster.address(), disk).await?;
    measure(&pod, &cluster.admin(), "/api/v1/configmaps").await
}

/// Measures with Pods, of which a GiB is over 100,000: the apiserver encodes a few hundred, and a server of ours
/// repeats them.
pub async fn replayed(disk: &Path) -> Result<()> {
    println!("Filtering a list of Pods, captured from the apiserver and replayed");
    let (cluster, path) = (Cluster::start().await?, "/api/v1/pods");
    populate::with_pods(&cluster, 8 * populate::NAMESPACES).await?;
    let (admin, mut replies) = (cluster.admin(), RecordedReplies::new());
    for encoding in Encoding::BOTH {
        let list = encoding.inflate(&capture(&admin, path, encoding).await?, LIST_SIZE)?;
        replies.insert((path.to_owned(), encoding), list);
    }
    let server = replay::start(&cluster, replies).await?;

    let pod = measured_pod::start(&cluster, server.address(), disk).await?;
    measure(&pod, &admin.at(server.address()), path).await
}

/// Lists `path` through the pod's agent, checks the result against the same list from `direct`, and reports.
async fn measure(pod: &Pod, direct: &Client, path: &str) -> Result<()> {
    println!("  encoding   list MiB   objects      kept   peak MiB");
    let mut highest_peak = 0;
    for encoding in Encoding::BOTH {
        let whole = capture(direct, path, encoding).await?;
        let (size, mut expected) = (whole.len(), encoding.identities(&whole)?);
        drop(whole);
        let objects = expected.len();
        expected.retain(|object| policy::is_in_lower_half(&object.namespace));
        let (name, kept) = (encoding.name(), expected.len());
        ensure!(
            size >= LIST_SIZE && kept > 0 && kept < objects,
            "a poor list: {size} bytes, {kept} of {objects} kept"
        );

        // A process's peak never falls, so each encoding gets a new one.
        pod.agent().restart().await?;
        for _ in 0..ROUNDS {
            let filtered = capture(&pod.client()?, path, encoding).await?;
            let got = encoding.identities(&filtered)?;
            ensure!(
                got == expected,
                "the {name} list has {} objects, which are not the shard's {kept}",
                got.len()
            );
        }
        let peak = pod.agent().memory("VmHWM")?;
        highest_peak = highest_peak.max(peak);
        println!(
            "  {name:<8} {:>10.0} {objects:>9} {kept:>9} {:>10.1}",
            size as f64 / MIB,
            peak as f64 / MIB,
        );
    }
    let bound = MEMORY_BOUND >> 20;
    ensure!(highest_peak < MEMORY_BOUND, "the agent's resident memory went past its bound of {bound} MiB");
    println!("  Every list held exactly the shard's objects, and the agent stayed under {bound} MiB.");
    Ok(())
}
