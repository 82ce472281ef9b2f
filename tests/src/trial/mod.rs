//! Sharded client-go informers follow a stream of writes through [`Fault`]s, and an audit says what they got wrong.
//!
//! Each of three pods runs an informer and a writer. The writers write to every shard, through their own agents.

mod audit;
mod fault;
mod shards;

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::{Value, json};
use tokio::time::sleep;

pub use self::audit::{Audit, Violation};
pub use self::fault::Fault;
pub use self::shards::{SHARDS, owner, policy};
use crate::operator::{Event, Kind, Library, Operator};
use crate::{Backend, Cluster, Pod, sandbox};

const NAMESPACES_EACH: usize = 3;
/// After failures, a stock informer sleeps up to a minute before its next list, and again before its next watch.
const PATIENCE: Duration = Duration::from_secs(300);

/// The pods, their programs, and what those have reported.
pub struct Trial {
    cluster: Cluster,
    /// Tells this trial's ConfigMaps from others.
    label: String,
    namespaces: Vec<String>,
    members: Vec<Member>,
    audit: Audit,
}

struct Member {
    informer: Operator,
    writer: Operator,
    pod: Pod,
    /// The Secret that its token dies with.
    token_secret: Value,
}

impl Trial {
    /// Starts the pods, each under `policy` of its number, and returns once the writes flow.
    pub async fn start(cluster: &Cluster, seed: u64, policy: impl Fn(usize) -> String) -> Result<Self> {
        let label = sandbox::unique("trial");
        let mut namespaces = Vec::new();
        for shard in 0..SHARDS {
            let names = (0..).map(|number| format!("{label}-{number}"));
            namespaces.extend(names.filter(|name| owner(name) == shard).take(NAMESPACES_EACH));
        }
        try_join_all(namespaces.iter().map(|name| cluster.ensure_namespace(name))).await?;
        let mut trial = Self {
            cluster: cluster.clone(),
            label,
            namespaces,
            members: Vec::new(),
            audit: Audit::default(),
        };
        try_join_all(trial.namespaces.iter().map(|name| trial.plant(name, "lasting", 0))).await?;
        trial.members =
            try_join_all((0..SHARDS).map(|shard| trial.member(shard, seed, policy(shard)))).await?;
        trial.write(1).await?;
        Ok(trial)
    }

    /// Shard 0 lists in protobuf, shard 1 streams its list, and shard 2 speaks JSON over HTTP/1.1.
    async fn member(&self, shard: usize, seed: u64, policy: String) -> Result<Member> {
        let backend = if shard == 1 { Backend::Iptables } else { Backend::Ebpf };
        let pod = self.cluster.pod(backend).policy(policy).create().await?;
        fs::create_dir_all(pod.state_dir())?;
        mount(Some("tmpfs"), &pod.state_dir(), Some("tmpfs"), MsFlags::empty(), Some("size=16m"))?;
        pod.install().await?;
        let token_secret = pod.take_revocable_token().await?;
        pod.agent().start().await?;

        let program = |arguments: &[String]| {
            let mut command =
                if shard == 1 { Library::ClientGoStreaming } else { Library::ClientGo }.command(&pod);
            if shard == 2 {
                command.arg("--json").env("DISABLE_HTTP2", "1");
            }
            command.args(["--reload-token", &format!("--selector=trial={}", self.label)]);
            Operator::start(command.args(arguments))
        };
        let informer = program(&["--contents".to_owned()])?;
        informer.wait_for(Kind::Synced).await?;
        let writer = program(&[
            "--inform=false".to_owned(),
            format!("--churn={}", self.namespaces.join(",")),
            format!("--seed={}", seed.wrapping_add(shard as u64)),
        ])?;
        Ok(Member { informer, writer, pod, token_secret })
    }

    /// The pod of a shard.
    pub fn pod(&self, shard: usize) -> &Pod {
        &self.members[shard].pod
    }

