//! The commands of `docs/getting-started.md`, and what they lead to.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1, widget-operator:v2

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ctrlmesh_tests::{Node, Result, Value, eventually, json, until};

const GUIDE: &str = include_str!("../../docs/getting-started.md");
const NAMESPACE: &str = "widget-system";
const WIDGETS: &str = "/apis/example.com/v1/widgets";
const SHARDS: [&str; 3] = ["widgets-0-canary", "widgets-1-normal", "widgets-2-normal"];

#[tokio::test]
async fn a_stateful_set_on_ebpf() -> Result<()> {
    Node::run(async |node| follow_the_guide(node, "sidecar", "ebpf", "StatefulSet").await).await
}

#[tokio::test]
async fn a_deployment_on_iptables() -> Result<()> {
    Node::run(async |node| follow_the_guide(node, "sidecar", "iptables", "Deployment").await).await
}

/// The guide's `sh` blocks, each under its heading.
struct Guide<'a> {
    node: &'a Node,
    steps: VecDeque<(String, String)>,
}

impl<'a> Guide<'a> {
    fn new(node: &'a Node, mode: &str, backend: &str, workload: &str) -> Self {
        let text = GUIDE.replace("backend=auto", &format!("backend={backend} --set mode={mode}"));
        let text = text.replace("StatefulSet", workload).replace("statefulset", &workload.to_lowercase());
        let steps = text.split("\n## ").flat_map(|section| {
            let heading = section.lines().next().unwrap_or_default();
            let blocks = section.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
            blocks.map(move |block| (heading.to_owned(), block.to_owned()))
        });
        Self { node, steps: steps.collect() }
    }

    /// Runs the next block, which must be under `heading`, and returns what it printed.
    async fn step(&mut self, heading: &str) -> Result<String> {
        let (next, script) = self.steps.pop_front().context("the guide has ended")?;
        ensure!(next == heading, "the guide's next step is {next:?}, not {heading:?}");
        let started = Instant::now();
        let output = self.node.shell(&script).await?;
        println!("## {heading} ({:.1?})\n{output}", started.elapsed());
        Ok(output)
    }
}

