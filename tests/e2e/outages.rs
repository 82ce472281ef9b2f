//! What a client sees when the apiserver restarts, vanishes or sheds its connections.

use std::collections::BTreeSet;

use anyhow::Context;
use ctrlmesh_tests::manifest::{config_map, file, resource, shard};
use ctrlmesh_tests::operator::{ClientEventKind, ClientLibrary, OperatorProcess};
use ctrlmesh_tests::{Backend, Cluster, Protocol, Result, eventually, json};
use futures_util::future::try_join_all;

const WATCHES: [&str; 2] = ["/api/v1/configmaps?watch=1", "/api/v1/namespaces/default/configmaps?watch=1"];

#[tokio::test]
async fn a_restart_ends_watches_cleanly_and_a_new_ca_is_picked_up() -> Result<()> {
    let cluster = Cluster::start().await?;
    let policy = shard("a", &["default"]).to_string();
    let pods =
        try_join_all([Backend::Ebpf, Backend::Iptables].map(|it| cluster.pod(it).policy(&policy).start()))
            .await?;
    let mut watches = Vec::new();
    for (pod, protocol) in pods.iter().zip(Protocol::BOTH) {
        for path in WATCHES {
            watches.push(pod.client()?.protocol(protocol).get(path).stream().await?);
        }
    }

    cluster.kill_apiserver()?;
    for watch in &mut watches {
        assert_eq!(watch.event().await?, None, "an error would make an informer relist");
    }
    for pod in &pods {
        let watch = pod.client()?.get(WATCHES[0]).send().await?;
        assert_eq!((watch.status.as_u16(), watch.header("retry-after")), (429, Some("1")));
        assert_eq!(pod.client()?.get("/api/v1/configmaps").send().await?.status, 503);
        assert_eq!(pod.admin("/readyz").await?.status, 200);
    }

    cluster.rotate_ca().await?;
    for pod in &pods {
        let untrusted = pod.client()?.get("/version").send().await?;
        assert!(untrusted.status == 503 && untrusted.text().contains("certificate"), "{untrusted:?}");
        pod.rotate_token().await?;
        pod.client()?.read("/api/v1/configmaps").await?;
    }
    Ok(())
}

#[tokio::test]
async fn watches_end_when_the_apiservers_packets_vanish() -> Result<()> {
    let cluster = Cluster::start().await?;
    let pod = cluster.pod(Backend::Auto).policy(shard("a", &["default"]).to_string()).start().await?;
    let client = pod.client()?;
    let mut watches = try_join_all(WATCHES.map(|path| client.get(path).stream())).await?;
    let request =
        client.get(WATCHES[0]).header("sec-websocket-version", "13").header("origin", "https://localhost");
    let (_, mut socket) =
        request.header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==").upgrade("websocket").await?;

    cluster.black_hole().await?;
    let notice = async {
        for watch in &mut watches {
            assert_eq!(watch.event().await?, None);
        }
        // Whether it closes or breaks, it ends.
        let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
        anyhow::Ok(())
    };
    tokio::time::timeout(std::time::Duration::from_secs(45), notice).await.context("a watch hangs on")??;

    cluster.heal().await?;
    eventually("requests flow again", || client.read("/version")).await.map(drop)
}

#[tokio::test]
async fn goaway_never_applies_a_write_twice_or_loses_one() -> Result<()> {
    let cluster = Cluster::builder().flag("--goaway-chance=0.02").start().await?;
    let pod = cluster.pod(Backend::Auto).start().await?;
    let maps = format!("/api/v1/namespaces/{}/configmaps", pod.namespace());
    let client = pod.client()?.connect().await?;

    // With generated names, a write that is applied twice makes two objects.
    let write = |writer: usize| {
        let (client, maps) = (&client, &maps);
        async move {
            let text = "x".repeat(if writer < 4 { 100_000 } else { 10 });
            let map = json!({"metadata": {"generateName": "w-"}, "data": {"text": text}});
            let mut names = Vec::new();
            while names.len() < 25 {
                let reply = client.post(maps).json(&map).send().await?;
                if reply.header("retry-after").is_none() {
                    names.push(
                        reply.success()?.json()?["metadata"]["name"].as_str().context("no name")?.to_owned(),
                    );
                }
            }
            anyhow::Ok(names)
        }
    };
    let told: BTreeSet<_> = try_join_all((0..32).map(write)).await?.into_iter().flatten().collect();

    let metadata_only = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    let stored = eventually("a list", || async {
        client.get(&maps).header("accept", metadata_only).send().await?.names()
    });
    assert_eq!(stored.await?.into_iter().collect::<BTreeSet<_>>(), told);
    assert_eq!(told.len(), 800);
    Ok(())
}

#[tokio::test]
async fn across_a_restart_an_informer_resumes_and_a_breaker_loses_no_tokens() -> Result<()> {
    let cluster = Cluster::start().await?;
    let rule = json!({"name": "deletes", "bucket": {"burst": 1, "limit": 1, "interval": "1h"}, "resourceRules": [{"verbs": ["delete"]}]});
    let policy =
        [shard("a", &["default"]), resource("CircuitBreaker", "careful", json!({"rateLimitings": [rule]}))];
    let pod = cluster.pod(Backend::Auto).policy(file(&policy)).start().await?;
    let informer = OperatorProcess::start(&mut ClientLibrary::ClientGo.command(&pod))?;
    informer.wait_for(ClientEventKind::Synced).await?;
    cluster.admin().create(config_map("default", "before")).await?;
    informer.wait_for_object(ClientEventKind::Add, "default/before").await?;

    let earlier = informer.events().len();
    cluster.kill_apiserver()?;
    pod.agent().logged("the apiserver cannot be reached").await?;
    let delete = async |name: &str| {
        pod.client()?.delete(format!("/api/v1/namespaces/default/configmaps/{name}")).send().await
    };
    for _ in 0..3 {
        assert_eq!(delete("before").await?.status, 503);
    }
    cluster.start_apiserver().await?;
    cluster.admin().create(config_map("default", "after")).await?;
    informer.wait_for_object(ClientEventKind::Add, "default/after").await?;

    // Whether it must list from there on is between it and the apiserver.
    let first_answered = informer.events().into_iter().skip(earlier).find(|event| event.status != 429);
    assert_eq!(first_answered.map(|event| event.kind), Some(ClientEventKind::Watch));
    assert_eq!((delete("before").await?.status.as_u16(), delete("after").await?.status.as_u16()), (200, 429));
    Ok(())
}
