use std::fs;
use std::process::Stdio;

use anyhow::Context;
use ctrlmesh_tests::{Backend, Pod, Result, on_each_backend, within};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::shards::{Shards, config_map};

on_each_backend!(get_shows_the_shard_in_every_format, a_watch_shows_the_shard, writes_work_as_usual);

/// A pod of the west shard, and a ConfigMap `old` in each shard.
async fn west_pod(backend: Backend) -> Result<(Shards, Pod)> {
    let shards = Shards::create(backend).await?;
    for namespace in [&shards.east, &shards.west] {
        shards.cluster.admin().create(config_map(namespace, "old")).await?;
    }
    let pod = shards.pod(&shards.west).await?;
    Ok((shards, pod))
}

async fn kubectl(pod: &Pod, arguments: &str) -> Result<String> {
    pod.kubectl(&arguments.split(' ').collect::<Vec<_>>()).await
}

fn first_columns(row: &str, count: usize) -> String {
    row.split_whitespace().take(count).collect::<Vec<_>>().join(" ")
}

async fn get_shows_the_shard_in_every_format(backend: Backend) -> Result<()> {
    let (Shards { east, west, .. }, pod) = west_pod(backend).await?;

    for format in [
        "--output=wide",
        "--chunk-size=5",
        "--sort-by=.metadata.name",
        "--selector=tier!=web",
        "--output=custom-columns=A:.metadata.namespace,B:.metadata.name",
    ] {
        let table = kubectl(&pod, &format!("get configmaps --all-namespaces --no-headers {format}")).await?;
        let rows: Vec<_> = table.lines().map(|row| first_columns(row, 2)).collect();
        assert_eq!(rows, [format!("{west} old")], "{format}");
    }
    assert_eq!(kubectl(&pod, &format!("get configmaps -n {east} -o name")).await?, "");
    assert_eq!(kubectl(&pod, &format!("get configmap old -n {east} -o name")).await?, "configmap/old\n");
    Ok(())
}

async fn a_watch_shows_the_shard(backend: Backend) -> Result<()> {
    let (shards, pod) = west_pod(backend).await?;
    let arguments =
        ["get", "configmaps", "--all-namespaces", "--no-headers", "--watch", "--output-watch-events"];
    let mut kubectl = pod.command("kubectl").args(arguments).stdout(Stdio::piped()).spawn()?;
    let mut rows = BufReader::new(kubectl.stdout.take().context("no stdout")?).lines();
    let mut next = async || {
        let row = within("a row from kubectl", rows.next_line()).await??.context("kubectl ended")?;
        anyhow::Ok(first_columns(&row, 3))
    };

    assert_eq!(next().await?, format!("ADDED {} old", shards.west));
    shards.churn(&shards.east).await?;
    shards.churn(&shards.west).await?;
    for change in ["ADDED", "MODIFIED", "DELETED"] {
        assert_eq!(next().await?, format!("{change} {} new", shards.west));
    }
    Ok(())
}

async fn writes_work_as_usual(backend: Backend) -> Result<()> {
    let (Shards { cluster, east, west, .. }, pod) = west_pod(backend).await?;
    let manifest = pod.home().join("new.json");
    fs::write(&manifest, config_map(&west, "new").to_string())?;

    for (command, output) in [
        (format!("apply -f {}", manifest.display()), "configmap/new created\n"),
        (format!("apply -f {} --server-side", manifest.display()), "configmap/new serverside-applied\n"),
        (format!("label configmap new -n {west} tier=web"), "configmap/new labeled\n"),
        (format!("get configmaps -n {west} -l tier=web -o name"), "configmap/new\n"),
        (format!("delete configmap new -n {west} -o name"), "configmap/new\n"),
        (format!("delete configmaps --all -n {east} -o name"), "No resources found\n"),
        (format!("delete configmaps --all -n {west} -o name"), "configmap/old\n"),
    ] {
        assert_eq!(kubectl(&pod, &command).await?, output, "{command}");
    }
    for (namespace, left) in [(east, &["old"][..]), (west, &[])] {
        let list = cluster.admin().get(format!("/api/v1/namespaces/{namespace}/configmaps")).send().await?;
        assert_eq!(list.names()?, left);
    }
    Ok(())
}
