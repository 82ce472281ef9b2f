//! The manager is upgraded, renews its certificate, goes away and is uninstalled, under a running operator.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use ctrlmesh_tests::{Node, Result, Value, eventually, json};

pub const OPERATOR: &str = r#"
kubectl apply -f examples/operator/deploy/crd.yaml -f examples/operator/deploy/rbac.yaml
kubectl wait --for condition=Established crd/widgets.example.com
kubectl apply -f - <<EOF
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: ShardingConfig
metadata: {name: widgets, namespace: widget-system}
spec:
  controller: {leaderElectionName: widget-operator-lock}
  root:
    prefix: widgets
    targetStatefulSet: widget-operator
    auto: {shardingSize: 2, everyShardReplicas: 1}
    resourceSelector: [{relateResources: [{apiGroups: ["*"], resources: ["*"]}]}]
EOF
kubectl patch --local -f examples/operator/deploy/statefulset.yaml -o yaml \
  -p '{"spec": {"template": {"metadata": {"labels": {"ctrlmesh.kusionstack.io/enable-proxy": "true"}}}}}' | kubectl apply -f -
"#;
const MANAGERS: &str = "app.kubernetes.io/name=ctrlmesh";
const RENEWAL: &str = "certificate.renewal=15s";

#[tokio::test]
async fn pods_are_injected_throughout_and_operators_carry_on() -> Result<()> {
    Node::run(async |node| {
        node.install_chart(&[RENEWAL]).await?;
        node.ready_pods(Node::SYSTEM, MANAGERS, 2).await?;
        node.shell(OPERATOR).await?;
        node.ready_pods("widget-system", "app=widget-operator", 2).await?;

        let is_done = Cell::new(false);
        let upgrade = async { upgrade_and_renew(node).await.map(|()| is_done.set(true)) };
        let ((), images) = tokio::try_join!(upgrade, create_pods(node, &is_done))?;
        assert_eq!(images, BTreeSet::from(["ctrlmesh:dev".to_owned(), "ctrlmesh:next".to_owned()]));

        node.kubectl(&["scale", "-n", Node::SYSTEM, "deployment/ctrlmesh-manager", "--replicas=0"]).await?;
        node.ready_pods(Node::SYSTEM, MANAGERS, 0).await?;
        node.kill_container("widget-system", "widget-operator-0", "ctrlmesh-proxy").await?;
        each_shard_reconciles(node, "without-a-manager").await?;

        node.helm(&["uninstall", "ctrlmesh", "--namespace", Node::SYSTEM, "--wait"]).await?;
        each_shard_reconciles(node, "after-uninstalling").await?;
        // A finalizer that nobody is left to remove would keep any of these from ending.
        node.kubectl(&["delete", "namespace", "widget-system", Node::SYSTEM, "--timeout=3m"]).await?;
        node.shell("ctrlmesh crds | kubectl delete -f - --timeout=1m").await?;
        let kinds =
            "clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations";
        assert!(!node.kubectl(&["get", kinds, "-o", "name"]).await?.contains("ctrlmesh"));
        Ok(())
    })
    .await
}

async fn upgrade_and_renew(node: &Node) -> Result<()> {
    node.tag("ctrlmesh:dev", "ctrlmesh:next").await?;
    node.install_chart(&[RENEWAL, "image.tag=next"]).await?;
    node.ready_pods(Node::SYSTEM, MANAGERS, 2).await?;
    let secret = format!("/api/v1/namespaces/{}/secrets/ctrlmesh-webhook", Node::SYSTEM);
    // Three, so that a certificate is served which was not yet made at the first.
    for _ in 0..3 {
        let serving = node.admin().read(&secret).await?["data"]["tls.crt"].take();
        node.until("the certificate is renewed", &secret, |it| it["data"]["tls.crt"] != serving).await?;
    }
    Ok(())
}

/// Every one must be admitted, and injected. Returns the images that they were given.
async fn create_pods(node: &Node, is_done: &Cell<bool>) -> Result<BTreeSet<String>> {
    let (admin, mut images, mut count) = (node.admin().connect().await?, BTreeSet::new(), 0);
    while !is_done.get() {
        count += 1;
        let mut pod = Node::client_pod("default", &format!("pod-{count}"), "stay");
        pod["spec"]["schedulerName"] = "nobody".into();
        let pod = admin.create(pod).await?;
        let init = &pod["spec"]["initContainers"][0];
        ensure!(init["name"] == "ctrlmesh-init", "pod {count} was admitted uninjected");
        images.extend(init["image"].as_str().map(str::to_owned));
        admin.remove(&pod).await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    println!("{count} pods were created, and none was refused");
    Ok(images)
}

pub async fn each_shard_reconciles(node: &Node, name: &str) -> Result<()> {
    // Their hashes are 5 and 25.
    for (namespace, pod) in [("default", "widget-operator-0"), ("kube-system", "widget-operator-1")] {
        let metadata = json!({"namespace": namespace, "name": name});
        node.admin()
            .create(json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata}))
            .await?;
        let path = format!("/apis/example.com/v1/namespaces/{namespace}/widgets/{name}");
        let by = |widget: Value| {
            widget["status"]["reconciledBy"].as_str().map(str::to_owned).ok_or(anyhow::anyhow!("not yet"))
        };
        assert_eq!(
            eventually("it is reconciled", || async { by(node.admin().read(&path).await?) }).await?,
            pod
        );
    }
    Ok(())
}