pub async fn follow_the_guide(node: &Node, mode: &str, backend: &str, workload: &str) -> Result<()> {
    let mut guide = Guide::new(node, mode, backend, workload);
    let workload = format!("{}/widget-operator", workload.to_lowercase());
    guide.step("Install ctrlmesh").await?;
    guide.step("Install the operator").await?;
    if mode == "node" {
        node.kubectl(&["label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted"])
            .await?;
    }
    let plan = guide.step("Plan its next version").await?;
    assert!(
        plan.contains("Plan: 0 to create, 50 to change, 0 to delete.") && plan.ends_with("exit status 3\n")
    );
    assert!(guide.step("Adopt it").await?.contains(r#"leaderElectionName: "widget-operator-lock""#));
    add_a_second_container(node, &workload).await?;
    guide.step("Shard it").await?;
    assert!(guide.step("Check the result").await?.contains(backend));
    each_widget_is_reconciled_by_its_shards_leader(node).await?;
    let second = node.kubectl(&["logs", "-n", NAMESPACE, &workload, "-c", "second"]).await?;
    let apiserver = node.admin().read("/api/v1/namespaces/default/services/kubernetes").await?;
    assert_eq!(json!(second.trim().strip_prefix("0 arguments, ")), apiserver["spec"]["clusterIP"]);
    node.shell("ctrlmesh doctor -n widget-system").await?;
    an_agent_is_reached_by_a_port_forward(node, SHARDS[1]).await?;

    guide.step("Try v2 on the canary").await?;
    eventually("only the canary's namespaces show v2", || async {
        let shown =
            widgets(node).await?.into_iter().filter(|(_, widget)| widget["status"]["echo"] == "HELLO");
        let shown: Vec<_> = shown.map(|(namespace, _)| namespace).collect();
        ensure!(shown == ["team-1", "team-2", "team-3"], "{shown:?} do");
        Ok(())
    })
    .await?;
    replace_the_leader(node, SHARDS[1]).await?;
    each_widget_is_reconciled_by_its_shards_leader(node).await?;

    let enforcer = leader(node, SHARDS[1]).await?;
    guide.step("Stop it").await?;
    enforced_within_two_seconds(node, &enforcer).await?;
    assert!(guide.step("Trip the breaker").await?.contains("careful/statuses"));
    an_open_breaker_stops_the_successor(node, SHARDS[2]).await?;

    node.kubectl(&["rollout", "restart", "-n", NAMESPACE, &workload]).await?;
    node.kubectl(&["rollout", "status", "-n", NAMESPACE, &workload, "--timeout=5m"]).await?;
    guide.step("Clean up").await?;
    ensure!(guide.steps.is_empty(), "the guide has more steps: {:?}", guide.steps);
    Ok(())
}

/// Its program takes no flags, and says what it was started with.
async fn add_a_second_container(node: &Node, workload: &str) -> Result<()> {
    let script = r#"echo "$# arguments, $KUBERNETES_SERVICE_HOST"; trap exit TERM; sleep 86400 & wait"#;
    let second = json!({
        "name": "second", "image": "busybox:test", "command": ["sh", "-c", script, "sh"],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let patch = json!([{"op": "add", "path": "/spec/template/spec/containers/-", "value": second}]);
    node.kubectl(&["patch", "-n", NAMESPACE, workload, "--type=json", "-p", &patch.to_string()])
        .await
        .map(drop)
}

/// By namespace.
async fn widgets(node: &Node) -> Result<BTreeMap<String, Value>> {
    let list = node.admin().read(WIDGETS).await?;
    let items = list["items"].as_array().context("no items")?.iter();
    Ok(items
        .map(|it| (it["metadata"]["namespace"].as_str().unwrap_or_default().to_owned(), it.clone()))
        .collect())
}

/// Worked out from the documented hash, and not by ctrlmesh.
fn shard_of(namespace: &str) -> &'static str {
    match (namespace, namespace.bytes().map(u32::from).sum::<u32>() % 32) {
        ("team-1" | "team-2" | "team-3", _) => SHARDS[0],
        (_, ..16) => SHARDS[1],
        _ => SHARDS[2],
    }
}

/// The pod's name and `_`, and then what tells one run of the operator from the next.
async fn holder(node: &Node, shard: &str) -> Result<String> {
    let path =
        format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/widget-operator-lock---{shard}");
    let lock = node.admin().read(path).await?;
    let holder = lock["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty());
    Ok(holder.with_context(|| format!("{shard} has no leader"))?.to_owned())
}

async fn leader(node: &Node, shard: &str) -> Result<String> {
    Ok(holder(node, shard).await?.split('_').take(1).collect())
}

/// And no other pod has ever written to it, as the audit log shows.
async fn each_widget_is_reconciled_by_its_shards_leader(node: &Node) -> Result<()> {
    eventually("each Widget names its shard's leader", || async {
        let widgets = widgets(node).await?;
        ensure!(widgets.len() == 50);
        for (namespace, widget) in widgets {
            let (expected, actual) =
                (leader(node, shard_of(&namespace)).await?, &widget["status"]["reconciledBy"]);
            ensure!(*actual == expected, "{namespace} was reconciled by {actual}, not {expected}");
        }
        Ok(())
    })
    .await?;

    let mut shard_by_pod = BTreeMap::new();
    let events = node.cluster().audit(r#""subresource":"status""#)?;
    let is_real = |event: &&Value| !event["requestURI"].to_string().contains("dryRun=All");
    for write in events.iter().filter(|event| event["objectRef"]["resource"] == "widgets").filter(is_real) {
        let pod = write["user"]["extra"]["authentication.kubernetes.io/pod-name"][0].to_string();
        let shard = shard_of(write["objectRef"]["namespace"].as_str().context("no namespace")?);
        assert_eq!(*shard_by_pod.entry(pod).or_insert(shard), shard, "{write}");
    }
    assert!(shard_by_pod.len() >= SHARDS.len(), "{shard_by_pod:?}");
    Ok(())
}

async fn an_agent_is_reached_by_a_port_forward(node: &Node, shard: &str) -> Result<()> {
    let pod = format!("{} -n {NAMESPACE}", leader(node, shard).await?);
    let held: Value = serde_json::from_str(&node.shell(&format!("ctrlmesh dump {pod} -o json")).await?)?;
    assert_eq!(held["shard"]["name"], shard);
    node.shell(&format!("ctrlmesh log-level {pod} --set debug")).await?;
    assert!(node.shell(&format!("ctrlmesh log-level {pod}")).await?.starts_with("level debug"));
    assert!(node.shell(&format!("ctrlmesh log-level {pod} --reset")).await?.starts_with("level info"));
    Ok(())
}

/// Kills the leader, which has no chance to release its lock, and returns the next.
async fn replace_the_leader(node: &Node, shard: &str) -> Result<String> {
    let (old, held_by) = (leader(node, shard).await?, holder(node, shard).await?);
    node.kill_container(NAMESPACE, &old, "operator").await?;
    node.kubectl(&["delete", "pod", "-n", NAMESPACE, &old]).await?;
    until("the lock changes hands", || async { Ok(holder(node, shard).await? != held_by) }).await?;
    node.ready_pods(NAMESPACE, "app=widget-operator", 5).await?;

    let new = leader(node, shard).await?;
    ensure!(
        node.metrics(NAMESPACE, &new).await?.contains(&format!("shard=\"{shard}\"")),
        "{new} is of another shard"
    );
    Ok(new)
}

async fn enforced_within_two_seconds(node: &Node, pod: &str) -> Result<()> {
    let applied = Instant::now();
    let has_rule = || async { Ok(node.metrics(NAMESPACE, pod).await?.contains("rule=\"statuses\"")) };
    until("the agent has the rule", has_rule).await?;
    println!("enforced within {:.0?}", applied.elapsed());
    ensure!(applied.elapsed() < Duration::from_secs(2), "it took {:?}", applied.elapsed());
    Ok(())
}

async fn an_open_breaker_stops_the_successor(node: &Node, shard: &str) -> Result<()> {
    let breaker =
        format!("/apis/ctrlmesh.kusionstack.io/v1alpha1/namespaces/{NAMESPACE}/circuitbreakers/careful");
    node.until("both large shards are open", &breaker, |it| {
        it["status"]["open"].as_array().is_some_and(|open| open.len() == 2)
    })
    .await?;
    let of_shard = || async {
        let mut widgets = widgets(node).await?;
        widgets.retain(|namespace, _| shard_of(namespace) == shard);
        anyhow::Ok(widgets)
    };
    let before = of_shard().await?;
    assert_eq!(before.values().filter(|it| it["status"]["observedGeneration"] == 2).count(), 5);

    let successor = replace_the_leader(node, shard).await?;
    let is_refused =
        || async { Ok(node.metrics(NAMESPACE, &successor).await?.contains("outcome=\"breaker\"")) };
    until("the successor is refused", is_refused).await?;
    assert_eq!(of_shard().await?, before);
    assert!(node.kubectl(&["get", "events", "-n", NAMESPACE]).await?.contains("BreakerOpened"));
    Ok(())
}
