//! FaultInjection: delays, aborts, and watches that end early.

use std::time::{Duration, Instant};

use anyhow::Context;
use ctrlmesh_tests::manifest::{PROTOBUF, config_map, file, resource, shard};
use ctrlmesh_tests::{Backend, Cluster, Pod, Protocol, Result, Value, json, within};
use tokio::io::AsyncReadExt;

fn faults(faults: Value) -> Value {
    resource("FaultInjection", "drill", json!({"httpFault": faults}))
}

async fn pod_with(http_fault: Value) -> Result<(Pod, String)> {
    let pod =
        Cluster::shared().await?.pod(Backend::Auto).policy(faults(http_fault).to_string()).start().await?;
    let maps = format!("/api/v1/namespaces/{}/configmaps", pod.namespace());
    Ok((pod, maps))
}

#[tokio::test]
async fn an_abort_is_handled_as_the_real_failure_would_be() -> Result<()> {
    let (pod, maps) = pod_with(json!([
        {"name": "taken", "abort": {"httpStatus": 409}, "match": {"resources": [{"verbs": ["create"], "names": ["db-0"]}]}},
        {"abort": {"httpStatus": 503, "percent": 100}, "resourceRules": [{"resources": ["secrets"]}]},
    ]))
    .await?;

    let error = format!("{:#}", pod.kubectl(&["create", "configmap", "db-0"]).await.unwrap_err());
    assert!(error.contains("FaultInjection drill, taken"), "{error}");
    let error = format!("{:#}", pod.kubectl(&["get", "secrets"]).await.unwrap_err());
    assert!(error.contains("Error from server (ServiceUnavailable)"), "{error}");

    pod.client()?.create(config_map(pod.namespace(), "db-1")).await?;
    assert_eq!(pod.direct_client()?.get(maps).send().await?.names()?, ["db-1"]);
    Ok(())
}

#[tokio::test]
async fn delays_add_up() -> Result<()> {
    let delay = json!({"delay": {"fixedDelay": "400ms", "percent": "100"}, "match": {"resources": [{"verbs": ["list"]}]}});
    let (pod, maps) = pod_with(json!([delay, delay])).await?;
    let started = Instant::now();
    pod.client()?.read(maps).await?;
    assert!(started.elapsed() >= Duration::from_millis(800));
    Ok(())
}

#[tokio::test]
async fn percentages_and_time_windows_choose_what_is_struck() -> Result<()> {
    let month =
        i32::from(k8s_openapi::jiff::Timestamp::now().to_zoned(k8s_openapi::jiff::tz::TimeZone::UTC).month());
    let abort = |name: &str, percent: Value, months: Vec<i32>| json!({"abort": {"httpStatus": 500, "percent": percent}, "resourceRules": [{"verbs": ["get"], "names": [name]}], "effectiveTime": {"months": months}});
    let (pod, maps) = pod_with(json!([
        abort("never", json!("0"), vec![]),
        abort("half", json!(50), vec![]),
        abort("now", json!(100), vec![month, month % 12 + 1]),
        abort("later", json!(100), vec![(month + 5) % 12 + 1]),
    ]))
    .await?;

    let client = pod.client()?.connect().await?;
    // A fair coin leaves 15..=85 of 100 less than once in 10^12 runs.
    for (name, expected) in [("never", 0..=0), ("half", 15..=85), ("now", 100..=100), ("later", 0..=0)] {
        let mut struck = 0;
        for _ in 0..100 {
            struck += u32::from(client.get(format!("{maps}/{name}")).send().await?.status == 500);
        }
        assert!(expected.contains(&struck), "{name}: {struck}");
    }
    Ok(())
}

#[tokio::test]
async fn after_commit_applies_a_write_and_reports_failure() -> Result<()> {
    let abort = json!({"httpStatus": 504, "afterCommit": true});
    let (pod, maps) = pod_with(json!([{"abort": abort, "resourceRules": [{"verbs": ["create"]}]}])).await?;
    for (status, reason) in [(504, "Timeout"), (409, "AlreadyExists")] {
        let reply = pod.client()?.post(&maps).json(&config_map(pod.namespace(), "once")).send().await?;
        assert_eq!((reply.status.as_u16(), &reply.json()?["reason"]), (status, &json!(reason)));
        assert_eq!(pod.client()?.get(&maps).send().await?.names()?, ["once"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_fault_on_everything_spares_the_leader_lock() -> Result<()> {
    let mut sharded = shard("a", &["default"]);
    sharded["spec"]["controller"] = json!({"leaderElectionName": "lock"});
    let policy = file(&[sharded, faults(json!([{"abort": {"httpStatus": 500}, "resourceRules": [{}]}]))]);
    let pod = Cluster::shared().await?.pod(Backend::Auto).policy(policy).start().await?;

    let metadata = json!({"namespace": pod.namespace(), "name": "any"});
    pod.client()?
        .create(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}))
        .await?;
    pod.client()?.create(config_map(pod.namespace(), "lock")).await?;
    assert!(pod.client()?.create(config_map(pod.namespace(), "other")).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_watch_is_cut_or_expires() -> Result<()> {
    let (pod, maps) = pod_with(json!([
        {"watch": {"dropAfter": "2s"}, "resourceRules": [{"resources": ["secrets"]}]},
        {"watch": {"expireAfter": "2s"}, "resourceRules": [{"resources": ["configmaps"]}]},
    ]))
    .await?;
    pod.client()?.create(config_map(pod.namespace(), "first")).await?;
    let path = format!("{maps}?watch=1");

    for protocol in Protocol::BOTH {
        let client = pod.client()?.protocol(protocol);
        let mut cut = client.get(path.replace("configmaps", "secrets")).stream().await?;
        let mut json = client.get(&path).stream().await?;
        let mut protobuf = client.get(&path).header("accept", PROTOBUF).stream().await?;

        assert_eq!(cut.event().await?, None);
        assert_eq!(json.event().await?.context("it ended")?["type"], "ADDED");
        let expiry = json.event().await?.context("it ended")?;
        assert_eq!((&expiry["type"], &expiry["object"]["code"]), (&json!("ERROR"), &json!(410)));
        assert_eq!(json.event().await?, None);
        protobuf.frame().await?;
        assert!(protobuf.frame().await?.context("it ended")?.starts_with(b"\x0a\x05ERROR"));
    }

    let request =
        pod.client()?.get(&path).header("sec-websocket-version", "13").header("origin", "https://localhost");
    let (_, mut socket) =
        request.header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==").upgrade("websocket").await?;
    let mut frames = Vec::new();
    within("the end", socket.read_to_end(&mut frames)).await??;
    assert!(String::from_utf8_lossy(&frames).contains(r#""code":410"#));
    Ok(())
}
