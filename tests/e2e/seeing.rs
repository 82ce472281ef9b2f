//! Metrics, the access log and `ctrlmesh top` tell what an operator does.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use ctrlmesh_tests::manifest::{config_map, file, resource, shard};
use ctrlmesh_tests::{Backend, Cluster, Pod, Result, RunCommand, eventually, json};

/// A sharded pod that has listed, written outside its shard, run into a breaker and looped on one object.
async fn busy_pod() -> Result<Pod> {
    let cluster = Cluster::shared().await?;
    let (own, foreign) = (cluster.namespace("own").await?, cluster.namespace("foreign").await?);
    let bucket = |burst: u32| json!({"burst": burst, "limit": 1, "interval": "1h"});
    let rules = json!({"rateLimitings": [
        {"name": "deletes", "bucket": bucket(1), "triggerPolicy": "Normal", "resourceRules": [{"verbs": ["delete"]}]},
        {"name": "loops", "bucket": bucket(3), "triggerPolicy": "LimiterOnly", "perObject": true, "enforcement": "Audit",
         "resourceRules": [{"verbs": ["patch"]}]},
    ]});
    let mut unfenced = shard("east", &[&own]);
    unfenced["spec"]["fenceWrites"] = json!(false);
    let policy = file(&[unfenced, resource("CircuitBreaker", "careful", rules)]);
    let pod = cluster.pod(Backend::Ebpf).policy(policy).agent_flag("--access-log").start().await?;

    let client = pod.client()?.connect().await?;
    for namespace in [&own, &foreign] {
        client.create(config_map(namespace, &own)).await?;
    }
    client.read(format!("/api/v1/configmaps?fieldSelector=metadata.namespace%3D{own}")).await?;
    client.read(format!("/api/v1/configmaps?fieldSelector=metadata.namespace%3D{foreign}")).await?;
    for round in 0..5 {
        let (name, containers) = (format!("web-{round}"), json!([{"name": "main", "image": "none"}]));
        let metadata = json!({"namespace": own, "name": name});
        let web = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}});
        cluster.admin().create(web).await?;
        client.merge(format!("/api/v1/namespaces/{own}/configmaps/{own}"), json!({})).await?;
        client.delete(format!("/api/v1/namespaces/{own}/pods/{name}")).send().await?;
    }
    Ok(pod)
}

