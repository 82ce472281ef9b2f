//! kube-controller-manager's Deployment and ReplicaSet controllers, in stand-in pods.
//!
//! The Deployments only ever grow, so a pod that is deleted, or one more than is wanted, was made by mistake.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::ensure;
use ctrlmesh_tests::{Client, Cluster, Pod, Result, Value, eventually_within, json, progress};
use tokio::process::Command;
use tokio::time::sleep;

use super::history::{ensure_one_writer, is_real_write};
use super::{BUSY_OBJECTS, NAMESPACE, OBJECTS, copy, name, through_each_size, until_all_is_reconciled};
use crate::real_operators::deployment::Deployment;
use crate::real_operators::subjects::{ControllerManager, OperatorUnderTest};
use crate::real_operators::{documented, items, text};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/shop/deployments";
const REPLICA_SETS: &str = "/apis/apps/v1/namespaces/shop/replicasets";
const PODS: &str = "/api/v1/namespaces/shop/pods";
/// These Deployments have their children orphaned, one after another, which gives those another writer for a moment.
const ORPHANED: Range<usize> = 4500..OBJECTS;

#[tokio::test]
async fn restart() -> Result<()> {
    run("Restart").await
}

#[tokio::test]
async fn live() -> Result<()> {
    run("Live").await
}

async fn run(handover: &str) -> Result<()> {
    let cluster = Cluster::start().await?;
    let (admin, _manager) = (cluster.admin(), cluster.manager().await?);
    populate(&cluster).await?;
    let mut operator = Deployment::install::<ControllerManager>(&cluster).await?;
    (operator.root, operator.command) = (documented("by-object.md", ControllerManager::NAME)?, unthrottled);
    operator.root["spec"]["handover"] = handover.into();
    admin.apply(operator.root.clone()).await?;

    let scale = async |shards| {
        operator.scale(shards as usize).await?;
        until_the_busy_ones_are_served(&admin).await
    };
    let steps = tokio::select! {
        steps = through_each_size(scale) => steps?,
        Err(error) = keep_writing(&admin) => return Err(error),
    };
    until_all_is_reconciled(async || ensure_reconciled(&admin).await).await?;
    until_all_is_reconciled(async || operator.ensure_healthy().await).await?;

    let events = cluster.audit(r#""userAgent":"kube-controller-manager/"#)?;
    ensure_one_writer(&events, |it| text(&it["sourceIPs"][0]), &steps, ORPHANED)?;
    let deleted = events.iter().filter(|it| it["verb"] == "delete" && is_real_write(it));
    let deleted =
        Vec::from_iter(deleted.map(|it| [&it["objectRef"]["name"], &it["stageTimestamp"]].map(text)));
    ensure!(deleted.is_empty(), "these were too many, and were deleted: {deleted:?}");
    Ok(())
}

fn unthrottled(pod: &Pod) -> Command {
    let mut command = ControllerManager::command(pod);
    command.args(["--kube-api-qps=100", "--kube-api-burst=100"]);
    command
}

fn deployment(name: &str) -> Value {
    let (labels, containers) = (json!({"app": name}), json!([{"name": "main", "image": "application"}]));
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {
            // No kubelet runs the pods, and this value turns the deadline off.
            "replicas": 1, "progressDeadlineSeconds": i32::MAX, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
        },
    })
}

