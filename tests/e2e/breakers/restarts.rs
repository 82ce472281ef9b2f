//! Buckets and breakers outlive the agent, edits to other rules, and trouble with their file.

use std::fs;
use std::io::{self, Read};

use futures_util::future::join_all;
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::*;

const STATE_FILE: &str = "breakers.state";

#[tokio::test]
async fn levels_and_states_outlive_a_crash_and_an_edit() -> Result<()> {
    let rule = budget("delete", 5, json!({}));
    let scene = PodWithConfigMaps::start(policy(std::slice::from_ref(&rule)), 8).await?;
    for index in 0..3 {
        scene.delete(index).await?.success()?;
    }
    scene.pod.agent().restart().await?;
    let other = budget("create", 1, json!({"name": "other", "perObject": true}));
    scene.pod.set_policy(policy(&[other, rule])).await?;
    assert_eq!(scene.delete_until_refused().await?, 2);

    scene.pod.agent().kill();
    scene.pod.write_policy(policy(&[budget("delete", 100, json!({}))]))?;
    scene.pod.agent().start().await?;
    assert!(refusal(&scene.delete(7).await?)?.contains("is open"));
    Ok(())
}

#[tokio::test]
async fn crashes_under_load_give_no_token_back() -> Result<()> {
    const IN_FLIGHT: usize = 8;
    let scene = &PodWithConfigMaps::start(policy(&[limiter("delete", 60)]), 100).await?;
    for round in 0..5 {
        let mut deletes =
            stream::iter(round * 10..round * 10 + 10).map(|n| scene.delete(n)).buffer_unordered(IN_FLIGHT);
        for _ in 0..=round {
            deletes.try_next().await?;
        }
        scene.pod.agent().kill();
        // Those in flight fail or not, as the moment has it.
        deletes.count().await;
        scene.pod.agent().start().await?;
    }
    join_all((50..100).map(|index| scene.delete(index))).await;
    refusal(&scene.delete(0).await?)?;
    let deleted = 100 - scene.left().await?.len();
    assert!((60 - 5 * IN_FLIGHT..=60).contains(&deleted), "{deleted} were deleted");
    Ok(())
}

#[tokio::test]
async fn a_damaged_file_leaves_the_breaker_open_until_a_reset() -> Result<()> {
    let mut resource = breaker(json!({"rateLimitings": [budget("delete", 5, json!({}))]}));
    let scene = PodWithConfigMaps::start(resource.to_string(), 3).await?;
    let file = scene.pod.state_dir().join(STATE_FILE);
    let damages: [fn(&mut Vec<u8>); 3] = [|bytes| bytes[270] ^= 1, Vec::clear, |bytes| bytes[16] = 99];
    for (index, damage) in damages.into_iter().enumerate() {
        scene.pod.agent().kill();
        let mut bytes = fs::read(&file)?;
        damage(&mut bytes);
        fs::write(&file, bytes)?;
        scene.pod.agent().start().await?;
        assert_eq!(scene.pod.agent().log().matches("state file is damaged").count(), index + 1);
        assert!(refusal(&scene.delete(index).await?)?.contains("state file was damaged"));

        resource["metadata"]["annotations"] = json!({"ctrlmesh.kusionstack.io/reset": index.to_string()});
        scene.pod.set_policy(resource.to_string()).await?;
        scene.delete(index).await?.success()?;
    }
    Ok(())
}

#[tokio::test]
async fn a_full_disk_stops_neither_requests_nor_their_record() -> Result<()> {
    let pod =
        Cluster::shared().await?.pod(Backend::Auto).policy(policy(&[limiter("delete", 4)])).create().await?;
    let dir = pod.state_dir();
    fs::create_dir_all(&dir)?;
    mount(Some("tmpfs"), &dir, Some("tmpfs"), MsFlags::empty(), Some("size=256k"))?;
    pod.install().await?;
    pod.agent().start().await?;
    let scene = PodWithConfigMaps::around(pod, 9).await?;
    let filled = io::copy(&mut io::repeat(1).take(1 << 20), &mut fs::File::create(dir.join("filler"))?);
    assert_eq!(filled.err().map(|error| error.kind()), Some(io::ErrorKind::StorageFull));

    scene.delete(0).await?.success()?;
    scene.pod.agent().restart().await?;
    assert_eq!(scene.delete_until_refused().await?, 3);

    // A table for perObject needs room that there is not.
    let table = budget("patch", 1, json!({"name": "table", "perObject": true}));
    scene.pod.set_policy(policy(&[limiter("delete", 6), table])).await?;
    assert!(scene.pod.agent().log().contains("a restart would open them"));
    scene.delete(4).await?.success()?;
    scene.pod.agent().restart().await?;
    assert_eq!(scene.delete_until_refused().await?, 0);
    Ok(umount2(&dir, MntFlags::MNT_DETACH)?)
}
