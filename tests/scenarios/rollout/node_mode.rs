//! The same in node mode, where a real Prometheus answers the rollout's queries and evaluates the alert rules.

use std::fs;

use ctrlmesh_tests::Prometheus;
use ctrlmesh_tests::manifest::resource;

use super::*;

const CANARY: &str = "widgets-0-canary";
const REQUEST_RATE: &str =
    r#"sum(rate(ctrlmesh_requests_total{namespace="$namespace", pod=~"$pods"}[$interval]))"#;
const DELETES: &str =
    r#"sum(ctrlmesh_requests_total{namespace="$namespace", pod=~"$pods", verb="delete"}) or vector(0)"#;

#[tokio::test]
async fn with_a_real_prometheus() -> Result<()> {
    Node::run(async |node| {
        let url = format!("prometheus.url={}", Prometheus::url(node)?);
        node.install_chart(&["mode=node", "manager.replicas=1", &url]).await?;
        node.agent().await?;
        let (prometheus, operator) = (Prometheus::start(node).await?, Operator { node, kind: "statefulset" });
        let root = json!({"targetStatefulSet": "widget-operator", "canary": {"replicas": 1, "inNamespaces": ["trial"]}});
        operator.install(root, json!({"replicas": 5, "updateStrategy": {"type": "OnDelete"}})).await?;
        an_alert_fires_while_a_breaker_is_open(node, &prometheus).await?;

        // A query is added to the default metrics. No shard can pass unless it matches the new pods' series.
        set_metrics(node, json!([{"name": "requestRate", "query": REQUEST_RATE, "min": 0.01}])).await?;
        operator.a_good_version_reaches_every_shard().await?;
        operator.a_bad_version_is_stopped_in(CANARY, "trial").await?;
        a_query_alone_stops_the_bad_version(&operator).await?;
        firing(&prometheus).await.map(drop)
    })
    .await
}

async fn set_metrics(node: &Node, metrics: Value) -> Result<()> {
    let patch = json!({"spec": {"root": {"rollout": {"analysis": {"metrics": metrics}}}}});
    node.admin().merge(ROOT, patch).await.map(drop)
}

async fn a_query_alone_stops_the_bad_version(operator: &Operator<'_>) -> Result<()> {
    let node = operator.node;
    let metrics = json!([{"name": "restarts", "max": 0}, {"name": "deletes", "query": DELETES, "max": 0}]);
    set_metrics(node, metrics).await?;
    let metadata = json!({"namespace": "trial", "name": "last"});
    node.admin()
        .create(json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata}))
        .await?;
    node.shell("ctrlmesh rollout retry -n widget-system").await?;
    let shown = operator.watch().await.err().context("v3 was not rolled back")?.to_string();
    assert!(shown.contains(&format!("deletes is 1 in shard {CANARY}, over its max of 0")), "{shown}");
    operator.until_all_run("v2").await?;
    operator.assert_only_touched("trial").await
}

async fn an_alert_fires_while_a_breaker_is_open(node: &Node, prometheus: &Prometheus<'_>) -> Result<()> {
    let none_fires = || async {
        let alerts = firing(prometheus).await?;
        ensure!(alerts.is_empty(), "{alerts:?}");
        Ok(())
    };
    eventually("every rule is evaluated, and none fires", none_fires).await?;

    let rule = json!({
        "name": "statuses", "bucket": {"burst": 1, "limit": 1, "interval": "24h"},
        "resourceRules": [{"resources": ["widgets/status"], "verbs": ["update"], "namespaces": ["trial"]}],
    });
    let mut breaker = resource("CircuitBreaker", "careful", json!({"rateLimitings": [rule]}));
    breaker["metadata"]["namespace"] = HOME.into();
    node.admin().create(breaker.clone()).await?;
    node.shell(
        "kubectl wait -n widget-system circuitbreaker/careful --for condition=InSync
         kubectl get widgets -n trial -o name | xargs kubectl patch -n trial --type merge -p '{\"spec\": {\"message\": \"Hi\"}}'",
    )
    .await?;
    let expected = "Rule statuses of CircuitBreaker careful has stopped widget-system/widget-operator-0.";
    eventually("the alert fires, for the canary's pod alone", || async {
        let alerts = firing(prometheus).await?;
        ensure!(alerts == [json!(["CtrlmeshBreakerOpen", expected])], "{alerts:?}");
        Ok(())
    })
    .await?;

    node.admin().remove(&breaker).await?;
    eventually("it has stopped firing", none_fires).await
}

/// The name and summary of each alert that fires. Fails unless every rule of the file has been evaluated with no error.
async fn firing(prometheus: &Prometheus<'_>) -> Result<Vec<Value>> {
    let file = fs::read_to_string(format!("{}/{}", sandbox::CHECKOUT, Prometheus::RULES))?;
    let rules = prometheus.rules().await?;
    ensure!(rules.len() == file.matches("- alert: ").count(), "Prometheus has {} rules", rules.len());
    for rule in &rules {
        ensure!(rule["health"] == "ok", "{rule}");
    }
    let alerts = rules.iter().filter_map(|rule| rule["alerts"].as_array()).flatten();
    let firing = alerts.filter(|alert| alert["state"] == "firing");
    Ok(firing.map(|alert| json!([alert["labels"]["alertname"], alert["annotations"]["summary"]])).collect())
}
