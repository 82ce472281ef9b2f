//! `ctrlmesh dump`, `ctrlmesh log-level`, and the id that log lines share with the apiserver's audit log.

use anyhow::{Context, ensure};
use ctrlmesh_pod::installation::ADMIN_PORT;
use ctrlmesh_tests::manifest::{config_map, file, resource, shard};
use ctrlmesh_tests::{AgentMode, Backend, Cluster, Pod, Result, RunCommand, Value, eventually, json};

use crate::manager::ManagedNamespace;

const SECRET: &str = "hunter2hunter2";

async fn ctrlmesh(pod: &Pod, line: &str) -> Result<String> {
    pod.command("ctrlmesh").args(line.split(' ')).run().await
}

async fn dump(pod: &Pod) -> Result<Value> {
    Ok(serde_json::from_str(&ctrlmesh(pod, "dump -o json").await?)?)
}

#[tokio::test]
async fn dump_shows_what_is_in_force_and_no_secret() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let http =
        json!([{"host": {"exact": "example.com"}, "headers": [{"name": "authorization", "value": SECRET}]}]);
    let faults = json!([{"name": "slow", "delay": {"fixedDelay": "1s", "percent": "100"}, "match": {"httpMatch": http}}]);
    let mut fault = resource("FaultInjection", "chaos", json!({"httpFault": faults}));
    fault["metadata"]["annotations"] = json!({"note": SECRET});
    let for_others = json!({"writes": "Paused", "selector": {"matchLabels": {"app": "other"}}});
    let policy = |namespace| {
        file(&[
            shard("east", &[namespace]),
            fault.clone(),
            resource("CircuitBreaker", "others", for_others.clone()),
        ])
    };
    for mode in [AgentMode::Sidecar, AgentMode::Node] {
        let pod = cluster.pod(Backend::Auto).mode(mode).policy(policy("first")).start().await?;
        pod.set_policy(policy("second")).await?;
        pod.set_bad_policy("{").await?;

        let held = dump(&pod).await?;
        assert_eq!(held["shard"]["name"], "east");
        assert!(held["shard"].to_string().contains("first") && held["drift"].is_string(), "{held}");
        assert_eq!((&held["latestEditRejected"], &held["circuitBreakers"]), (&json!(true), &json!([])));
        assert_eq!(held["faultInjections"][0]["name"], "chaos");
        let yaml = ctrlmesh(&pod, "dump").await?;
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml)?, held);
        assert!(
            yaml.contains("authorization") && !yaml.contains(SECRET) && !yaml.contains(&pod.token()?),
            "{yaml}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn dump_shows_the_resources_and_the_fence_of_a_managed_pod() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    site.shard(1, 1).await?;
    site.apply("CircuitBreaker", "stop", json!({"writes": "Paused"})).await?;
    let held = dump(&site.replica(0).start().await?).await?;
    assert_eq!([&held["shard"]["name"], &held["handoverFence"]], ["db-1-normal", "open"]);
    let breaker = &held["circuitBreakers"][0];
    assert_eq!(
        json!([breaker["name"], breaker["generation"], breaker["spec"]["writes"]]),
        json!(["stop", 1, "Paused"])
    );
    Ok(())
}

/// Makes a write with a secret in it that the pod's pause refuses. Returns whether that was logged at debug level.
async fn refusal_is_logged(pod: &Pod) -> Result<bool> {
    let before = pod.agent().records("refused").len();
    let write = pod.client()?.post(format!("/api/v1/namespaces/default/secrets?token={SECRET}"));
    let reply =
        write.json(&json!({"metadata": {"name": "s"}, "stringData": {"password": SECRET}})).send().await?;
    ensure!(reply.text().contains("stop"), "{reply:?}");
    Ok(pod.agent().records("refused").len() > before)
}

fn paused() -> String {
    file(&[resource("CircuitBreaker", "stop", json!({"writes": "Paused"}))])
}

