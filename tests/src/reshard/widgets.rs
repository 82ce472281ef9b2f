//! The operator's work: a Widget in each of many namespaces, whose specs keep changing.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::{BucketOwners, Client, Node, Result, Value, eventually, json};
use anyhow::Context;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::setup::ReshardSetup;

/// How often each Widget changes. An owner's last write can be this long before its fence, which adds to a gap.
const PERIOD: Duration = Duration::from_millis(500);
/// There is a namespace for each of these hashes: at least one for each pair of shards that it can move between.
const HASHES: [u32; 12] = [0, 7, 10, 11, 13, 15, 16, 20, 21, 22, 27, 31];

/// The Widgets, and the writer that keeps changing them.
pub struct WidgetLoad {
    admin: Client,
    pub namespaces: Vec<String>,
    is_paused: Cell<bool>,
}

impl ReshardSetup {
    /// The shard of a namespace, worked out from the documented rules, and not by ctrlmesh.
    pub(super) fn shard_of(self, namespace: &str, shards: u32) -> u32 {
        match self.follows_replicas {
            true => BucketOwners::new(shards).shard_of(namespace),
            false => hash(namespace) / 32_u32.div_ceil(shards) + 1,
        }
    }
}

fn hash(namespace: &str) -> u32 {
    namespace.bytes().map(u32::from).sum::<u32>() % 32
}

fn path(namespace: &str) -> String {
    format!("/apis/example.com/v1/namespaces/{namespace}/widgets/sample")
}

impl WidgetLoad {
    pub async fn create(node: &Node) -> Result<Self> {
        let admin = node.admin().connect().await?;
        let names = ('a'..='z').flat_map(|last| ["a", "z"].map(|first| format!("team-{first}{last}")));
        let named = |wanted| names.clone().find(|name| hash(name) == wanted).context("no name has that hash");
        let namespaces = HASHES.into_iter().map(named).collect::<Result<Vec<_>>>()?;
        for namespace in &namespaces {
            node.cluster().ensure_namespace(namespace).await?;
            let metadata = json!({"namespace": namespace, "name": "sample"});
            admin.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await?;
            let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata});
            eventually("Widgets are served", || admin.create(widget.clone())).await?;
        }
        Ok(Self { admin, namespaces, is_paused: Cell::new(false) })
    }

    /// Changes the Widgets in turn. It returns only if a write fails.
    pub async fn keep_writing(&self) -> Result<()> {
        let mut turns = interval(PERIOD / HASHES.len() as u32);
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for (count, namespace) in self.namespaces.iter().cycle().enumerate() {
            turns.tick().await;
            if self.is_paused.get() {
                // The apiserver would close an idle connection.
                self.admin.read(path(namespace)).await?;
            } else {
                self.admin.merge(path(namespace), json!({"spec": {"message": count.to_string()}})).await?;
            }
        }
        Ok(())
    }

    /// Lets `time` pass with no writes, and then changes each Widget once.
    pub async fn pause(&self, time: Duration) -> Result<()> {
        self.is_paused.set(true);
        sleep(time).await;
        self.is_paused.set(false);
        for namespace in &self.namespaces {
            self.admin.merge(path(namespace), json!({"spec": {"message": "rested"}})).await?;
        }
        Ok(())
    }

    /// Reads every Widget, by namespace.
    pub async fn read(&self) -> Result<BTreeMap<String, Value>> {
        let list = self.admin.read("/apis/example.com/v1/widgets").await?;
        let items = list["items"].as_array().context("no items")?.iter();
        Ok(items
            .filter_map(|it| Some((it["metadata"]["namespace"].as_str()?.to_owned(), it.clone())))
            .collect())
    }

    /// Deletes one Widget, and returns its namespace.
    pub async fn delete_one(&self) -> Result<&str> {
        self.admin.delete(path(&self.namespaces[0])).send().await?.success()?;
        Ok(&self.namespaces[0])
    }
}
