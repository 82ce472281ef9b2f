//! Sharded client-go informers follow a stream of writes through [`Disruption`]s, and a
//! [`ConsistencyCheck`] finds what they got wrong.
//!
//! Each of three pods runs an informer and a writer. The writers write to every shard, through their own agents.

mod consistency;
mod disruption;
mod shards;

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::{Value, json};
use tokio::time::sleep;

pub use self::consistency::{ConsistencyCheck, ConsistencyViolation};
pub use self::disruption::Disruption;
pub use self::shards::{SHARDS, owner, policy};
use crate::operator::{ClientEvent, ClientEventKind, ClientLibrary, OperatorProcess};
use crate::{Backend, Cluster, Pod, sandbox};

const NAMESPACES_EACH: usize = 3;
/// After failures, a stock informer sleeps up to a minute before its next list, and again before its next watch.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(300);

/// A running chaos test: the pods, their programs, and what those have reported.
pub struct ChaosTest {
    cluster: Cluster,
    /// The label value that tells this test's ConfigMaps from others.
    label: String,
    namespaces: Vec<String>,
    shard_pods: Vec<ShardPod>,
    check: ConsistencyCheck,
}

/// One shard's pod, with its two programs.
struct ShardPod {
    informer: OperatorProcess,
    writer: OperatorProcess,
    pod: Pod,
    /// The Secret whose deletion revokes the pod's token.
    token_secret: Value,
}

impl ChaosTest {
    /// Starts the pods, each under `policy` of its number, and returns once the writes flow.
    pub async fn start(cluster: &Cluster, seed: u64, policy: impl Fn(usize) -> String) -> Result<Self> {
        let label = sandbox::unique("trial");
        let mut namespaces = Vec::new();
        for shard in 0..SHARDS {
            let names = (0..).map(|number| format!("{label}-{number}"));
            namespaces.extend(names.filter(|name| owner(name) == shard).take(NAMESPACES_EACH));
        }
        try_join_all(namespaces.iter().map(|name| cluster.ensure_namespace(name))).await?;
        let mut chaos = Self {
            cluster: cluster.clone(),
            label,
            namespaces,
            shard_pods: Vec::new(),
            check: ConsistencyCheck::default(),
        };
        try_join_all(chaos.namespaces.iter().map(|name| chaos.create_config_map(name, "lasting", 0))).await?;
        chaos.shard_pods =
            try_join_all((0..SHARDS).map(|shard| chaos.start_shard_pod(shard, seed, policy(shard)))).await?;
        chaos.write(1).await?;
        Ok(chaos)
    }

    /// Shard 0 lists in protobuf, shard 1 streams its list, and shard 2 speaks JSON over HTTP/1.1.
    async fn start_shard_pod(&self, shard: usize, seed: u64, policy: String) -> Result<ShardPod> {
        let backend = if shard == 1 { Backend::Iptables } else { Backend::Ebpf };
        let pod = self.cluster.pod(backend).policy(policy).create().await?;
        fs::create_dir_all(pod.state_dir())?;
        mount(Some("tmpfs"), &pod.state_dir(), Some("tmpfs"), MsFlags::empty(), Some("size=16m"))?;
        pod.install().await?;
        let token_secret = pod.take_revocable_token().await?;
        pod.agent().start().await?;

        let program = |arguments: &[String]| {
            let mut command =
                if shard == 1 { ClientLibrary::ClientGoStreaming } else { ClientLibrary::ClientGo }
                    .command(&pod);
            if shard == 2 {
                command.arg("--json").env("DISABLE_HTTP2", "1");
            }
            command.args(["--reload-token", &format!("--selector=trial={}", self.label)]);
            OperatorProcess::start(command.args(arguments))
        };
        let informer = program(&["--contents".to_owned()])?;
        informer.wait_for(ClientEventKind::Synced).await?;
        let writer = program(&[
            "--inform=false".to_owned(),
            format!("--churn={}", self.namespaces.join(",")),
            format!("--seed={}", seed.wrapping_add(shard as u64)),
        ])?;
        Ok(ShardPod { informer, writer, pod, token_secret })
    }

    /// The pod of a shard.
    pub fn pod(&self, shard: usize) -> &Pod {
        &self.shard_pods[shard].pod
    }

    /// The counts and violations so far.
    pub fn check(&self) -> &ConsistencyCheck {
        &self.check
    }

    /// Waits until `total` writes have succeeded, and some more of each pod's than had when it was called.
    pub async fn write(&mut self, total: usize) -> Result<()> {
        self.read_reports()?;
        loop {
            let earlier = self.check.writes;
            let goes_on =
                |check: &ConsistencyCheck| (0..SHARDS).all(|it| check.writes[it] >= earlier[it] + 20);
            self.until("every pod's writes succeed", goes_on).await?;
            if self.check.writes.iter().sum::<usize>() >= total {
                return Ok(());
            }
        }
    }

