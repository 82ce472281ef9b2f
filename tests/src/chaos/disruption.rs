//! The disruptions of a chaos test, and their order.

use std::io::{self, Read};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tokio::time::sleep;

use super::ChaosTest;
use super::shards::{SHARDS, policy};
use crate::manifest::PROTOBUF;
use crate::{Cluster, Pod, eventually};

const SEED: &str = "CTRLMESH_SEED";
/// Over the 35 s after which the agent gives its connections up.
const LONG_SILENCE: Duration = Duration::from_secs(40);

/// A temporary failure. The first number, if any, is the shard whose pod it affects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    /// The agent gets SIGKILL, and is started half a second later.
    AgentKilled(usize),
    /// The apiserver gets SIGKILL, and is started again.
    ApiserverRestarts,
    /// etcd gets SIGKILL, and is started again, under a running apiserver.
    EtcdRestarts,
    /// etcd is compacted up to its latest revision.
    EtcdCompacted,
    /// All packets between the pods and the apiserver are dropped for this long.
    PacketsVanish(Duration),
    /// Every pod gets a new token, and the old one is revoked.
    TokenRotates,
    /// The apiserver restarts under a new CA, which the pods get only afterwards.
    CaRotates,
    /// The policy file is damaged in one of four ways, and the agent restarts before it is repaired.
    PolicyCorrupted(usize, u8),
    /// The state directory is full while the agent restarts, takes an edit and is asked for a large list.
    StateDirectoryFills(usize),
}

impl Disruption {
    /// Every disruption once in each round, in an order that follows from `seed`. In every second round, packets vanish
    /// for longer than the agent waits for them.
    pub fn schedule(seed: u64, rounds: usize) -> Vec<Self> {
        let mut random = Rng::with_seed(seed);
        let round = |number: usize| {
            let mut disruptions = [
                Self::AgentKilled(random.usize(..SHARDS)),
                Self::ApiserverRestarts,
                Self::EtcdRestarts,
                Self::EtcdCompacted,
                Self::PacketsVanish(if number % 2 == 1 { LONG_SILENCE } else { Duration::from_secs(1) }),
                Self::TokenRotates,
                Self::CaRotates,
                Self::PolicyCorrupted(random.usize(..SHARDS), random.u8(..4)),
                Self::StateDirectoryFills(number % SHARDS),
            ];
            random.shuffle(&mut disruptions);
            disruptions
        };
        (0..rounds).flat_map(round).collect()
    }

    /// The seed that `CTRLMESH_SEED` gives, or else `default`, or else a new one. It is printed.
    pub fn seed(default: Option<u64>) -> Result<u64> {
        let seed = match (env::var(SEED), default) {
            (Ok(text), _) => {
                text.parse().with_context(|| format!("{SEED} must be a number, not {text:?}"))?
            }
            (Err(_), Some(seed)) => seed,
            (Err(_), None) => SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
        };
        crate::progress(format!("{SEED}={seed}"));
        Ok(seed)
    }
}

impl ChaosTest {
    /// Starts a test on a cluster of its own. Each shard has too much for its protobuf list to be held in memory.
    pub async fn on_private_cluster(seed: u64) -> Result<Self> {
        let mut chaos = Self::start(&Cluster::start().await?, seed, |shard| policy(&[shard], &[])).await?;
        for namespace in &chaos.namespaces {
            chaos.create_config_map(namespace, "ballast", 750_000).await?;
        }
        chaos.catch_up().await?;
        Ok(chaos)
    }

    /// Causes `disruption`, and returns once it is over.
    pub async fn disrupt(&mut self, disruption: Disruption) -> Result<()> {
        match disruption {
            Disruption::AgentKilled(shard) => {
                self.pod(shard).agent().kill();
                sleep(Duration::from_millis(500)).await;
                self.pod(shard).agent().start().await
            }
            Disruption::ApiserverRestarts => self.cluster.restart_apiserver().await,
            Disruption::EtcdRestarts => self.cluster.restart_etcd().await,
            Disruption::EtcdCompacted => self.cluster.compact_etcd().await,
            Disruption::PacketsVanish(time) => {
                self.cluster.black_hole().await?;
                sleep(time).await;
                self.cluster.heal().await
            }
            Disruption::TokenRotates => self.rotate_tokens().await,
            Disruption::CaRotates => {
                self.cluster.rotate_ca().await?;
                let mut pods = self.shard_pods.iter().map(|shard_pod| &shard_pod.pod);
                pods.try_for_each(|pod| pod.set_credentials(&pod.token()?, &self.cluster.ca()))
            }
            Disruption::PolicyCorrupted(shard, damage_kind) => self.corrupt_policy(shard, damage_kind).await,
            Disruption::StateDirectoryFills(shard) => self.fill_state_directory(shard).await,
        }
        .with_context(|| format!("in {disruption:?}"))
    }

    async fn rotate_tokens(&mut self) -> Result<()> {
        for shard_pod in &mut self.shard_pods {
            let new = eventually("a token is issued", || shard_pod.pod.take_revocable_token()).await?;
            self.cluster.admin().remove(&std::mem::replace(&mut shard_pod.token_secret, new)).await?;
        }
        Ok(())
    }

    async fn corrupt_policy(&mut self, shard: usize, damage_kind: u8) -> Result<()> {
        let good = policy(&[shard], &[]);
        let damaged = match damage_kind {
            0 => good.as_bytes()[..good.len() - 20].to_vec(),
            1 => good.replace("limits", "limit").into(),
            2 => good.bytes().map(|byte| byte ^ 0x80).collect(),
            _ => Vec::new(),
        };
        self.pod(shard).set_bad_policy(damaged).await?;
        self.pod(shard).agent().restart().await?;
        self.write(0).await?;
        self.pod(shard).set_policy(good).await
    }

    async fn fill_state_directory(&mut self, shard: usize) -> Result<()> {
        let pod = self.pod(shard);
        fill(pod)?;
        pod.agent().restart().await?;
        pod.set_policy(format!("{}# edited at {:?}\n", policy(&[shard], &[]), Instant::now())).await?;
        eventually("a list that needs the disk fails", || async {
            // A file that was open before may have given its room back.
            fill(pod)?;
            let list = pod.client()?.get(self.list_path()).header("accept", PROTOBUF).send().await?;
            ensure!(list.status == 502 && list.text().contains("cannot be held"), "it is {}", list.status);
            Ok(())
        })
        .await?;
        self.write(0).await?;
        Ok(fs::remove_file(self.pod(shard).state_dir().join("filler"))?)
    }
}

fn fill(pod: &Pod) -> Result<()> {
    let mut filler = fs::File::options().create(true).append(true).open(pod.state_dir().join("filler"))?;
    let filled = io::copy(&mut io::repeat(1).take(64 << 20), &mut filler);
    ensure!(filled.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull), "it did not fill");
    Ok(())
}
