//! `ctrlmesh rollout`, on a workload whose pods never come.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use ctrlmesh_tests::{MockServer, NODE, until};
use http_body_util::Full;
use tokio::net::TcpListener;

use super::*;

/// Stands for a reply that never comes, among the status codes of a script.
const CUT_OFF: u16 = 0;

#[tokio::test]
async fn a_rollout_is_shown_aborted_retried_and_forced() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let person = CliUser::admin(&site).await?;
    site.workload("StatefulSet", "db", 2, json!({})).await?;
    site.shard(2, 1).await?;
    person.fails("rollout status", "has spec.root.rollout").await?;
    site.admin.merge(site.path("ShardingConfig", "root"), json!({"spec": {"root": {"rollout": {}}}})).await?;
    let shown = async |expected: &str| {
        eventually(&format!("the status is {expected}"), || async {
            let text = person.run("rollout status").await?;
            ensure!(text.starts_with(expected), "{text}");
            Ok(text)
        })
        .await
    };
    assert!(shown("Stable").await?.contains("(stable) 0/1 shard db-2-normal has 0 of its 1 pods"));
    person.fails("rollout abort", "no rollout is under way").await?;
    person.fails("rollout status other", "it has root").await?;

    // The abort may well reach the manager before the new template does.
    let template = json!({"metadata": {"labels": {"ctrlmesh.kusionstack.io/enable-proxy": "true"}}});
    let change = json!({"spec": {"template": template, "updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}});
    site.admin.merge(format!("/apis/apps/v1/namespaces/{}/statefulsets/db", site.namespace), change).await?;
    person.run("rollout abort --timeout 90s").await?;
    person.fails("rollout status --watch", "failed: it was aborted").await?;
    person.fails("rollout promote", "`ctrlmesh rollout retry` starts it again").await?;

    let retried = person.run("rollout retry --timeout 90s").await?;
    assert!(retried.starts_with("Updating: shard db-1-normal has 0 of its 1 pods"), "{retried}");
    person.fails("rollout promote", "is not waiting for that approval").await?;
    person.fails("rollout status --watch --timeout 1ms", "the rollout goes on").await?;
    let forced: Value =
        serde_json::from_str(&person.run("rollout promote --full --timeout 90s -o json").await?)?;
    assert_eq!(forced["rollout"]["promotedFully"], true);
    assert_eq!(forced["shards"][0]["revision"], forced["templateRevision"]);
    assert_eq!(forced["shards"][1]["revision"], forced["rollout"]["stableRevision"]);
    Ok(())
}

#[tokio::test]
async fn a_watch_outlasts_failed_requests() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let (person, watcher) = (CliUser::admin(&site).await?, CliUser::admin(&site).await?);
    site.workload("StatefulSet", "db", 2, json!({})).await?;
    site.shard(2, 1).await?;
    site.admin.merge(site.path("ShardingConfig", "root"), json!({"spec": {"root": {"rollout": {}}}})).await?;
    person.until("rollout status", "Stable").await?;
    let script = Arc::<Mutex<VecDeque<u16>>>::default();
    let _front = put_behind_a_front_end(&watcher, &site, script.clone()).await?;
    let play = |codes: &[u16]| *script.lock().unwrap() = codes.iter().copied().collect();

    play(&[403]);
    watcher.fails("rollout status --watch", "scripted 403").await?;
    play(&[503; 100]);
    watcher.fails("rollout status --watch --timeout 1s", "error: cannot list pods: scripted 503").await?;

    play(&[503, 200, CUT_OFF, 429, 403, 200]);
    let abort = async {
        until("the script has run out", || async { Ok(script.lock().unwrap().is_empty()) }).await?;
        let template = json!({"metadata": {"labels": {"ctrlmesh.kusionstack.io/enable-proxy": "true"}}});
        let path = format!("/apis/apps/v1/namespaces/{}/statefulsets/db", site.namespace);
        site.admin.merge(path, json!({"spec": {"template": template}})).await?;
        person.run("rollout abort --timeout 90s").await
    };
    let mut watch = watcher.command("rollout status --watch");
    let (watched, _) = tokio::try_join!(watch.outcome(), abort)?;
    assert!(watched.status.code() == Some(1) && watched.stdout.contains("it was aborted"), "{watched:?}");
    assert_eq!(watched.stderr.matches("trying again").count(), 2, "{watched:?}");
    Ok(())
}

/// Has `user` reach the apiserver through a server that answers each list of pods with the next code of `script`.
async fn put_behind_a_front_end(
    user: &CliUser,
    site: &ManagedNamespace,
    script: Arc<Mutex<VecDeque<u16>>>,
) -> Result<MockServer> {
    let admin = site.admin.clone();
    let front = MockServer::on(TcpListener::bind((NODE.v4, 0)).await?, None, move |request| {
        let code = request.uri().path().ends_with("/pods").then(|| script.lock().ok()?.pop_front()).flatten();
        let forward = admin.get(request.uri().to_string());
        async move {
            let (code, body) = match code {
                None | Some(200) => forward.send().await.map(|it| (it.status.as_u16(), it.body))?,
                Some(CUT_OFF) => anyhow::bail!("the script cuts this reply off"),
                Some(code) => {
                    let status =
                        json!({"status": "Failure", "code": code, "message": format!("scripted {code}")});
                    (code, status.to_string().into())
                }
            };
            Ok(http::Response::builder().status(code).body(Full::new(body))?)
        }
    })?;
    let mut config: Value = serde_json::from_slice(&fs::read(&user.kubeconfig)?)?;
    config["clusters"][0]["cluster"] = json!({"server": format!("http://{}", front.address())});
    fs::write(&user.kubeconfig, config.to_string())?;
    Ok(front)
}
