//! Node mode on a real kubelet: the getting-started guide in a `restricted` namespace, and a pod's whole life.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1, widget-operator:v2

use std::fs;

use anyhow::Context;
use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::manifest::shard;
use ctrlmesh_tests::{Node, Result, Value, eventually, until};

use crate::getting_started::follow_the_guide;

const NAMESPACE: &str = "clients";
const LIST: &str = "kubectl get namespaces -o name";
const OWN: &str = "namespace/default\n";
/// The meshed pods that are in node mode, each named for its backend.
const BACKENDS: [&str; 2] = ["ebpf", "iptables"];

#[tokio::test]
async fn the_guide_on_ebpf() -> Result<()> {
    Node::run(async |node| follow_the_guide(node, "node", "ebpf", "StatefulSet").await).await
}

#[tokio::test]
async fn the_guide_on_iptables() -> Result<()> {
    Node::run(async |node| follow_the_guide(node, "node", "iptables", "Deployment").await).await
}

#[tokio::test]
async fn a_pod_waits_for_the_agent_and_is_the_only_one_that_it_touches() -> Result<()> {
    Node::run(async |node| {
        node.install_chart(&["mode=node", "manager.replicas=1", "nodeAgent.nodeSelector.no=where"]).await?;
        shard_the_clients(node, NAMESPACE).await?;
        let mut pods =
            Vec::from(BACKENDS.map(|backend| client(NAMESPACE, backend, backend, &format!("{LIST}; stay"))));
        for (name, label, value) in
            [("sidecar", keys::MODE, "sidecar"), ("plain", keys::ENABLE_PROXY, "false")]
        {
            let mut pod = client(NAMESPACE, name, "auto", "stay");
            pod["metadata"]["labels"][label] = value.into();
            pods.push(pod);
        }
        for pod in pods {
            eventually("the pod is admitted", || async { node.admin().create(pod.clone()).await }).await?;
        }
        node.ready_pod(NAMESPACE, "sidecar").await?;
        they_wait_while_no_agent_runs(node).await?;

        node.install_chart(&["mode=node", "manager.replicas=1"]).await?;
        for name in BACKENDS {
            node.ready_pod(NAMESPACE, name).await?;
            until("its first request was sharded", || async { Ok(log(node, name, "main").await? == OWN) })
                .await?;
            assert!(node.metrics(NAMESPACE, name).await?.contains(&format!("backend=\"{name}")));
        }
        assert_eq!(list(node, "sidecar").await?, OWN);
        let all = node.shell(LIST).await?;
        assert!(all.contains("kube-system") && list(node, "plain").await? == all, "{all}");
        assert!(!node.shell("iptables-nft-save; iptables-legacy-save").await?.contains("CTRLMESH"));
        assert_eq!(states(node)?, BACKENDS.len());

        for name in BACKENDS {
            a_new_sandbox_is_enrolled(node, name).await?;
        }
        node.kubectl(&["delete", "pods", "--all", "-n", NAMESPACE]).await?;
        until("their state is gone", || async { Ok(states(node)? == 0) }).await
    })
    .await
}

/// Makes `namespace`, where each [`client`] sees only what is in `default`.
pub async fn shard_the_clients(node: &Node, namespace: &str) -> Result<()> {
    node.client_namespace(namespace).await?;
    let mut config = shard("one", &["default"]);
    config["metadata"]["namespace"] = namespace.into();
    node.admin().create(config).await.map(drop)
}

pub fn client(namespace: &str, name: &str, backend: &str, script: &str) -> Value {
    let mut pod = Node::client_pod(namespace, name, script);
    pod["metadata"]["labels"]["app"] = "operator".into();
    pod["metadata"]["annotations"][keys::BACKEND] = backend.into();
    pod
}

async fn they_wait_while_no_agent_runs(node: &Node) -> Result<()> {
    for name in BACKENDS {
        let says_why =
            || async { Ok(log(node, name, "ctrlmesh-init").await?.contains("has not enrolled this pod")) };
        until("it says what it waits for", says_why).await?;
        let pod = node.admin().read(format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}")).await?;
        assert_eq!(pod["status"]["phase"], "Pending");
    }
    let advice = node.shell(&format!("ctrlmesh doctor -n {NAMESPACE} 2>&1 || true")).await?;
    assert!(advice.contains("logs ebpf -c ctrlmesh-init"), "{advice}");
    // The sidecar's requests show that the audit log would have them.
    let by = |name| node.cluster().audit(&format!(r#"pod-name":["{name}"]"#));
    assert!(!by("sidecar")?.is_empty() && by(BACKENDS[0])?.is_empty() && by(BACKENDS[1])?.is_empty());
    Ok(())
}

async fn a_new_sandbox_is_enrolled(node: &Node, name: &str) -> Result<()> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}");
    node.stop_sandbox(NAMESPACE, name).await?;
    node.until("it runs again", &path, |pod| {
        let (wait, main) =
            (&pod["status"]["initContainerStatuses"][0], &pod["status"]["containerStatuses"][0]);
        // kubelet may also restart `main` in the sandbox that is stopping, so its count can be 2.
        wait["restartCount"] == 1 && main["restartCount"] != 0 && main["ready"] == true
    })
    .await?;
    assert_eq!(list(node, name).await?, OWN);
    Ok(())
}

async fn list(node: &Node, pod: &str) -> Result<String> {
    node.ready_pod(NAMESPACE, pod).await?;
    node.shell(&format!("kubectl exec -n {NAMESPACE} {pod} -c main -- {LIST}")).await
}

async fn log(node: &Node, pod: &str, container: &str) -> Result<String> {
    node.kubectl(&["logs", "-n", NAMESPACE, pod, "-c", container]).await
}

fn states(node: &Node) -> Result<usize> {
    Ok(fs::read_dir(node.host_path("/var/lib/ctrlmesh/pods")).context("the agent has no state")?.count())
}