    /// What has been seen so far.
    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    /// Waits until `total` writes have succeeded, and some more of each pod's than had when it was called.
    pub async fn write(&mut self, total: usize) -> Result<()> {
        self.read_reports()?;
        loop {
            let earlier = self.audit.writes;
            let goes_on = |audit: &Audit| (0..SHARDS).all(|it| audit.writes[it] >= earlier[it] + 20);
            self.until("every pod's writes succeed", goes_on).await?;
            if self.audit.writes.iter().sum::<usize>() >= total {
                return Ok(());
            }
        }
    }

    /// Waits until each informer has seen a write that is later than all that have succeeded so far.
    pub async fn catch_up(&mut self) -> Result<()> {
        self.read_reports()?;
        let latest = self.audit.latest_written;
        self.until("the informers catch up", |audit| audit.latest_seen.iter().all(|&seen| seen > latest))
            .await
    }

    /// Waits until `condition` holds of the audit.
    pub async fn until(&mut self, what: &str, condition: impl Fn(&Audit) -> bool) -> Result<()> {
        let started = Instant::now();
        while !condition(&self.audit) {
            ensure!(started.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain until {what}: {}", self.audit);
            sleep(Duration::from_millis(100)).await;
            self.read_reports()?;
        }
        Ok(())
    }

    /// Stops the writes, lets each informer come to rest, and compares its cache with the apiserver's list.
    pub async fn finish(mut self) -> Result<Audit> {
        try_join_all(self.members.iter().map(|member| member.writer.stop())).await?;
        // Twice, since a relist reports its objects in no order of time. The second comes after all that there is.
        for name in ["end", "very-end"] {
            for shard in 0..SHARDS {
                let end = self.plant(&self.namespaces[shard * NAMESPACES_EACH], name, 0).await?;
                self.until("the informer has seen the end", |audit| audit.latest_seen[shard] >= end).await?;
            }
        }
        try_join_all(self.members.iter().map(|member| member.informer.stop())).await?;
        self.read_reports()?;
        let truth = self.truth().await?;
        self.audit.close(&truth);
        Ok(std::mem::take(&mut self.audit))
    }

    /// Creates a ConfigMap of about `bytes`, straight at the apiserver, and returns its version.
    async fn plant(&self, namespace: &str, name: &str, bytes: usize) -> Result<u64> {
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

    async fn truth(&self) -> Result<Vec<Event>> {
        let admin = self.cluster.admin();
        let list = crate::eventually("the apiserver lists", || admin.read(self.list_path())).await?;
        let describe = |item: &Value| {
            let text = |field: &str| item["metadata"][field].as_str().unwrap_or_default();
            let data: Option<BTreeMap<String, String>> = serde_json::from_value(item["data"].clone())?;
            let object = format!("{}/{}", text("namespace"), text("name"));
            let cached = json!({"event": "cached", "object": object, "version": version(item)?});
            Ok(Event { data: data.unwrap_or_default(), ..serde_json::from_value(cached)? })
        };
        list["items"].as_array().context("no items")?.iter().map(describe).collect()
    }

    fn read_reports(&mut self) -> Result<()> {
        // A writer announces a deletion before it asks for it. Read in this order, no informer seems to know it sooner.
        let seen: Vec<_> = self.members.iter().map(|it| it.informer.news()).collect::<Result<_>>()?;
        for (shard, member) in self.members.iter().enumerate() {
            if let Err(gone) = member.pod.agent().pid() {
                bail!("the agent of shard {shard} died by itself: {gone}");
            }
            member.writer.news()?.into_iter().for_each(|event| self.audit.written(shard, event));
        }
        for (shard, events) in seen.into_iter().enumerate() {
            events.into_iter().for_each(|event| self.audit.seen(shard, event));
        }
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Only to give the memory back early: the sandbox takes whatever is left with it.
        let _ = umount2(&self.pod.state_dir(), MntFlags::MNT_DETACH);
    }
}

fn version(object: &Value) -> Result<u64> {
    Ok(object["metadata"]["resourceVersion"].as_str().context("no resourceVersion")?.parse()?)
}
