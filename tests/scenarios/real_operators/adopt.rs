//! `ctrlmesh adopt` finds a policy for each operator on a real node, and under it the same work leaves the same objects.

use std::path::Path;

use anyhow::{Context, ensure};
use ctrlmesh_tests::{Node, Result, Value, eventually_within, json};

use super::comparison::{compare, tenants};
use super::subjects::{ControllerManager, JavaOperatorSdk, Kopf, OperatorUnderTest};
use super::{LONG_TIMEOUT, documented, items, text};

/// What an operator's pod takes from the machine, in place of an image.
const MACHINE_DIRS: [&str; 8] =
    ["/usr", "/lib", "/lib64", "/etc", "/opt", "/root", "/home", "/run/ctrlmesh-sandbox"];

#[tokio::test]
async fn kube_controller_manager() -> Result<()> {
    // The node's own does the real work, so the one under test has only shadows.
    adopt_and_compare::<ControllerManager>(0).await
}

#[tokio::test]
async fn kopf() -> Result<()> {
    adopt_and_compare::<Kopf>(1).await
}

#[tokio::test]
async fn java_operator_sdk() -> Result<()> {
    adopt_and_compare::<JavaOperatorSdk>(1).await
}

async fn adopt_and_compare<S: OperatorUnderTest>(replicas: usize) -> Result<()> {
    let mut policy = String::new();
    Node::run(async |node| adopt::<S>(node, replicas).await.map(|printed| policy = printed)).await?;
    println!("{policy}");
    let documents: Vec<Value> =
        policy.split("\n---\n").map(serde_saphyr::from_str).collect::<Result<_, _>>()?;
    let [root, breaker] = documents.try_into().ok().context("there should be a root and a breaker")?;
    compare::<S>(root, Some(breaker)).await
}

/// Runs the operator with an application in each tenant, and returns what `adopt` prints.
async fn adopt<S: OperatorUnderTest>(node: &Node, replicas: usize) -> Result<String> {
    let (admin, home) = (node.admin(), documented("operators.md", S::NAME)?["metadata"]["namespace"].take());
    node.install_chart(&["manager.replicas=1"]).await?;
    // The applications' images do not exist, so their pods are kept pending.
    node.kubectl(&["taint", "node", Node::NAME, "operators=only:NoSchedule"]).await?;
    node.cluster().ensure_namespace(text(&home)).await?;
    for object in manifests::<S>(&home, S::install(&admin).await?, replicas) {
        admin.create(object).await?;
    }
    for namespace in tenants() {
        node.cluster().ensure_namespace(&namespace).await?;
        for manifest in S::application(json!({"namespace": namespace, "name": "shop"}), 1) {
            admin.apply(manifest).await?;
        }
    }
    eventually_within(LONG_TIMEOUT, "the operator has done its work", || async {
        let list = admin.read(S::LISTS[0]).await?;
        let is_done = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
        ensure!(items(&list["items"]).all(is_done), "{list}");
        Ok(())
    })
    .await?;
    node.shell(&format!("ctrlmesh adopt deployment/{} -n {}", S::NAME, text(&home))).await
}

/// The operator's ServiceAccounts, RBAC and Deployment.
fn manifests<S: OperatorUnderTest>(home: &Value, rules: Value, replicas: usize) -> Vec<Value> {
    let (name, rbac) = (S::NAME, "rbac.authorization.k8s.io/v1");
    let account = |name: &&str| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": home, "name": name}});
    let dirs = || MACHINE_DIRS.into_iter().enumerate().filter(|(_, dir)| Path::new(dir).exists());
    let container = json!({
        "name": "operator", "image": "busybox:test", "command": S::command_line(),
        "env": [{"name": "POD_ID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "volumeMounts": Value::from_iter(dirs().map(|(index, dir)| json!({"name": format!("dir-{index}"), "mountPath": dir, "readOnly": true}))),
    });
    let spec = json!({
        "serviceAccountName": name, "tolerations": [{"key": "operators", "operator": "Exists"}], "containers": [container],
        "volumes": Value::from_iter(dirs().map(|(index, dir)| json!({"name": format!("dir-{index}"), "hostPath": {"path": dir}}))),
    });
    let labels = json!({"app": "operator"});
    let others = [
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}),
        json!({
            "apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": name}],
        }),
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": home, "name": name},
            "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
        }),
    ];
    [name].iter().chain(S::OTHER_ACCOUNTS).map(account).chain(others).collect()
}
