//! A stream of new Widgets in each shard, and what the audit log says of the operator's writes to them.
//!
//! Nobody edits a Widget, and the operator writes only where the status does not name it yet. So each leader makes
//! exactly one request for a Widget, and a second one, even if it ends in a conflict, is a write that was doubled.

use std::cell::Cell;
use std::time::Duration;

use ctrlmesh_tests::{progress, until};

use super::*;

/// One in each shard: their hashes are 5 and 25.
const NAMESPACES: [&str; 2] = ["default", "kube-system"];
const INTERVAL: Duration = Duration::from_millis(250);
/// How many more Widgets each check waits for, so that every stage of the upgrade has some.
const WIDGETS_PER_CHECK: usize = 10;

pub struct WidgetLoad<'a> {
    node: &'a Node,
    /// How many Widgets each namespace has.
    created: Cell<usize>,
}

impl<'a> WidgetLoad<'a> {
    pub fn new(node: &'a Node) -> Self {
        Self { node, created: Cell::new(0) }
    }

    /// Creates Widgets for as long as `steps` take.
    pub async fn during(&self, steps: impl Future<Output = Result<()>>) -> Result<()> {
        let is_done = Cell::new(false);
        let create = async {
            let admin = self.node.admin().connect().await?;
            while !is_done.get() {
                for namespace in NAMESPACES {
                    admin.create(widget(namespace, &name(self.created.get()))).await?;
                }
                self.created.set(self.created.get() + 1);
                tokio::time::sleep(INTERVAL).await;
            }
            Ok(())
        };
        tokio::try_join!(async { steps.await.map(|()| is_done.set(true)) }, create).map(drop)
    }

    /// Waits for some more Widgets, and then until all up to those have their status.
    pub async fn until_reconciled(&self) -> Result<()> {
        let count = self.created.get() + WIDGETS_PER_CHECK;
        until("there are more Widgets", || async { Ok(self.created.get() >= count) }).await?;
        self.until_the_first_are_reconciled(count).await
    }

    async fn until_the_first_are_reconciled(&self, count: usize) -> Result<()> {
        for namespace in NAMESPACES {
            eventually(&format!("the Widgets in {namespace} are reconciled"), || async {
                let list = self
                    .node
                    .admin()
                    .read(format!("/apis/example.com/v1/namespaces/{namespace}/widgets"))
                    .await?;
                for index in 0..count {
                    let widget = &list["items"][index];
                    ensure!(widget["status"]["observedGeneration"] == 1, "{} is {widget}", name(index));
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    pub async fn assert_none_lost_or_doubled(&self) -> Result<()> {
        self.until_the_first_are_reconciled(self.created.get()).await?;
        let mut writers = BTreeSet::new();
        for namespace in NAMESPACES {
            let writes = eventually("the audit log has a write for each Widget", || async {
                let writes = status_writes(self.node, namespace)?;
                let applied = writes.iter().filter(|it| it["responseStatus"]["code"] == 200);
                let written: BTreeSet<_> =
                    applied.filter_map(|it| it["objectRef"]["name"].as_str()).collect();
                ensure!(
                    written.len() == self.created.get(),
                    "{} of {} have one",
                    written.len(),
                    self.created.get()
                );
                Ok(writes)
            })
            .await?;
            let turns: Vec<_> = writes.chunk_by(|one, next| pod_uid(one) == pod_uid(next)).collect();
            ensure!(turns.len() > 1, "no new leader has written in {namespace}");
            for turn in &turns {
                ensure!(
                    writers.insert(pod_uid(&turn[0])),
                    "a pod wrote beside another, or in two shards: {}",
                    turn[0]
                );
                let mut names = BTreeSet::new();
                for write in *turn {
                    ensure!(
                        names.insert(write["objectRef"]["name"].as_str()),
                        "this write was doubled: {write}"
                    );
                }
            }
            progress(format!(
                "{namespace}: {} Widgets, {} writes by {} leaders in turn, none lost or doubled",
                self.created.get(),
                writes.len(),
                turns.len()
            ));
        }
        Ok(())
    }
}

/// A list has the Widgets in the order of their numbers.
fn name(index: usize) -> String {
    format!("widget-{index:05}")
}

fn pod_uid(event: &Value) -> String {
    event["user"]["extra"]["authentication.kubernetes.io/pod-uid"][0].to_string()
}
