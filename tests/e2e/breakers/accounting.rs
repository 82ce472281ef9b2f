//! Over seeded mixes of concurrent writes and restarts, the tokens spent match what the apiserver has lost.

use std::collections::BTreeSet;

use fastrand::Rng;
use futures_util::future::join_all;

use super::*;

const BURST: u32 = 1000;
/// ConfigMaps `c0`…, of which every fourth has a finalizer, and the first few own the `CHILDREN` that follow them.
const MAPS: usize = 32;
const OWNERS: usize = 4;
const CHILDREN: usize = 8;
const PODS: usize = 8;
const SETS: usize = 3;
const REPLICAS: u32 = 20;
const ROUNDS: usize = 5;
const AT_ONCE: usize = 12;

#[tokio::test]
async fn with_a_verdict_on_every_write_tokens_equal_the_objects_removed() -> Result<()> {
    for seed in [1, 2] {
        let (spent, removed) = run(seed, false).await?;
        assert_eq!(spent, removed, "seed {seed}");
    }
    Ok(())
}

#[tokio::test]
async fn across_crashes_tokens_are_at_least_the_objects_removed() -> Result<()> {
    for seed in [3, 4] {
        let (spent, removed) = run(seed, true).await?;
        assert!(spent >= removed, "seed {seed}: {spent} tokens for {removed} objects");
    }
    Ok(())
}

/// Returns the tokens spent and the chargeable objects removed. The agent is restarted after each round, and if it
/// `crashes`, that is while some of the round's writes are in flight.
async fn run(seed: u64, crashes: bool) -> Result<(u32, u32)> {
    let scene = &PodWithConfigMaps::start(policy(&[deletes(&["configmaps", "pods"], BURST)]), 0).await?;
    populate(scene).await?;
    let mut dice = Rng::with_seed(seed);
    for round in 0..ROUNDS {
        let client = &scene.client.connect().await?;
        let writes: Vec<_> =
            (0..AT_ONCE).map(|index| write(scene, client, dice.fork(), (round, index))).collect();
        if crashes {
            let mut writes = stream::iter(writes).buffer_unordered(AT_ONCE);
            writes.by_ref().take(dice.usize(1..AT_ONCE)).count().await;
            scene.pod.agent().kill();
            writes.count().await;
            scene.pod.agent().start().await?;
        } else {
            for reply in join_all(writes).await {
                let reply = reply?;
                assert!(reply.status.as_u16() < 429, "{reply:?}");
            }
            scene.pod.agent().restart().await?;
        }
    }
    let removed = removed(scene).await?;
    assert!(removed > 20, "seed {seed} removed only {removed} objects, which shows too little");
    Ok((BURST - scene.tokens().await?, removed))
}

async fn populate(scene: &PodWithConfigMaps) -> Result<()> {
    let (admin, namespace, mut owners) = (&scene.admin, scene.pod.namespace(), Vec::new());
    for index in 0..MAPS {
        let mut map = config_map(namespace, &format!("c{index}"));
        map["metadata"]["labels"] = json!({"group": (index % 11).to_string()});
        if index % 4 == 0 {
            map["metadata"]["finalizers"] = json!(["example.com/hold"]);
        }
        match owner_of(index) {
            Some(owner) => drop(admin.create(owned_by(map, &owners[owner])).await?),
            None => owners.push(admin.create(map).await?),
        }
    }
    for index in 0..PODS {
        admin.create(scheduled_pod(namespace, &format!("p{index}"), "bare")).await?;
    }
    for index in 0..SETS {
        admin.create(workload("StatefulSet", namespace, &format!("s{index}"), REPLICAS)).await?;
    }
    Ok(())
}

fn owner_of(map: usize) -> Option<usize> {
    (OWNERS..OWNERS + CHILDREN).contains(&map).then_some(map % OWNERS)
}

async fn write(
    scene: &PodWithConfigMaps,
    client: &Client,
    mut dice: Rng,
    (round, index): (usize, usize),
) -> Result<Reply> {
    let (map, pod) =
        (format!("{}/c{}", scene.maps, dice.usize(..MAPS + 4)), format!("p{}", dice.usize(..PODS)));
    let (pods, set) = (scene.path("pods"), scene.apps(&format!("statefulsets/s{}", dice.usize(..SETS))));
    match dice.u8(..20) {
        0..5 => client.delete(map).send().await,
        5 => client.delete(map).json(&json!({"preconditions": {"uid": "another"}})).send().await,
        6 => client.delete(format!("{map}?dryRun=All")).send().await,
        7..9 => client.delete(format!("{}?labelSelector=group%3D{}", scene.maps, dice.u8(..11))).send().await,
        9..11 => client.delete(format!("{pods}/{pod}")).send().await,
        11..13 => {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
            client.post(format!("{pods}/{pod}/eviction")).json(&eviction).send().await
        }
        13..15 => {
            let name = format!("own-{round}-{index}");
            client.create(config_map(scene.pod.namespace(), &name)).await?;
            client.delete(format!("{}/{name}", scene.maps)).send().await
        }
        15..19 => {
            // The test makes sure that replicas only fall, so that the last count tells how many pods have gone.
            let now = scene.admin.get(&set).send().await?.json()?["spec"]["replicas"].as_u64().unwrap_or(1);
            let operations = json!([
                {"op": "test", "path": "/spec/replicas", "value": now},
                {"op": "replace", "path": "/spec/replicas", "value": now.saturating_sub(dice.u64(..4))},
            ]);
            let path = if dice.bool() { format!("{set}/scale") } else { set };
            client
                .request("PATCH", path)
                .body("application/json-patch+json", operations.to_string())
                .send()
                .await
        }
        _ => client.delete(set).send().await,
    }
}

/// What the apiserver has lost, and what the controllers, which do not run here, would go on to remove.
async fn removed(scene: &PodWithConfigMaps) -> Result<u32> {
    let live = async |path: String| -> Result<Vec<Value>> {
        let items = scene.admin.read(path).await?["items"].as_array().cloned().unwrap_or_default();
        Ok(items.into_iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null()).collect())
    };
    let mut names = BTreeSet::new();
    for path in [scene.maps.clone(), scene.path("pods")] {
        names.extend(
            live(path).await?.iter().filter_map(|it| Some(it["metadata"]["name"].as_str()?.to_owned())),
        );
    }
    let is_gone = |prefix: &str, index: usize| !names.contains(&format!("{prefix}{index}"));
    let maps =
        (0..MAPS).filter(|it| is_gone("c", *it) || owner_of(*it).is_some_and(|owner| is_gone("c", owner)));
    let pods = (0..PODS).filter(|it| is_gone("p", *it));
    let kept: u64 =
        live(scene.apps("statefulsets")).await?.iter().filter_map(|it| it["spec"]["replicas"].as_u64()).sum();
    Ok((maps.count() + pods.count()) as u32 + SETS as u32 * REPLICAS - kept as u32)
}
