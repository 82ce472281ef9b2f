//! The example operator on a real kubelet, with a ConfigMap for each Widget.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use ctrlmesh_tests::reshard::{HandoverMode, ReshardSetup, ShardedOperator};
use ctrlmesh_tests::{BucketOwners, Client, Node, Result, Value, eventually, json};
use tokio::time::sleep;

use super::history::ensure_one_writer;
use super::{
    BUSY_OBJECTS, NAMESPACE, OBJECTS, SHARD_COUNTS, copy, name, through_each_size, until_all_is_reconciled,
};
use crate::real_operators::{items, text};

const WIDGETS: &str = "/apis/example.com/v1/namespaces/shop/widgets";

#[tokio::test]
async fn restart_deployment_with_sidecars() -> Result<()> {
    run(HandoverMode::Restart, "Deployment", "sidecar").await
}

#[tokio::test]
async fn live_stateful_set_in_node_mode() -> Result<()> {
    run(HandoverMode::Live, "StatefulSet", "node").await
}

async fn run(handover: HandoverMode, workload: &'static str, mode: &'static str) -> Result<()> {
    let setup =
        ReshardSetup { handover, workload, mode, replicas: 1, follows_replicas: true, by_object: true };
    Node::run(async |node| {
        let operator = ShardedOperator::install(node, setup, 1).await?;
        let admin = node.admin();
        populate(node).await?;
        let steps = tokio::select! {
            steps = through_each_size(async |shards| operator.scale_alone(shards).await) => steps?,
            Err(error) = keep_writing(&admin) => return Err(error),
        };
        until_all_is_reconciled(async || ensure_reconciled(&admin, &operator).await).await?;

        let events =
            node.cluster().audit(r#""username":"system:serviceaccount:widget-system:widget-operator""#)?;
        ensure_one_writer(
            &events,
            |it| text(&it["user"]["extra"]["authentication.kubernetes.io/pod-uid"][0]),
            &steps,
            0..0,
        )?;
        let load = node.shell("ctrlmesh shards -n widget-system -o json").await?;
        let load: Value = serde_json::from_str(&load)?;
        let counted: u64 =
            items(&load["operators"][0]["shards"]).filter_map(|it| it["objects"].as_u64()).sum();
        ensure!(counted == 2 * OBJECTS as u64, "`ctrlmesh shards` counts {counted} objects");
        Ok(())
    })
    .await
}

async fn populate(node: &Node) -> Result<()> {
    node.cluster().ensure_namespace(NAMESPACE).await?;
    let metadata = json!({"namespace": NAMESPACE, "name": name(0)});
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {"message": "new"}});
    let admin = node.admin();
    let family = [eventually("Widgets are served", || admin.create(widget.clone())).await?];
    let key = |number| format!("/registry/example.com/widgets/{NAMESPACE}/{}", name(number));
    let copies = (1..OBJECTS).map(|number| Ok((key(number), copy(&family[0], &family, number)?)));
    node.cluster().put_in_etcd(copies.collect::<Result<Vec<_>>>()?.into_iter()).await
}

async fn keep_writing(admin: &Client) -> Result<()> {
    let admin = admin.connect().await?;
    for count in 0.. {
        let path = format!("{WIDGETS}/{}", name(count % BUSY_OBJECTS));
        admin.merge(path, json!({"spec": {"message": count.to_string()}})).await?;
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

/// Fails unless the leader of its last shard has signed each Widget, and its ConfigMap has its message.
async fn ensure_reconciled(admin: &Client, operator: &ShardedOperator<'_>) -> Result<()> {
    let shards = SHARD_COUNTS[SHARD_COUNTS.len() - 1];
    let (owners, mut leaders) = (BucketOwners::new(shards), BTreeMap::new());
    for shard in 1..=shards {
        leaders.insert(shard, operator.leader(shard).await?);
    }
    let widgets = admin.read(WIDGETS).await?;
    let is_behind = |widget: &&Value| {
        let shard = owners.shard_of(&format!("{NAMESPACE}/{}", text(&widget["metadata"]["name"])));
        widget["status"]["observedGeneration"] != widget["metadata"]["generation"]
            || widget["status"]["reconciledBy"] != leaders[&shard]
    };
    let behind = items(&widgets["items"]).filter(is_behind).count();
    ensure!(behind == 0, "{behind} Widgets are not reconciled by their owners");

    let wanted = items(&widgets["items"]).map(|it| (text(&it["metadata"]["uid"]), &it["spec"]["message"]));
    let children = admin.read(format!("/api/v1/namespaces/{NAMESPACE}/configmaps")).await?;
    let children = items(&children["items"]).filter_map(|it| {
        Some((it["metadata"]["ownerReferences"][0]["uid"].as_str()?, &it["data"]["message"]))
    });
    let (wanted, children) = (BTreeMap::from_iter(wanted), BTreeMap::from_iter(children));
    ensure!(
        wanted.len() == OBJECTS && wanted == children,
        "the {} ConfigMaps are not the wanted ones",
        children.len()
    );
    Ok(())
}
