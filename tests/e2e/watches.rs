//! A watch behaves as it would without the agent, filtered or not.

use anyhow::{Context, ensure};
use ctrlmesh_tests::manifest::{config_map, shard};
use ctrlmesh_tests::{Backend, Cluster, Pod, Protocol, Result, eventually, json, on_each_backend, until};
use futures_util::future::try_join_all;

on_each_backend!(one_small_event_arrives_at_once, six_hundred_watches_leave_room_for_a_lease);

/// A pod whose shard is a new namespace, and that namespace.
async fn sharded(cluster: &Cluster, backend: Backend) -> Result<(Pod, String)> {
    let own = cluster.namespace("own").await?;
    Ok((cluster.pod(backend).policy(shard("a", &[&own]).to_string()).start().await?, own))
}

/// The ConfigMaps of `own`, by a path that is filtered and by one that need not be.
fn both_paths(own: &str) -> [String; 2] {
    ["/api/v1/configmaps".to_owned(), format!("/api/v1/namespaces/{own}/configmaps")]
}

async fn one_small_event_arrives_at_once(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (pod, own) = sharded(&cluster, backend).await?;
    let mut watches = Vec::new();
    for protocol in Protocol::BOTH {
        for path in both_paths(&own) {
            // This returns on the headers, while there is no event.
            watches.push(pod.client()?.protocol(protocol).get(format!("{path}?watch=1")).stream().await?);
        }
    }
    let created = cluster.admin().create(config_map(&own, "small")).await?;
    for watch in &mut watches {
        assert_eq!(watch.event().await?, Some(json!({"type": "ADDED", "object": created})));
    }
    Ok(())
}

async fn six_hundred_watches_leave_room_for_a_lease(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (pod, own) = sharded(&cluster, backend).await?;
    let client = pod.client()?.connect().await?;
    let path = format!("/api/v1/namespaces/{own}/configmaps?watch=1");
    // The apiserver's own flow control may turn some away at first.
    let start = || async {
        let watch = client.get(&path).stream().await?;
        ensure!(watch.status == 200, "{:?}", watch.finish().await?);
        Ok(watch)
    };
    let mut watches = try_join_all((0..600).map(|_| eventually("a watch starts", start))).await?;

    // No watch will end, so a request that queued for a stream would never be answered.
    let metadata = json!({"namespace": own, "name": "lock"});
    client
        .create(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}))
        .await?;
    client.create(config_map(&own, "seen")).await?;
    for watch in &mut watches {
        assert_eq!(watch.event().await?.context("it ended")?["object"]["metadata"]["name"], "seen");
    }
    Ok(())
}

#[tokio::test]
async fn hanging_up_cancels_the_watch_at_the_apiserver() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (pod, own) = sharded(&cluster, Backend::Auto).await?;
    for protocol in Protocol::BOTH {
        for path in both_paths(&own) {
            let id = ctrlmesh_tests::sandbox::unique("hang-up");
            let watch =
                pod.client()?.protocol(protocol).get(format!("{path}?watch=1&test={id}")).stream().await?;
            let has_ended = || {
                Ok::<_, anyhow::Error>(cluster.audit(&id)?.iter().any(|it| it["stage"] == "ResponseComplete"))
            };
            assert!(!has_ended()?);
            drop(watch);
            until("the apiserver ends the watch", || async { has_ended() }).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn gone_passes_unchanged_as_a_status_and_as_an_event() -> Result<()> {
    let cluster = Cluster::builder().flag("--etcd-compaction-interval=1s").start().await?;
    let (pod, own) = sharded(&cluster, Backend::Auto).await?;
    let (meshed, direct) = (pod.client()?, pod.direct_client()?);

    // Events have no watch cache, so etcd's compaction is all that it takes.
    let list = "/api/v1/events?resourceVersion=2&resourceVersionMatch=Exact";
    let watch = "/api/v1/events?watch=1&resourceVersion=2";
    // A watch starts one version after the list, so it can still be served when the list is gone.
    until("the watch's first version is compacted", || async {
        cluster.admin().create(config_map(&own, &ctrlmesh_tests::sandbox::unique("churn"))).await?;
        let reply = direct.get(format!("{watch}&timeoutSeconds=1")).send().await?;
        Ok(reply.text().contains(r#""code":410"#))
    })
    .await?;

    for path in [list, watch] {
        let (ours, theirs) = (meshed.get(path).send().await?, direct.get(path).send().await?);
        assert!(ours.text().contains(r#""code":410"#), "{ours:?}");
        assert_eq!((ours.status, ours.text()), (theirs.status, theirs.text()));
    }
    Ok(())
}