/// Each Deployment begins with its ReplicaSet and one Pod, and with no status.
async fn populate(cluster: &Cluster) -> Result<()> {
    cluster.ensure_namespace(NAMESPACE).await?;
    let admin = cluster.admin();
    let child = |kind: &str, parent: &Value, spec: &Value| {
        let owner = json!({
            "apiVersion": "apps/v1", "kind": parent["kind"], "controller": true,
            "name": parent["metadata"]["name"], "uid": parent["metadata"]["uid"],
        });
        let metadata = json!({
            "namespace": NAMESPACE, "name": format!("{}-first", text(&owner["name"])),
            "labels": {"app": name(0)}, "ownerReferences": [owner],
        });
        let api_version = if kind == "Pod" { "v1" } else { "apps/v1" };
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let (mut top, revision) = (deployment(&name(0)), json!({"deployment.kubernetes.io/revision": "1"}));
    top["metadata"]["annotations"] = revision.clone();
    let top = admin.create(top).await?;
    let mut set = child("ReplicaSet", &top, &top["spec"]);
    set["metadata"]["annotations"] = revision;
    let path = format!("{REPLICA_SETS}/{}/status", text(&admin.create(set).await?["metadata"]["name"]));
    let status = json!({"observedGeneration": 1, "replicas": 1, "fullyLabeledReplicas": 1});
    let set = admin.merge(path, json!({"status": status})).await?;
    let pod = admin.create(child("Pod", &set, &top["spec"]["template"]["spec"])).await?;

    let family = [top, set, pod];
    let copies =
        (1..OBJECTS).flat_map(|number| family.iter().map(move |it| (it, number))).map(|(it, number)| {
            let copy = copy(it, &family, number)?;
            let resource = text(&copy["kind"]).to_lowercase();
            Ok((format!("/registry/{resource}s/{NAMESPACE}/{}", text(&copy["metadata"]["name"])), copy))
        });
    cluster.put_in_etcd(copies.collect::<Result<Vec<_>>>()?.into_iter()).await
}

/// Scales the busy Deployments up in turn, and now and then adds one, or orphans a ReplicaSet or a Pod.
async fn keep_writing(admin: &Client) -> Result<()> {
    let admin = admin.connect().await?;
    for count in 0.. {
        let path = format!("{DEPLOYMENTS}/{}", name(count % BUSY_OBJECTS));
        admin.merge(path, json!({"spec": {"replicas": 2 + count / BUSY_OBJECTS}})).await?;
        match count % 10 {
            0 => drop(admin.create(deployment(&name(OBJECTS + count))).await?),
            turn @ (3 | 4) => {
                let set = format!("{}-first", name(ORPHANED.start + count / 10 % ORPHANED.len()));
                let child =
                    if turn == 3 { format!("{REPLICA_SETS}/{set}") } else { format!("{PODS}/{set}-first") };
                admin.merge(child, json!({"metadata": {"ownerReferences": null}})).await?;
            }
            _ => {}
        }
        sleep(Duration::from_millis(400)).await;
    }
    Ok(())
}

/// A new leader goes through all of its objects first. The next handover should find it writing to the busy ones.
async fn until_the_busy_ones_are_served(admin: &Client) -> Result<()> {
    for path in (0..BUSY_OBJECTS).map(|number| format!("{DEPLOYMENTS}/{}", name(number))) {
        let generation = admin.read(&path).await?["metadata"]["generation"].as_u64();
        eventually_within(Duration::from_mins(10), &format!("{path} is reconciled"), || async {
            let status = admin.read(&path).await?["status"].take();
            ensure!(status["observedGeneration"].as_u64() >= generation, "it has {status}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Fails unless each Deployment knows that it has the wanted pods, in one ReplicaSet, and there is no other child.
async fn ensure_reconciled(admin: &Client) -> Result<()> {
    let deployments = admin.read(DEPLOYMENTS).await?;
    let is_behind = |it: &&Value| {
        it["status"]["observedGeneration"] != it["metadata"]["generation"]
            || it["status"]["updatedReplicas"] != it["spec"]["replicas"]
    };
    let behind = items(&deployments["items"]).filter(is_behind).count();
    ensure!(behind == 0, "{behind} Deployments are not reconciled");

    for collection in [REPLICA_SETS, PODS] {
        let children = admin.read(collection).await?;
        let mut counts = BTreeMap::<_, u64>::new();
        for child in items(&children["items"]).map(|it| &it["metadata"]) {
            ensure!(child["ownerReferences"].is_array(), "{} is an orphan", child["name"]);
            *counts.entry(text(&child["labels"]["app"])).or_default() += 1;
        }
        for deployment in items(&deployments["items"]) {
            let wanted = if collection == PODS { deployment["spec"]["replicas"].as_u64() } else { Some(1) };
            let (name, found) =
                (&deployment["metadata"]["name"], counts.get(text(&deployment["metadata"]["name"])));
            ensure!(found == wanted.as_ref(), "{name} has {found:?} of {wanted:?} in {collection}");
        }
        progress(format!(
            "{} Deployments have exactly the {} of {collection}",
            counts.len(),
            counts.values().sum::<u64>()
        ));
    }
    Ok(())
}
