//! What sharding keeps an operator from finishing shows in the root's conditions, an Event, `status`, `doctor` and a metric.

use std::time::Duration;

use ctrlmesh_api::hash::shard_hash;
use ctrlmesh_tests::manifest::config_map;
use ctrlmesh_tests::{Client, Pod, Result, Value, eventually, json, sandbox};

use super::CliUser;
use crate::manager::ManagedNamespace;

/// Two shards that divide `resources`. Returns their pods, and a name that the second owns.
async fn two_shards(site: &ManagedNamespace, resources: &[&str]) -> Result<(Pod, Pod, String)> {
    let root = json!({
        "prefix": "db", "targetStatefulSet": "db", "auto": {"shardingSize": 2, "everyShardReplicas": 1},
        "resourceSelector": [{"relateResources": [{"apiGroups": ["*"], "resources": resources}]}],
    });
    site.apply("ShardingConfig", "root", json!({"root": root})).await?;
    let rules = json!([{"apiGroups": ["", "rbac.authorization.k8s.io"], "resources": ["*"], "verbs": ["*"]}]);
    let pods =
        tokio::try_join!(site.replica(0).rbac(rules.clone()).start(), site.replica(1).rbac(rules).start())?;
    let mut names = ('a'..='z').map(|letter| format!("{}{letter}", sandbox::unique("theirs")));
    let theirs = names.find(|it| shard_hash(it) >= 16).unwrap_or_default();
    site.cluster.ensure_namespace(&theirs).await?;
    site.condition("ShardingConfig", "root", "Converging", "AsExpected").await?;
    Ok((pods.0, pods.1, theirs))
}

/// Waits for the root's `Converging` to be false for `reason`, and for its message and every other view to have `texts`.
async fn assert_reported(site: &ManagedNamespace, pod: &Pod, reason: &str, texts: &[&str]) -> Result<()> {
    let has_all = |said: &str| texts.iter().all(|text| said.contains(text));
    let message = eventually("the root says what is stuck", || async {
        let root = site.condition("ShardingConfig", "root", "Converging", reason).await?;
        let message = message_of(&root, "Converging");
        anyhow::ensure!(has_all(&message), "{message}");
        Ok(message)
    });
    let message = message.await?;
    eventually("there is an Event", || async {
        let events = site.admin.read(format!("/api/v1/namespaces/{}/events", site.namespace)).await?;
        let mut events = events["items"].as_array().into_iter().flatten().filter(|it| it["reason"] == reason);
        let is_ours = |it: &Value| it["message"].as_str().is_some_and(|note| message.starts_with(note));
        anyhow::ensure!(events.any(|it| it["involvedObject"]["name"] == "root" && is_ours(it)));
        Ok(())
    })
    .await?;

    let person = CliUser::admin(site).await?;
    let status = person.run("status").await?;
    assert!(has_all(&status), "{status}");
    let doctor = person.json("doctor").await?;
    let mut findings = doctor["findings"].as_array().into_iter().flatten();
    assert!(
        findings.any(|it| it["cause"] == "Stuck" && it["severity"] == "error" && it["message"] == message),
        "{doctor}"
    );
    assert_ne!(pod.metric("ctrlmesh_stuck", &[&format!("reason={reason:?}")]).await?, 0);
    Ok(())
}

fn message_of(root: &Value, condition: &str) -> String {
    let mut conditions = root["status"]["conditions"].as_array().into_iter().flatten();
    conditions
        .find(|it| it["type"] == condition)
        .and_then(|it| it["message"].as_str())
        .unwrap_or_default()
        .to_owned()
}

/// Runs `checks` while an operator does `work` over and over.
async fn while_repeating(
    work: impl AsyncFn() -> Result<()>,
    checks: impl Future<Output = Result<()>>,
) -> Result<()> {
    let repeat = async {
        loop {
            work().await?;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::select! {
        failure = repeat => failure,
        outcome = checks => outcome,
    }
}

#[tokio::test]
async fn a_write_that_is_refused_for_a_minute_is_reported_with_the_lines_to_add() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let (pod, _other, theirs) = two_shards(&site, &["*"]).await?;
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": theirs}});
    site.admin.create(role).await?;
    let client = pod.client()?;
    let work = async || {
        let release = json!({"metadata": {"name": "release"}});
        let install = client.post(format!("/api/v1/namespaces/{theirs}/secrets")).json(&release);
        let sweep = client.delete(format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{theirs}"));
        assert_eq!([install.send().await?.status, sweep.send().await?.status], [403, 403]);
        Ok(())
    };
    let texts = [
        &format!(
            r#"In shard db-1-normal, the fence has refused to create secrets "release" in namespace "{theirs}""#
        ),
        &format!(r#"add {{apiGroups: [""], resources: [secrets], namespaces: ["{theirs}"]}} to spec.shared"#),
        &format!(r#"delete clusterroles.rbac.authorization.k8s.io "{theirs}""#),
        "allow: [Delete]",
        "do not shard it",
    ];
    while_repeating(work, assert_reported(&site, &pod, "WriteRefused", &texts)).await
}

#[tokio::test]
async fn shards_that_overwrite_each_other_are_reported_and_those_that_cooperate_are_not() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let (first, second, _) = two_shards(&site, &["pods"]).await?;
    for name in ["targets", "heartbeats"] {
        site.admin.create(config_map(&site.namespace, name)).await?;
    }
    let write = async |client: Client, shard: &str| {
        let maps = format!("/api/v1/namespaces/{}/configmaps", site.namespace);
        client.merge(format!("{maps}/heartbeats"), json!({"data": {shard: sandbox::unique("beat")}})).await?;
        client.merge(format!("{maps}/targets"), json!({"data": {"hosts": shard}})).await.map(drop)
    };
    let work = async || {
        write(first.client()?, "first").await?;
        write(second.client()?, "second").await
    };
    let texts = ["In shards db-1-normal, db-2-normal", r#"configmaps "targets""#, "do not shard"];
    while_repeating(work, assert_reported(&site, &first, "Overwritten", &texts)).await?;
    let root = site.admin.read(site.path("ShardingConfig", "root")).await?;
    assert!(!message_of(&root, "Converging").contains("heartbeats"), "{root}");
    Ok(())
}

#[tokio::test]
async fn what_a_shard_needs_and_cannot_watch_is_reported() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let (pod, _other, theirs) = two_shards(&site, &["secrets", "clusterroles"]).await?;
    let password =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": theirs, "name": "password"}});
    site.admin.create(password).await?;
    let client = pod.client()?;
    let _watch = client.get("/api/v1/secrets?watch=1").stream().await?;
    client.read(format!("/api/v1/namespaces/{theirs}/secrets/password")).await?;
    let fix =
        format!(r#"Add {{apiGroups: [""], resources: [secrets], namespaces: ["{theirs}"]}} to spec.shared"#);
    assert_reported(&site, &pod, "ReadNotWatched", &[r#"reads secrets "password""#, &fix]).await?;

    client.read("/apis/rbac.authorization.k8s.io/v1/clusterroles").await?;
    let root =
        site.condition("ShardingConfig", "root", "ClusterScopedVisible", "ClusterScopedHidden").await?;
    let message = message_of(&root, "ClusterScopedVisible");
    assert!(message.contains("resources: [clusterroles]} to spec.shared"), "{message}");
    Ok(())
}