    /// Waits until each informer has seen a write that is later than all that have succeeded so far.
    pub async fn catch_up(&mut self) -> Result<()> {
        self.read_reports()?;
        let latest = self.check.latest_written;
        self.until("the informers catch up", |check| check.latest_seen.iter().all(|&seen| seen > latest))
            .await
    }

    /// Waits until `condition` holds of the consistency check.
    pub async fn until(&mut self, what: &str, condition: impl Fn(&ConsistencyCheck) -> bool) -> Result<()> {
        let started = Instant::now();
        while !condition(&self.check) {
            ensure!(
                started.elapsed() < RECOVERY_TIMEOUT,
                "waited {RECOVERY_TIMEOUT:?} in vain until {what}: {}",
                self.check
            );
            sleep(Duration::from_millis(100)).await;
            self.read_reports()?;
        }
        Ok(())
    }

    /// Stops the writes, lets each informer see the last of them, and compares its cache with the apiserver's list.
    pub async fn finish(mut self) -> Result<ConsistencyCheck> {
        try_join_all(self.shard_pods.iter().map(|shard_pod| shard_pod.writer.stop())).await?;
        // Twice, since a relist reports its objects in no order of time. The second comes after all that there is.
        for name in ["end", "very-end"] {
            for shard in 0..SHARDS {
                let end = self.create_config_map(&self.namespaces[shard * NAMESPACES_EACH], name, 0).await?;
                self.until("the informer has seen the end", |check| check.latest_seen[shard] >= end).await?;
            }
        }
        try_join_all(self.shard_pods.iter().map(|shard_pod| shard_pod.informer.stop())).await?;
        self.read_reports()?;
        let stored_objects = self.stored_objects().await?;
        self.check.compare_with_stored(&stored_objects);
        Ok(std::mem::take(&mut self.check))
    }

    /// Creates a ConfigMap of about `bytes`, straight at the apiserver, and returns its version.
    async fn create_config_map(&self, namespace: &str, name: &str, bytes: usize) -> Result<u64> {
        let metadata = json!({"namespace": namespace, "name": name, "labels": {"trial": self.label}});
        let ballast = json!({"ballast": "AAAA".repeat(bytes / 3)});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": ballast});
        let admin = self.cluster.admin();
        version(&crate::eventually("a ConfigMap is stored", || admin.apply(map.clone())).await?)
    }

    fn list_path(&self) -> String {
        format!("/api/v1/configmaps?labelSelector=trial%3D{}", self.label)
    }

    async fn stored_objects(&self) -> Result<Vec<ClientEvent>> {
        let admin = self.cluster.admin();
        let list = crate::eventually("the apiserver lists", || admin.read(self.list_path())).await?;
        let describe = |item: &Value| {
            let text = |field: &str| item["metadata"][field].as_str().unwrap_or_default();
            let data: Option<BTreeMap<String, String>> = serde_json::from_value(item["data"].clone())?;
            let object = format!("{}/{}", text("namespace"), text("name"));
            let cached = json!({"event": "cached", "object": object, "version": version(item)?});
            Ok(ClientEvent { data: data.unwrap_or_default(), ..serde_json::from_value(cached)? })
        };
        list["items"].as_array().context("no items")?.iter().map(describe).collect()
    }

    fn read_reports(&mut self) -> Result<()> {
        // A writer announces a deletion before it asks for it. Read in this order, no informer seems to know it sooner.
        let seen: Vec<_> =
            self.shard_pods.iter().map(|it| it.informer.new_events()).collect::<Result<_>>()?;
        for (shard, shard_pod) in self.shard_pods.iter().enumerate() {
            if let Err(gone) = shard_pod.pod.agent().pid() {
                bail!("the agent of shard {shard} died by itself: {gone}");
            }
            shard_pod.writer.new_events()?.into_iter().for_each(|event| self.check.written(shard, event));
        }
        for (shard, events) in seen.into_iter().enumerate() {
            events.into_iter().for_each(|event| self.check.seen(shard, event));
        }
        Ok(())
    }
}

impl Drop for ShardPod {
    fn drop(&mut self) {
        // Only to give the memory back early: the sandbox takes whatever is left with it.
        let _ = umount2(&self.pod.state_dir(), MntFlags::MNT_DETACH);
    }
}

fn version(object: &Value) -> Result<u64> {
    Ok(object["metadata"]["resourceVersion"].as_str().context("no resourceVersion")?.parse()?)
}