#[tokio::test]
async fn the_log_level_is_raised_from_inside_the_pod_for_a_while() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(Backend::Auto).mode(AgentMode::Sidecar).policy(paused()).start().await?;
    let outsider = pod.client_of((pod.addresses().v4, ADMIN_PORT));
    assert_eq!(outsider.request("PUT", "/log-level?level=debug&for=1m").send().await?.status, 403);
    let quieter = pod.command("ctrlmesh").args(["log-level", "--set", "error"]).outcome().await?;
    assert!(quieter.stderr.contains("logs no less"), "{quieter:?}");
    assert_eq!(ctrlmesh(&pod, "log-level").await?.trim(), "level info, access log off");
    assert!(!refusal_is_logged(&pod).await?);

    let raised = ctrlmesh(&pod, "log-level --set debug --access-log").await?;
    assert_eq!(raised.trim(), "level debug, access log on, for 900s more");
    assert!(refusal_is_logged(&pod).await?);
    assert_eq!(pod.agent().records("request").len(), 1);
    let log = pod.agent().log();
    assert!(!log.contains(SECRET) && !log.contains(&pod.token()?), "{log}");

    ctrlmesh(&pod, "log-level --set debug --for 100ms").await?;
    eventually("the change ends", || async {
        ensure!(!refusal_is_logged(&pod).await?);
        Ok(())
    })
    .await?;
    assert_eq!(pod.agent().records("request").len(), 1);
    Ok(())
}

#[tokio::test]
async fn in_node_mode_a_pod_raises_only_its_own_log_level() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let node = cluster.node_agent().await?;
    let own = cluster.pod(Backend::Auto).on(&node).policy(paused()).start().await?;
    let other = cluster.pod(Backend::Auto).on(&node).policy(paused()).create().await?;
    other.wait_command().run().await?;

    ctrlmesh(&own, "log-level --set debug").await?;
    assert_eq!((refusal_is_logged(&own).await?, refusal_is_logged(&other).await?), (true, false));
    ctrlmesh(&own, "log-level --reset").await?;
    assert!(!refusal_is_logged(&own).await?);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_that_answers_for_a_write_has_its_id() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(Backend::Auto).policy(file(&[shard("east", &["east"])])).start().await?;
    ctrlmesh(&pod, "log-level --set info --access-log").await?;
    let foreign = json!({"metadata": {"name": "kube-public"}});
    let reply = pod.client()?.post("/api/v1/namespaces").json(&foreign).send().await?;
    let audited = cluster.audit_event(&reply.headers).await?;
    assert!(reply.status == 409 && audited["requestURI"].to_string().contains("dryRun"), "{audited}");
    assert_eq!(pod.agent().logged("request").await?["audit_id"], audited["auditID"]);
    Ok(())
}

#[tokio::test]
async fn a_requests_lines_have_its_id_in_the_audit_log() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let rule = |verb: &str, enforcement: &str| json!({"name": verb, "triggerPolicy": "ForceOpened", "enforcement": enforcement, "resourceRules": [{"verbs": [verb]}]});
    let rules = json!({"rateLimitings": [rule("create", "Audit"), rule("list", "Enforce")]});
    let pod = cluster
        .pod(Backend::Auto)
        .policy(file(&[resource("CircuitBreaker", "careful", rules)]))
        .start()
        .await?;
    let (client, maps) = (pod.client()?, format!("/api/v1/namespaces/{}/configmaps", pod.namespace()));
    let id_of = async |message| anyhow::Ok(pod.agent().logged(message).await?["audit_id"].take());

    // This line is logged before the request is sent.
    let created = client.post(&maps).json(&config_map(pod.namespace(), "one")).send().await?.success()?;
    let audited = cluster.audit_event(&created.headers).await?;
    assert_eq!(id_of("audit: a rule would refuse a request").await?, audited["auditID"]);

    ctrlmesh(&pod, "log-level --set debug --access-log").await?;
    let read = client.get(format!("{maps}/one")).send().await?;
    assert_eq!(id_of("request").await?, cluster.audit_event(&read.headers).await?["auditID"]);
    let read = client.get(format!("{maps}/one")).header("audit-id", "the-callers-own").send().await?;
    assert_eq!(cluster.audit_event(&read.headers).await?["auditID"], "the-callers-own");
    assert_eq!(id_of("request").await?, "the-callers-own");

    let refused = client.get(&maps).send().await?;
    let id = refused.headers.get("audit-id").context("the refusal has no id")?.to_str()?;
    for message in ["a rule refused a request", "refused", "request"] {
        assert_eq!(id_of(message).await?, id, "{message}");
    }
    Ok(())
}