async fn shows(pod: &Pod, lines: &[&str]) -> Result<()> {
    eventually("the metrics show it", || async {
        let metrics = pod.admin("/metrics").await?.success()?.text();
        let missing: Vec<_> = lines.iter().filter(|line| !metrics.lines().any(|it| it == **line)).collect();
        ensure!(missing.is_empty(), "{missing:#?} not in:\n{metrics}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn metrics_count_what_happened() -> Result<()> {
    let pod = busy_pod().await?;
    let watch = pod.client()?.get("/api/v1/services?watch=1").stream().await?;
    pod.set_bad_policy("{").await?;
    let expected = [
        r#"ctrlmesh_requests_total{verb="create",group="",resource="configmaps",code="201",outcome="forwarded"} 2"#,
        r#"ctrlmesh_requests_total{verb="delete",group="",resource="pods",code="200",outcome="forwarded"} 1"#,
        r#"ctrlmesh_requests_total{verb="delete",group="",resource="pods",code="429",outcome="breaker"} 4"#,
        r#"ctrlmesh_request_duration_seconds_count{verb="patch"} 5"#,
        r#"ctrlmesh_open_watches{group="",resource="services"} 1"#,
        r#"ctrlmesh_filtered_objects_total{group="",resource="configmaps",verdict="kept"} 1"#,
        r#"ctrlmesh_filtered_objects_total{group="",resource="configmaps",verdict="dropped"} 1"#,
        r#"ctrlmesh_writes_outside_shard_total{group="",resource="configmaps"} 1"#,
        r#"ctrlmesh_rule_tokens{breaker="careful",rule="deletes",enforcement="Enforce"} 0"#,
        r#"ctrlmesh_rule_open{breaker="careful",rule="deletes",enforcement="Enforce"} 1"#,
        r#"ctrlmesh_rule_refused_total{breaker="careful",rule="loops",enforcement="Audit"} 2"#,
        "ctrlmesh_policy_rejected 1",
        "ctrlmesh_policy_errors_total 1",
        "ctrlmesh_ready 1",
    ];
    shows(&pod, &expected).await?;

    drop(watch);
    pod.set_policy("# none").await?;
    shows(&pod, &[r#"ctrlmesh_open_watches{group="",resource="services"} 0"#, "ctrlmesh_policy_rejected 0"])
        .await
}

#[tokio::test]
async fn no_label_grows_with_objects_namespaces_or_junk() -> Result<()> {
    let pod =
        Cluster::shared().await?.pod(Backend::Auto).policy(shard("a", &["x"]).to_string()).start().await?;
    let client = pod.client()?.connect().await?;
    let mut series = Vec::new();
    for round in 0..20 {
        for (method, path) in [
            ("GET", format!("/junk-{round}")),
            ("GET", format!("/apis/junk-{round}/v1/junk-{round}?watch=1")),
            ("GET", format!("/api/v1/namespaces/junk-{round}/pods/junk-{round}/junk-{round}")),
            ("POST", format!("/api/v1/namespaces/junk-{round}/junk-{round}")),
            (&*format!("JUNK{round}"), "/api/v1/pods".to_owned()),
        ] {
            client.request(method, path).send().await?;
        }
        let metrics = pod.admin("/metrics").await?.text();
        assert!(!metrics.to_lowercase().contains("junk"), "{metrics}");
        series.push(metrics.lines().count());
    }
    assert_eq!(series.first(), series.last());
    Ok(())
}

#[tokio::test]
async fn alerts_the_dashboard_and_the_manual_use_real_metrics() -> Result<()> {
    let pod = busy_pod().await?;
    // A stuck shard has a series of its own.
    let _watch = pod.client()?.get("/api/v1/services?watch=1").stream().await?;
    pod.client()?.read("/api/v1/namespaces/default/services/kubernetes").await?;
    let metrics = pod.admin("/metrics").await?.text();
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let names = |text: &str| -> BTreeSet<String> {
        // The manager has a test of its own.
        let is_agents = |word: &&str| word.starts_with("ctrlmesh_") && !word.starts_with("ctrlmesh_manager_");
        text.split(|c| !is_word(c)).filter(is_agents).map(str::to_owned).collect()
    };
    let samples: Vec<_> = metrics.lines().filter(|line| !line.starts_with('#')).collect();
    let real = names(&samples.join("\n"));
    let read =
        |file: &str| std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file));

    for file in ["deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json"] {
        let text = read(file)?;
        let used = names(&text);
        assert!(!used.is_empty() && used.is_subset(&real), "{file}: {:?}", used.difference(&real));
        for selector in
            text.split("ctrlmesh_").skip(1).filter_map(|rest| rest.split_once('}')?.0.split_once('{'))
        {
            let (name, matchers) = selector;
            let Some(sample) = samples.iter().find(|it| it.starts_with(&format!("ctrlmesh_{name}{{"))) else {
                continue;
            };
            let labels = matchers.split(", ").filter_map(|matcher| matcher.split(|c| !is_word(c)).next());
            for label in labels.filter(|label| !["namespace", "pod"].contains(label)) {
                assert!(
                    sample.contains(&format!("{label}=")),
                    "{file}: ctrlmesh_{name} has no label {label}"
                );
            }
        }
    }
    let documented = names(&read("docs/monitoring.md")?);
    let families = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let families =
        families.map(|(name, kind)| format!("{name}{}", if kind == "counter" { "_total" } else { "" }));
    assert_eq!(documented, families.collect());
    Ok(())
}

#[tokio::test]
async fn the_access_log_has_a_record_for_each_request() -> Result<()> {
    let pod = busy_pod().await?;
    let records = pod.agent().records("request");
    assert_eq!(records.len(), 14);
    let last = records.last().context("no record")?;
    let fields = ["verb", "resource", "name", "code", "outcome"].map(|field| last[field].clone());
    assert_eq!(json!(fields), json!(["delete", "pods", "web-4", 429, "breaker"]));
    Ok(())
}

#[tokio::test]
async fn top_names_the_hottest_object_on_loopback_only() -> Result<()> {
    let pod = busy_pod().await?;
    let screen = pod.command("ctrlmesh").arg("top").run().await?;
    let row = |start: &str| {
        let row = screen
            .lines()
            .find(|line| line.starts_with(start))
            .with_context(|| format!("no {start} in\n{screen}"));
        row.map(|row| row.split_whitespace().collect::<Vec<_>>())
    };
    assert_eq!(row("delete ")?[3..], ["5", "4", "0"]);
    assert_eq!(row("careful/deletes")?[1..3], ["open", "0/1"]);
    assert_eq!(row("configmaps own-")?[3..5], ["5", "2"]);
    assert!(screen.contains("shard east") && !screen.contains('\x1b'), "{screen}");

    let from_outside = format!("--agent={}:5441", pod.addresses().v4);
    let refused = pod.command("ctrlmesh").args(["top", &from_outside]).outcome().await?;
    let reason = if pod.has_sidecar() { "loopback only" } else { "refused" };
    assert!(!refused.status.success() && refused.stderr.contains(reason), "{}", refused.stderr);
    Ok(())
}
