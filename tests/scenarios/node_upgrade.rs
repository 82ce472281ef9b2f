//! The DaemonSet is upgraded under load, and then killed.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use ctrlmesh_tests::manifest::resource;
use ctrlmesh_tests::{Node, Result, eventually, json};

use crate::manager_upgrade::{OPERATOR, each_shard_reconciles};
use crate::node_mode::{client, shard_the_clients};

const NAMESPACE: &str = "clients";
const BACKENDS: [&str; 2] = ["ebpf", "iptables"];
/// kubectl retries a refused connection, so a bare one is made every few milliseconds beside it.
const LOAD: &str = "
    while :; do
      busybox nc $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT -e busybox true && echo connected || echo refused
      busybox usleep 10000
    done &
    while :; do kubectl get namespaces -o name || echo failed; done";

#[tokio::test]
async fn no_connection_is_refused_and_an_open_breaker_stays_open() -> Result<()> {
    Node::run(async |node| {
        node.install_chart(&["mode=node", "manager.replicas=1"]).await?;
        node.shell(OPERATOR).await?;
        start_the_load(node).await?;
        node.ready_pods("widget-system", "app=widget-operator", 2).await?;
        each_shard_reconciles(node, "before").await?;
        for pod in BACKENDS {
            assert!(!is_open(node, pod).await?);
            assert!(is_open(node, pod).await?);
        }
        let (old, lists) = (node.agent().await?, fresh_starts(node)?);

        // Without the manager, only the node's own files can keep a breaker open.
        node.tag("ctrlmesh:dev", "ctrlmesh:next").await?;
        node.install_chart(&["mode=node", "manager.replicas=0", "image.tag=next"]).await?;
        let new = eventually("the agent is replaced", || async {
            node.agent().await.ok().filter(|agent| *agent != old).context("the old one is still there")
        });
        let new = new.await?;
        each_shard_reconciles(node, "after").await?;
        assert!(lists > 0 && fresh_starts(node)? == lists, "an informer listed again");
        for pod in BACKENDS {
            let log = node.kubectl(&["logs", "-n", NAMESPACE, pod, "-c", "main"]).await?;
            assert_eq!(log.lines().collect::<BTreeSet<_>>(), ["connected", "namespace/default"].into());
            println!("{pod}: {} connections, and none was refused", log.matches("connected").count());
            assert!(is_open(node, pod).await?);
        }

        node.kill_container(Node::SYSTEM, &new, "agent").await?;
        let path = format!("/api/v1/namespaces/{}/pods/{new}", Node::SYSTEM);
        node.until("it restarts", &path, |pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1)
            .await?;
        node.agent().await?;
        for pod in BACKENDS {
            assert!(eventually("it is served", || is_open(node, pod)).await?);
        }
        Ok(())
    })
    .await
}

async fn start_the_load(node: &Node) -> Result<()> {
    shard_the_clients(node, NAMESPACE).await?;
    for backend in BACKENDS {
        // A rule for each, since an open breaker spreads to the whole shard.
        let rule = json!({
            "name": "reads", "bucket": {"burst": 1, "limit": 1, "interval": "24h"},
            "resourceRules": [{"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["get"]}],
        });
        let spec = json!({"selector": {"matchLabels": {"name": backend}}, "rateLimitings": [rule]});
        let mut breaker = resource("CircuitBreaker", backend, spec);
        breaker["metadata"]["namespace"] = NAMESPACE.into();
        node.admin().create(breaker).await?;
        let mut pod = client(NAMESPACE, backend, backend, LOAD);
        pod["metadata"]["labels"]["name"] = backend.into();
        node.admin().create(pod).await?;
    }
    node.ready_pods(NAMESPACE, "app=operator", BACKENDS.len()).await.map(drop)
}

async fn is_open(node: &Node, pod: &str) -> Result<bool> {
    let get = "kubectl get serviceaccount default -o name 2>&1 || true";
    let said = node.shell(&format!("kubectl exec -n {NAMESPACE} {pod} -c main -- {get}")).await?;
    let is_open = said.contains(&format!("CircuitBreaker {pod}"));
    ensure!(is_open || said == "serviceaccount/default\n", "{said}");
    Ok(is_open)
}

/// How often the operator's informers have read all Widgets, by a list or by a watch that starts with one.
fn fresh_starts(node: &Node) -> Result<usize> {
    let events = node.cluster().audit("serviceaccount:widget-system:")?;
    let starts = events.iter().filter(|event| {
        let is_streamed =
            event["requestURI"].as_str().is_some_and(|uri| uri.contains("sendInitialEvents=true"));
        event["objectRef"]["resource"] == "widgets" && (event["verb"] == "list" || is_streamed)
    });
    Ok(starts.map(|event| event["auditID"].to_string()).collect::<BTreeSet<_>>().len())
}
